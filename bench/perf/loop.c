/* Loops, and the steps that a thread takes for each of its ranks in turn. */
#include "loop.h"

#include "buffers.h"
#include "options.h"
#include "pattern.h"
#include "products.h"
#include "team.h"

/* Views are made before the timing, so buffer calls take a few places, spread over the areas. */
static size_t stride_of(const struct call *call) {
    enum { MOST_PLACES = 64, ALIGNMENT = 256 };
    size_t bytes = call_bytes(call),
           spread = options.max_bytes / MOST_PLACES / ALIGNMENT * ALIGNMENT;
    return options.buffer_calls && bytes < spread ? spread : bytes;
}

struct loop loop_open(const struct backend *backend, struct call call) {
    buffers_place(backend->areas, &call);
    if (backend->adapt)
        backend->adapt(&call);
    if (call.op == MULSUM) {
        uint64_t scalar = pattern_scalar(call.type);
        call.scaled_sum = backend->create_scaled_sum(backend->comm, &scalar, call.type);
    }
    size_t stride = stride_of(&call);
    if (options.buffer_calls && backend->create_views)
        call.views = backend->create_views(backend, &call,
                                           stride ? (int)(options.max_bytes / stride) : 1, stride);
    return (struct loop){.backend = backend,
                         .first = call,
                         .current = call,
                         .calls = options.calls_per_iteration,
                         .stride = stride,
                         .rank = team.rank,
                         .device = device};
}

void loop_close(const struct loop *loop) {
    if (loop->first.views)
        loop->backend->destroy_views(loop->first.views);
    if (loop->first.op == MULSUM)
        loop->backend->destroy_scaled_sum(loop->backend->comm, loop->first.scaled_sum);
}

const struct call *loop_advance(struct loop *loop) {
    if (loop->offset + loop->stride > options.max_bytes)
        loop->offset = 0;
    loop->current.send = loop->first.send + loop->offset;
    loop->current.recv = loop->first.recv + loop->offset;
    if (loop->first.views && loop->stride)
        loop->current.slot = (int)(loop->offset / loop->stride);
    loop->offset += loop->stride;
    return &loop->current;
}

void bank_open(struct bank *bank, struct loop *own) {
    bank->is_pooled = options.ranks_per_thread > 1 && own->backend->begin_group;
    bank->count = 1;
    bank->loops[0] = own;
    if (bank->is_pooled)
        bank->count = team_gather_bank(&own, bank->loops, sizeof(struct loop *))
                          ? options.ranks_per_thread
                          : 0;
}

int64_t bank_close(const struct bank *bank, int64_t value) {
    int64_t values[TUTTI_MAX_NODE_RANKS] = {value};
    if (bank->is_pooled)
        team_gather_bank(&value, values, sizeof value);
    return values[0];
}

static void become(const struct loop *loop) {
    team.rank = loop->rank;
    device = loop->device;
    device.make_current();
}

static inline void for_each_rank(const struct bank *bank, void (*step)(struct loop *loop)) {
    for (int i = 0; i < bank->count; i++) {
        step(bank->loops[i]);
        if (bank->count > 1)
            become(bank->loops[(i + 1) % bank->count]);
    }
}

static void run_kernel(struct loop *loop) {
    device.run_kernel();
}

static void issue_calls(struct loop *loop) {
    for (int i = 0; i < loop->calls; i++)
        loop->backend->issue(loop->backend->comm, loop_advance(loop));
}

void bank_issue(const struct bank *bank, int iterations) {
    const struct backend *backend = bank->loops[0]->backend;
    bool grouped = (options.calls_per_iteration > 1 || bank->is_pooled) && backend->begin_group;
    for (int iteration = 0; bank->count > 0 && iteration < iterations; iteration++) {
        if (options.kernel_between)
            for_each_rank(bank, run_kernel);
        if (options.matmul_side)
            products_issue();
        if (grouped)
            backend->begin_group();
        for_each_rank(bank, issue_calls);
        if (grouped)
            backend->end_group();
    }
}

static void wait_for_stream(struct loop *loop) {
    device.wait();
}

void bank_wait(const struct bank *bank) {
    for_each_rank(bank, wait_for_stream);
}

static void confirm(struct loop *loop) {
    backend_wait(loop->backend);
}

void bank_confirm(const struct bank *bank) {
    for_each_rank(bank, confirm);
    if (options.matmul_side)
        products_wait();
}

static void begin_graph(struct loop *loop) {
    device.begin_graph();
}

static void end_graph(struct loop *loop) {
    loop->graph = device.end_graph();
}

static void instantiate_graph(struct loop *loop) {
    loop->graph = device.instantiate_graph(loop->graph);
}

/* Nothing may be instantiated while this thread still captures another rank's stream. */
void bank_capture(const struct bank *bank, int iterations) {
    for_each_rank(bank, begin_graph);
    bank_issue(bank, iterations);
    for_each_rank(bank, end_graph);
    for_each_rank(bank, instantiate_graph);
}

static void launch_graph(struct loop *loop) {
    device.launch_graph(loop->graph);
}

void bank_launch_graph(const struct bank *bank) {
    for_each_rank(bank, launch_graph);
}

static void destroy_graph(struct loop *loop) {
    device.destroy_graph(loop->graph);
}

void bank_destroy_graph(const struct bank *bank) {
    for_each_rank(bank, destroy_graph);
}
