/* The path of a call: log, route, submit. It allocates nothing. It takes one lock to look its
   pointers up, and only once the communicator has owned or registered memory. */
#include <string.h>

#include "base/clock.h"
#include "base/fiber.h"
#include "core/host_queue.h"
#include "core/memory/heap.h"
#include "core/observe/observer.h"

static tutti_status resolve_norm(struct device *device, struct call *call,
                                 struct known_memory known[2]) {
    tutti_status status = TUTTI_OK;
    struct call_buffer buffers[NORM_ROLES];
    call_norm_buffers(call, buffers);
    for (enum norm_role role = 0; role < NORM_ROLES; role++)
        if (buffers[role].bytes > 0)
            TRY(device->ops->resolve(device, buffers[role].pointer, buffers[role].bytes,
                                     buffers[role].name, call->stream,
                                     &known[role >= NORM_FIRST_OUTPUT]));
    call->recv = call->norm->out;
done:
    return status;
}

static tutti_status resolve_routed(struct device *device, struct call *call,
                                   struct known_memory known[2]) {
    tutti_status status = TUTTI_OK;
    struct call_buffer buffers[MAX_ROUTED_BUFFERS];
    size_t inputs, count = call_routed_buffers(call, buffers, &inputs);
    for (size_t i = 0; i < count; i++)
        if (buffers[i].bytes > 0)
            TRY(device->ops->resolve(device, buffers[i].pointer, buffers[i].bytes, buffers[i].name,
                                     call->stream, &known[i >= inputs]));
done:
    return status;
}

static tutti_status resolve_plain(struct device *device, struct call *call,
                                  struct known_memory known[2]) {
    tutti_status status = TUTTI_OK;
    void *send = (void *)call->send, *scalar = (void *)call->scalar.address;
    if (send)
        TRY(device->ops->resolve(device, &send, call->send_bytes, "send", call->stream, &known[0]));
    if (call->recv)
        TRY(device->ops->resolve(device, &call->recv, call->recv_bytes, "recv", call->stream,
                                 &known[1]));
    if (scalar)
        TRY(device->ops->resolve(device, &scalar, tutti_type_size(call->signature.type),
                                 "the scalar", call->stream, &known[0]));
    call->send = send;
    call->scalar.address = scalar;
done:
    return status;
}

static tutti_status resolve_pointers(const tutti_comm *comm, struct call *call,
                                     struct known_memory known[2]) {
    if (call->routed)
        return resolve_routed(comm->device, call, known);
    tutti_status status = call->norm ? resolve_norm(comm->device, call, known)
                                     : resolve_plain(comm->device, call, known);
    if (status == TUTTI_OK && comm->heap && !call->on_buffers)
        heap_find_regions(comm->heap, call);
    return status;
}

static struct queue_set queues_of(const struct device *device, const struct call *calls,
                                  size_t count) {
    struct queue_set queues = {0};
    for (const struct call *call = calls; call < calls + count; call++) {
        if (!call_is_pairwise(call))
            rank_set_add(&queues.peers[QUEUE_COLLECTIVES], 0);
        else
            rank_set_add(&queues.peers[call->signature.kind == SEND ? QUEUE_SENDS : QUEUE_RECEIVES],
                         device_queue_peer(device, call->signature.root));
    }
    return queues;
}

static bool opens_stream(const struct call *calls, size_t index) {
    for (size_t earlier = index; earlier-- > 0;)
        if (calls[earlier].stream == calls[index].stream)
            return false;
    return true;
}

/* The first call's stream runs them all: after the other streams' earlier work, or, with `after`,
   before their later work. */
static tutti_status join_streams(struct device *device, const struct call *calls, size_t count,
                                 bool after) {
    tutti_status status = TUTTI_OK;
    for (size_t i = 1; i < count && status == TUTTI_OK; i++)
        if (opens_stream(calls, i))
            status = device->ops->stream_join(device, calls[after ? i : 0].stream,
                                              calls[after ? 0 : i].stream);
    return status;
}

