/* The public collectives. Arguments are checked in this layer, once; those below assume good
   ones. */
#include <stdlib.h>

#include "api/api.h"

/* The two would read each other's messages. */
static tutti_status check_no_requests(tutti_comm *comm) {
    if (atomic_load_explicit(&comm->requests, memory_order_relaxed))
        return FAIL(TUTTI_ERR_USAGE, "the communicator carries requests, and so no other sends or "
                                     "receives");
    atomic_store_explicit(&comm->has_ordered_transfers, true, memory_order_relaxed);
    return TUTTI_OK;
}

static tutti_status check_and_run(tutti_comm *comm, const struct arguments *arguments,
                                  struct extent *table) {
    tutti_status status;
    const struct signature *given = &arguments->signature;
    /* With every field named, GCC neither clears the whole with a slow `rep stos` first, nor copies
       the signature with wide loads. */
    struct call call = {
        .signature = {given->kind, given->type, given->op, given->root, given->count, {given->tag}},
        .bytes = 0,
        .send = arguments->send,
        .recv = arguments->recv,
        .send_bytes = 0,
        .recv_bytes = 0,
        .table = NULL,
        .norm = NULL,
        .scalar = {0, NULL},
        .send_region = arguments->send_region,
        .recv_region = arguments->recv_region,
        .unused = NULL,
        .on_buffers = arguments->hooks != NULL,
        .continues = false,
        .later_phases = 0,
        .stream = arguments->stream,
        .hash = 0,
        .number = 0,
        .composer = NULL,
        .whole = NULL,
        .routed = NULL};
    TRY(api_check_signature(comm, &call));
    TRY(api_check_layout(comm, &call, arguments->send_shares, arguments->recv_shares, table));
    if (call_is_pairwise(&call))
        TRY(check_no_requests(comm));
    TRY(group_run_call(comm, &call, arguments->hooks));
done:
    return status;
}

/* Only a variable call of many ranks allocates its table. */
static tutti_status run_with_table(tutti_comm *comm, const struct arguments *arguments) {
    enum { FEW_RANKS = 64 };
    struct extent small[2 * FEW_RANKS];
    if (comm->size <= FEW_RANKS || !collectives[arguments->signature.kind].variable)
        return check_and_run(comm, arguments, small);
    struct extent *large = calloc(2 * (size_t)comm->size, sizeof *large);
    tutti_status status =
        large ? check_and_run(comm, arguments, large) : error_from_errno("copy a call's counts");
    free(large);
    return status;
}

tutti_status api_run(tutti_comm *comm, const char *name, const struct arguments *arguments) {
    tutti_status status = api_check_comm(comm, name);
    if (status != TUTTI_OK)
        return group_note(status);
    return api_finish(comm, name, run_with_table(comm, arguments));
}

static tutti_status run(tutti_comm *comm, const struct arguments *arguments) {
    return api_run(comm, collectives[arguments->signature.kind].name, arguments);
}

/* The variable arguments are the fields of the signature. */
#define RUN(...)                                                                                   \
    run(comm, &(struct arguments){                                                                 \
                  .signature = {__VA_ARGS__}, .send = send, .recv = recv, .stream = stream})
#define RUN_SHARES(side, ...)                                                                      \
    run(comm, &(struct arguments){.signature = {__VA_ARGS__},                                      \
                                  .send = send,                                                    \
                                  .recv = recv,                                                    \
                                  .stream = stream,                                                \
                                  .side = {counts, offsets}})

tutti_status tutti_allreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type, tutti_op op, tutti_stream stream) {
    /* Every field is given, as in check_and_run. */
    return run(comm, &(struct arguments){{ALLREDUCE, type, op, 0, count, {0}},
                                         send,
                                         recv,
                                         stream,
                                         {NULL, NULL},
                                         {NULL, NULL},
                                         NULL,
                                         NULL,
                                         NULL});
}

tutti_status tutti_reduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                          tutti_type type, tutti_op op, int root, tutti_stream stream) {
    return RUN(REDUCE, type, op, root, .count = count);
}

tutti_status tutti_reduce_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                                  tutti_type type, tutti_op op, tutti_stream stream) {
    return RUN(REDUCE_SCATTER, type, op, .count = count);
}

