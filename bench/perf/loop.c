/* Loops, and the steps that a thread takes for each of its ranks in turn. */
#include "loop.h"

#include "buffers.h"
#include "clients/common/job.h"
#include "matmul.h"
#include "options.h"
#include "pattern.h"

/* Views are made before the timing, so buffer calls take a few places, spread over the areas. */
static size_t stride_of(const struct call *call) {
    enum { MAX_PLACES = 64 };
    size_t bytes = call_bytes(call),
           spread = options.max_bytes / MAX_PLACES / PLACE_BYTES * PLACE_BYTES;
    if (options.mode == RANDOM) /* each call keeps the alignment that was drawn */
        return (bytes + PLACE_BYTES - 1) / PLACE_BYTES * PLACE_BYTES;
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
                         .calls = call.group_size,
                         .stride = stride,
                         .touch = touch_is_on() ? touch_of(&call) : (struct touch){0},
                         .rank = job.rank,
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
    loop->current.offset = loop->offset;
    if (loop->first.views && loop->stride)
        loop->current.slot = (int)(loop->offset / loop->stride);
    loop->offset += loop->stride;
    return &loop->current;
}

void loop_set_open(struct loop_set *set, struct loop *own) {
    set->is_multi_rank = options.ranks_per_thread > 1 && own->backend->begin_group;
    set->count = 1;
    set->loops[0] = own;
    if (set->is_multi_rank)
        set->count = job_thread_allgather(&own, set->loops, sizeof(struct loop *))
                         ? options.ranks_per_thread
                         : 0;
}

int64_t loop_set_close(const struct loop_set *set, int64_t value) {
    int64_t values[TUTTI_MAX_NODE_RANKS] = {value};
    if (set->is_multi_rank)
        job_thread_allgather(&value, values, sizeof value);
    return values[0];
}

static void switch_to_rank(const struct loop *loop) {
    job.rank = loop->rank;
    device = loop->device;
    device.make_current();
}

static inline void for_each_rank(const struct loop_set *set, void (*step)(struct loop *loop)) {
    for (int i = 0; i < set->count; i++) {
        step(set->loops[i]);
        if (set->count > 1)
            switch_to_rank(set->loops[(i + 1) % set->count]);
    }
}

static void run_kernel(struct loop *loop) {
    device.run_kernel();
}

static void issue_calls(struct loop *loop) {
    for (int i = 0; i < loop->calls; i++)
        loop->backend->issue(loop->backend->comm, loop_advance(loop));
}

void loop_set_issue(const struct loop_set *set, int iterations) {
    const struct backend *backend = set->loops[0]->backend;
    bool grouped =
        (set->loops[0]->first.group_size > 1 || set->is_multi_rank) && backend->begin_group;
    for (int iteration = 0; set->count > 0 && iteration < iterations; iteration++) {
        if (options.kernel_between)
            for_each_rank(set, run_kernel);
        if (options.matmul_side)
            matmul_issue();
        if (grouped)
            backend->begin_group();
        for_each_rank(set, issue_calls);
        if (grouped)
            backend->end_group();
    }
}

static void wait_for_stream(struct loop *loop) {
    device.wait();
}

void loop_set_wait(const struct loop_set *set) {
    for_each_rank(set, wait_for_stream);
}

static void write_inputs(struct loop *loop) {
    loop->offset = 0;
    for (int i = 0; i < loop->calls; i++)
        touch_write(loop_advance(loop)->send, loop->touch.input_bytes);
    loop->offset = 0;
}

static void read_results(struct loop *loop) {
    loop->offset = 0;
    for (int i = 0; i < loop->calls; i++)
        touch_read(loop_advance(loop)->recv, loop->touch.result_bytes);
}

void loop_set_run(const struct loop_set *set, int iterations) {
    const bool touches = touch_is_on();
    if (!touches && !options.queued) {
        loop_set_issue(set, iterations);
        return;
    }
    for (int iteration = 0; iteration < iterations; iteration++) {
        if (touches)
            for_each_rank(set, write_inputs);
        loop_set_issue(set, 1);
        if (options.queued)
            loop_set_wait(set);
        if (touches)
            for_each_rank(set, read_results);
    }
}

static void check_status(struct loop *loop) {
    backend_wait(loop->backend);
}

void loop_set_check(const struct loop_set *set) {
    for_each_rank(set, check_status);
    if (options.matmul_side)
        matmul_wait();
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
void loop_set_capture(const struct loop_set *set, int iterations) {
    for_each_rank(set, begin_graph);
    loop_set_issue(set, iterations);
    for_each_rank(set, end_graph);
    for_each_rank(set, instantiate_graph);
}

static void launch_graph(struct loop *loop) {
    device.launch_graph(loop->graph);
}

void loop_set_launch_graph(const struct loop_set *set) {
    for_each_rank(set, launch_graph);
}

static void destroy_graph(struct loop *loop) {
    device.destroy_graph(loop->graph);
}

void loop_set_destroy_graph(const struct loop_set *set) {
    for_each_rank(set, destroy_graph);
}
