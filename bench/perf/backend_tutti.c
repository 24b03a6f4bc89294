/* Tutti, through its public API. */
#include <stdlib.h>

#include "backend.h"
#include "buffers.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "experts.h"
#include "norm.h"
#include "options.h"

static void begin_group(void) {
    require_tutti(tutti_group_begin());
}

static void end_group(void) {
    require_tutti(tutti_group_end());
}

static tutti_status pass_round_ring(tutti_comm *comm, const struct call *call) {
    begin_group();
    require_tutti(
        tutti_send(comm, call->send, call->count, call->type, job_neighbour(1), device.stream));
    require_tutti(
        tutti_recv(comm, call->recv, call->count, call->type, job_neighbour(-1), device.stream));
    return tutti_group_end();
}

#define EVEN(name, ...)                                                                            \
    tutti_##name(comm, call->send, call->recv, call->count, __VA_ARGS__, device.stream)
#define UNEVEN(name, layout, ...)                                                                  \
    tutti_##name(comm, call->send, call->recv, call->layout.counts, call->layout.offsets,          \
                 __VA_ARGS__, device.stream)

struct views {
    int slots;
    struct {
        tutti_buffer *send, *recv;
    } of[];
};

static void *create_views(const struct backend *backend, const struct call *first, int slots,
                          size_t stride) {
    struct views *views = allocate(1, sizeof *views + slots * sizeof *views->of);
    for (; views->slots < slots; views->slots++) {
        size_t offset = first->recv_offset + views->slots * stride / types[first->type].bytes;
        require_tutti(tutti_buffer_view(backend->handles[first->in_place], offset, first->count,
                                        &views->of[views->slots].send));
        require_tutti(tutti_buffer_view(backend->handles[1], offset, first->count,
                                        &views->of[views->slots].recv));
    }
    return views;
}

static void destroy_views(void *handle) {
    struct views *views = handle;
    for (int slot = 0; slot < views->slots; slot++) {
        tutti_buffer_destroy(views->of[slot].send);
        tutti_buffer_destroy(views->of[slot].recv);
    }
    free(views);
}

static tutti_status try_call(tutti_comm *comm, const struct call *call) {
    tutti_type type = call->type;
    tutti_op op = call->op == MULSUM ? call->scaled_sum : call->op;
    const struct views *views = call->views;
    if (views)
        return tutti_buffer_allreduce(comm, views->of[call->slot].send, views->of[call->slot].recv,
                                      op, &device.stream);
    if (options.wire != TUTTI_WIRE_EXACT)
        return call->collective == ALL_REDUCE ? EVEN(allreduce_mixed, type, type, op, options.wire)
               : call->collective == ALL_GATHER
                   ? EVEN(allgather_mixed, type, type, options.wire)
                   : EVEN(reduce_scatter_mixed, type, type, op, options.wire);
    switch (call->collective) {
    case ALL_REDUCE: return EVEN(allreduce, type, op);
    case ALL_REDUCE_RMS_NORM: return norm_issue(comm, call);
    case EXPERTS_ROUND_TRIP: return experts_issue(comm, call);
    case REDUCE: return EVEN(reduce, type, op, call->root);
    case BROADCAST: return EVEN(broadcast, type, call->root);
    case GATHER: return EVEN(gather, type, call->root);
    case SCATTER: return EVEN(scatter, type, call->root);
    case ALL_GATHER: return EVEN(allgather, type);
    case REDUCE_SCATTER: return EVEN(reduce_scatter, type, op);
    case ALLTOALL: return EVEN(alltoall, type);
    case GATHERV: return UNEVEN(gatherv, received, type, call->root);
    case SCATTERV: return UNEVEN(scatterv, sent, type, call->root);
    case ALL_GATHERV: return UNEVEN(allgatherv, received, type);
    case REDUCE_SCATTERV: return UNEVEN(reduce_scatterv, sent, type, op);
    case ALLTOALLV:
        return tutti_alltoallv(comm, call->send, call->sent.counts, call->sent.offsets, call->recv,
                               call->received.counts, call->received.offsets, type, device.stream);
    case SENDRECV: return pass_round_ring(comm, call);
    default: return tutti_barrier(comm, device.stream);
    }
}

static void issue(void *comm, const struct call *call) {
    require_tutti(try_call(comm, call));
}

static int create_scaled_sum(void *comm, void *scalar, tutti_type type) {
    tutti_op op;
    require_tutti(tutti_op_create_scaled_sum(comm, scalar, type, TUTTI_SCALAR_HOST, &op));
    return op;
}

static void destroy_scaled_sum(void *comm, int handle) {
    require_tutti(tutti_op_destroy(comm, handle));
}

static void share_area(struct backend *backend, char **area, void **handle) {
    size_t bytes = buffers_area_bytes();
    if (options.sharing == OWNED) {
        tutti_buffer *buffer;
        tutti_type type = options.buffer_calls ? (tutti_type)options.type : TUTTI_U8;
        require_tutti(tutti_buffer_create(backend->comm, bytes / types[type].bytes, type, &buffer));
        *area = tutti_buffer_pointer(buffer, job.rank);
        *handle = buffer;
    } else {
        tutti_registration *registration;
        require_tutti(
            tutti_registration_create(backend->comm, (void *[]){*area}, &bytes, 1, &registration));
        backend->is_staged |= !tutti_registration_is_shared(registration);
        *handle = registration;
    }
}

/* Between the GPUs of one process, registration leaves peer access to its caller. */
static void enable_peer_access(void) {
    int process_ranks = options.threads * options.ranks_per_thread,
        first = job.rank / process_ranks * process_ranks;
    void **contexts = allocate(job.size, sizeof *contexts);
    job.allgather(&device.context, contexts, sizeof *contexts);
    for (int rank = first; rank < first + process_ranks; rank++)
        device.enable_peer_access(contexts[rank]);
    free(contexts);
}

static void share(struct backend *backend) {
    if (options.sharing != OWNED && device.is_gpu)
        enable_peer_access();
    share_area(backend, &backend->areas.send, &backend->handles[0]);
    share_area(backend, &backend->areas.recv, &backend->handles[1]);
}

static void stop_sharing(const struct backend *backend) {
    for (int i = 0; i < 2; i++)
        if (options.sharing == OWNED)
            tutti_buffer_destroy(backend->handles[i]);
        else
            tutti_registration_destroy(backend->handles[i]);
}

static void check_status(void *comm) {
    require_tutti(tutti_comm_status(comm));
}

static void abort_comm(void *comm) {
    tutti_comm_abort(comm);
}

static void close_comm(void *comm) {
    tutti_comm_destroy(comm);
}

struct backend backend_open_tutti(int max_blocks) {
    tutti_config config = TUTTI_CONFIG_INIT;
    config.max_blocks = max_blocks;
    tutti_comm *comm;
    require_tutti(job.create_comm(device.identity.ordinal, &config, &comm));
    return (struct backend){
        .name = "tutti",
        .comm = comm,
        .issue = issue,
        .create_views = create_views,
        .destroy_views = destroy_views,
        .share = share,
        .unshare = stop_sharing,
        .begin_group = begin_group,
        .end_group = end_group,
        .create_scaled_sum = create_scaled_sum,
        .destroy_scaled_sum = destroy_scaled_sum,
        .close = close_comm,
        .check_status = check_status,
        .abort = abort_comm,
    };
}