tutti_status tutti_broadcast(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type, int root, tutti_stream stream) {
    return RUN(BROADCAST, type, .root = root, .count = count);
}

tutti_status tutti_gather(tutti_comm *comm, const void *send, void *recv, size_t count,
                          tutti_type type, int root, tutti_stream stream) {
    return RUN(GATHER, type, .root = root, .count = count);
}

tutti_status tutti_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                           tutti_type type, int root, tutti_stream stream) {
    return RUN(SCATTER, type, .root = root, .count = count);
}

tutti_status tutti_allgather(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type, tutti_stream stream) {
    return RUN(ALLGATHER, type, .count = count);
}

tutti_status tutti_alltoall(tutti_comm *comm, const void *send, void *recv, size_t count,
                            tutti_type type, tutti_stream stream) {
    return RUN(ALLTOALL, type, .count = count);
}

tutti_status tutti_gatherv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                           const size_t *offsets, tutti_type type, int root, tutti_stream stream) {
    return RUN_SHARES(recv_shares, GATHERV, type, .root = root);
}

tutti_status tutti_allgatherv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                              const size_t *offsets, tutti_type type, tutti_stream stream) {
    return RUN_SHARES(recv_shares, ALLGATHERV, .type = type);
}

tutti_status tutti_scatterv(tutti_comm *comm, const void *send, void *recv, const size_t *counts,
                            const size_t *offsets, tutti_type type, int root, tutti_stream stream) {
    return RUN_SHARES(send_shares, SCATTERV, type, .root = root);
}

tutti_status tutti_reduce_scatterv(tutti_comm *comm, const void *send, void *recv,
                                   const size_t *counts, const size_t *offsets, tutti_type type,
                                   tutti_op op, tutti_stream stream) {
    return RUN_SHARES(send_shares, REDUCE_SCATTERV, type, .op = op);
}

tutti_status tutti_alltoallv(tutti_comm *comm, const void *send, const size_t *send_counts,
                             const size_t *send_offsets, void *recv, const size_t *recv_counts,
                             const size_t *recv_offsets, tutti_type type, tutti_stream stream) {
    return run(comm, &(struct arguments){{ALLTOALLV, .type = type},
                                         send,
                                         recv,
                                         stream,
                                         .send_shares = {send_counts, send_offsets},
                                         .recv_shares = {recv_counts, recv_offsets}});
}

tutti_status tutti_barrier(tutti_comm *comm, tutti_stream stream) {
    return run(comm, &(struct arguments){.signature.kind = BARRIER, .stream = stream});
}

tutti_status tutti_send(tutti_comm *comm, const void *send, size_t count, tutti_type type, int peer,
                        tutti_stream stream) {
    void *recv = NULL;
    return RUN(SEND, type, .root = peer, .count = count);
}

tutti_status tutti_recv(tutti_comm *comm, void *recv, size_t count, tutti_type type, int peer,
                        tutti_stream stream) {
    const void *send = NULL;
    return RUN(RECV, type, .root = peer, .count = count);
}

tutti_status tutti_send_tagged(tutti_comm *comm, const void *send, size_t count, tutti_type type,
                               int peer, int tag, tutti_stream stream) {
    void *recv = NULL;
    return RUN(SEND, type, .root = peer, .count = count, .tag = (uint32_t)tag);
}

tutti_status tutti_recv_tagged(tutti_comm *comm, void *recv, size_t count, tutti_type type,
                               int peer, int tag, tutti_stream stream) {
    const void *send = NULL;
    return RUN(RECV, type, .root = peer, .count = count, .tag = (uint32_t)tag);
}

tutti_status tutti_comm_fence(tutti_comm *comm, tutti_stream stream) {
    tutti_status status = api_check_comm(comm, "comm_fence");
    if (status == TUTTI_OK && group_holds(comm))
        return FAIL(TUTTI_ERR_USAGE, "tutti_comm_fence: this thread's open group holds calls of "
                                     "the communicator; call tutti_group_end first");
    return status == TUTTI_OK ? comm_fence(comm, stream) : status;
}