static void record_counts(struct call_log *log, const struct call *call, int ranks) {
    const struct signature *signature = &call->signature;
    const struct extent *shares =
        call->table + (collectives[signature->kind].send_shares ? 0 : ranks);
    size_t list = signature->counts_digest % COUNT_LISTS,
           element = tutti_type_size(signature->type);
    if (ranks > TRACKED_PEERS || LOG_GET(log->digests[list]) == signature->counts_digest)
        return;
    for (int rank = 0; rank < ranks; rank++)
        LOG_SET(log->counts[list][rank], shares[rank].bytes / element);
    LOG_SET(log->digests[list], signature->counts_digest);
}

__attribute__((noinline)) static void record_later_phases(struct call_log *log,
                                                          const struct call *call) {
    for (uint32_t phase = 0; phase < call->later_phases; phase++)
        call_log_add(log, &call->signature);
}

/* A call on the caller's thread blocks it. But once host streams have calls, their waits cannot be
   told from its own. Inlined, so that a lone host call has no loops to set up. */
__attribute__((always_inline)) static inline tutti_status
record_and_submit(tutti_comm *comm, struct call *calls, size_t count, tutti_stream stream) {
    struct call_log *log = comm->monitor.log;
    bool on_host = comm->device->ordinal == TUTTI_HOST;
    if (comm->device->is_capturing)
        call_log_note_capture(log);
    for (struct call *call = calls; call < calls + count; call++) {
        if (call->signature.counts_digest && call->table)
            record_counts(log, call, comm->size);
        call->hash = call_log_add(log, &call->signature);
        if (call->later_phases > 0)
            record_later_phases(log, call);
    }
    comm->has_host_queue |= on_host && stream;
    if (on_host ? !comm->has_host_queue : routes_block(&comm->routes))
        call_log_block(log, BLOCKED_IN_CALL);
    observer_enter(comm, log, calls, count);
    tutti_status status = on_host && stream ? host_queue_add(comm, calls, count, stream)
                                            : observer_submit(comm, calls, count, stream);
    observer_leave(comm, calls, count, status);
    /* A failure leaves it blocked, and so still shows which call it was in. */
    if (status != TUTTI_OK && tutti_status_is_fatal(status))
        return status;
    call_log_block(log, NOT_BLOCKED);
    while (status != TUTTI_OK && count-- > 0)
        atomic_fetch_sub(call_counter(log, &calls[count].signature), 1 + calls[count].later_phases);
    return status;
}

static tutti_status enqueue(tutti_comm *comm, struct call *calls, size_t count) {
    tutti_status status;
    struct device *device = comm->device;
    struct queue_set queues = queues_of(device, calls, count);
    bool on_host = device->ordinal == TUTTI_HOST;
    if (on_host)
        TRY(host_queue_prepare(comm, calls, count, &queues));
    tutti_stream stream = calls[0].stream;
    TRY(join_streams(device, calls, count, false));
    TRY(device->ops->queue_begin(device, stream, &queues));
    status = record_and_submit(comm, calls, count, stream);
    /* After a failure too, since part of the work may be queued, and a destroy must wait for it. */
    if (status != TUTTI_OK && (on_host || !tutti_status_is_fatal(status)))
        return status;
    bool has_ended = device->ops->queue_end(device, stream, &queues) == TUTTI_OK &&
                     join_streams(device, calls, count, true) == TUTTI_OK;
    /* The calls are queued, so this can no longer be a mere refusal. */
    if (status == TUTTI_OK && !has_ended)
        status = TUTTI_ERR_BACKEND;
done:
    return status;
}

/* A fault on the abort page, or a peer's failure, says more than the status that it led to. */
static tutti_status settle(tutti_comm *comm, tutti_status status) {
    if (!tutti_status_is_fatal(status))
        return status;
    tutti_status known = monitor_status(&comm->monitor);
    return known != TUTTI_OK ? known : monitor_fail(&comm->monitor, status);
}

static tutti_status enter(tutti_comm *comm, bool blocking, struct device_scope *scope) {
    tutti_status status = monitor_status(&comm->monitor);
    return status != TUTTI_OK
               ? status
               : settle(comm, comm->device->ops->enter(comm->device, blocking, scope));
}

static tutti_status leave(tutti_comm *comm, const struct device_scope *scope, tutti_status status) {
    comm->device->ops->leave(comm->device, scope);
    return settle(comm, status);
}

static inline tutti_status check_on_caller(tutti_comm *comm, struct call *call) {
    tutti_status status = monitor_status(&comm->monitor);
    if (status == TUTTI_OK && comm->heap && !call->on_buffers &&
        !call_is_staged_on_host(call, setting_or(comm->tuned.settings.one_shot_limit, SIZE_MAX)))
        heap_find_regions(comm->heap, call);
    return status;
}

tutti_status comm_submit_on_caller(tutti_comm *comm, struct call *calls, size_t count) {
    tutti_status status = monitor_status(&comm->monitor);
    return status == TUTTI_OK ? settle(comm, record_and_submit(comm, calls, count, NULL)) : status;
}

tutti_status comm_run(tutti_comm *comm, struct call *call) {
    if (comm_runs_on_caller(comm, call)) {
        tutti_status status = check_on_caller(comm, call);
        return status == TUTTI_OK ? settle(comm, record_and_submit(comm, call, 1, NULL)) : status;
    }
    struct device_scope scope;
    tutti_status status = enter(comm, false, &scope);
    if (status != TUTTI_OK)
        return status;
    status = resolve_pointers(comm, call, (struct known_memory[2]){{0}});
    return leave(comm, &scope, status == TUTTI_OK ? enqueue(comm, call, 1) : status);
}

/* The driver is asked about a stream or an allocation only when it differs from the last call's. */
tutti_status comm_check(tutti_comm *comm, struct call *call) {
    if (comm_runs_on_caller(comm, call))
        return check_on_caller(comm, call);
    struct pending *pending = &comm->pending;
    struct device_scope scope;
    tutti_status status = enter(comm, false, &scope);
    if (status != TUTTI_OK)
        return status;
    if (pending->count == 0)
        memset(pending->known, 0, sizeof pending->known);
    if (pending->count == 0 || call->stream != call[-1].stream)
        status =
            comm->device->ops->stream_check(comm->device, call->stream, pending->calls[0].stream);
    return leave(comm, &scope,
                 status == TUTTI_OK ? resolve_pointers(comm, call, pending->known) : status);
}

struct entered_device {
    struct device *device;
    struct device_scope scope;
};

/* The current CUDA context is the thread's, and another fiber may need another. */
static void switch_device(void *argument, bool resumes) {
    struct entered_device *entered = argument;
    if (resumes)
        entered->device->ops->enter(entered->device, false, &entered->scope);
    else
        entered->device->ops->leave(entered->device, &entered->scope);
}

tutti_status comm_submit(tutti_comm *comm, struct call *calls, size_t count) {
    struct entered_device entered = {.device = comm->device};
    tutti_status status = enter(comm, false, &entered.scope);
    if (status != TUTTI_OK)
        return status;
    fiber_set_hook(switch_device, &entered);
    status = enqueue(comm, calls, count);
    fiber_set_hook(NULL, NULL);
    return leave(comm, &entered.scope, status);
}

tutti_status comm_fence(tutti_comm *comm, tutti_stream stream) {
    static const struct queue_set queues = COLLECTIVES_QUEUE;
    struct device *device = comm->device;
    struct device_scope scope;
    tutti_status status = enter(comm, false, &scope);
    if (status != TUTTI_OK)
        return status;
    TRY(device->ops->queue_begin(device, stream, &queues));
    comm->has_host_queue |= device->ordinal == TUTTI_HOST && stream;
    TRY(device->ops->queue_end(device, stream, &queues));
done:
    return leave(comm, &scope, status);
}

static tutti_status await_calls(tutti_comm *comm) {
    struct device_scope scope;
    tutti_status status;
    if (comm->device->ordinal == TUTTI_HOST)
        host_queue_wait(comm);
    TRY(enter(comm, true, &scope));
    int64_t start = clock_now();
    while ((status = comm->device->ops->queue_poll(comm->device)) == TUTTI_IN_PROGRESS &&
           monitor_status(&comm->monitor) == TUTTI_OK)
        clock_back_off(start);
    TRY(leave(comm, &scope, status == TUTTI_IN_PROGRESS ? TUTTI_OK : status));
    TRY(comm_status(comm));
done:
    return status;
}

tutti_status comm_wait(tutti_comm *comm) {
    tutti_status status = comm_await_creation(comm);
    if (status != TUTTI_OK)
        return status;
    comm_await_splits(comm);
    call_log_block(comm->monitor.log, BLOCKED_IN_CALL);
    status = await_calls(comm);
    call_log_block(comm->monitor.log, NOT_BLOCKED);
    return status;
}
