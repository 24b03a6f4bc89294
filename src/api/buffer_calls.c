/* The public collectives on buffers. The buffers' shapes give a pointer call for each rank of the
   handle. All ranks know the shapes, so all refuse a misfit alike. */
#include <tutti/experts.h>
#include <tutti/group.h>

#include "api/api.h"
#include "buffer/buffer.h"
#include "core/local.h"

enum { ANY_KIND = DISTRIBUTED | ROOTED | VARIABLE, SHARES = DISTRIBUTED | VARIABLE };

struct form {
    const char *name;
    unsigned send_kinds, recv_kinds;
    collective variable; /* what it becomes if a buffer is variable */
};

static const struct form forms[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = {"buffer_allreduce", DISTRIBUTED, .recv_kinds = DISTRIBUTED},
    [REDUCE] = {"buffer_reduce", DISTRIBUTED, .recv_kinds = ROOTED},
    [BROADCAST] = {"buffer_broadcast", ROOTED, .recv_kinds = DISTRIBUTED},
    [GATHER] = {"buffer_gather", SHARES, ROOTED, GATHERV},
    [ALLGATHER] = {"buffer_allgather", SHARES, DISTRIBUTED, ALLGATHERV},
    [SCATTER] = {"buffer_scatter", ROOTED, SHARES, SCATTERV},
    [REDUCE_SCATTER] = {"buffer_reduce_scatter", DISTRIBUTED, SHARES, REDUCE_SCATTERV},
    [ALLTOALL] = {"buffer_alltoall", DISTRIBUTED, .recv_kinds = DISTRIBUTED},
    [ALLTOALLV] = {"buffer_alltoallv", SHARES, .recv_kinds = SHARES},
    [ALLTOALLV_DEVICE] = {"buffer_alltoallv_device", SHARES, .recv_kinds = SHARES},
    [SEND] = {"buffer_transfer", ANY_KIND, .recv_kinds = ANY_KIND},
    [BARRIER] = {.name = "buffer_barrier"},
};

struct request {
    struct signature signature;
    tutti_buffer *send, *recv;
    const tutti_stream *streams;
    const size_t *send_counts, *recv_counts;
    int from, to;                   /* of a transfer */
    tutti_buffer *device_counts[2]; /* to send, and to receive */
};

static const char *kinds_text(unsigned kinds) {
    switch (kinds) {
    case DISTRIBUTED: return "distributed";
    case ROOTED: return "rooted";
    case VARIABLE: return "variable";
    default: return "distributed or variable";
    }
}

static tutti_status check_buffer(const tutti_comm *comm, const tutti_buffer *buffer,
                                 const char *role, unsigned kinds) {
    if (!buffer)
        return FAIL(TUTTI_ERR_ARGUMENT, "the buffer to %s is NULL", role);
    for (int i = 0; i < comm_member_count(comm); i++) {
        const tutti_comm *rank = comm_member(comm, i);
        const struct part *part = buffer_part(buffer, rank->rank);
        if (!part || part->owner != rank->serial)
            return FAIL(TUTTI_ERR_FOREIGN_BUFFER,
                        "the buffer to %s belongs to another communicator, or to another rank's "
                        "handle",
                        role);
    }
    if (!(buffer->shape.kind & kinds))
        return FAIL(TUTTI_ERR_ARGUMENT, "the buffer to %s is %s, but must be %s", role,
                    kinds_text(buffer->shape.kind), kinds_text(kinds));
    return TUTTI_OK;
}

static tutti_status check_overlap(const struct request *request) {
    const tutti_buffer *send = request->send, *recv = request->recv;
    collective kind = request->signature.kind;
    /* Only a base is variable, and all of its views lie within its count. */
    bool overlap = send->base == recv->base && send->shape.count > 0 && recv->shape.count > 0 &&
                   send->offset < recv->offset + recv->shape.count &&
                   recv->offset < send->offset + send->shape.count;
    bool in_place = (kind == ALLREDUCE || kind == ALLTOALL) && send->offset == recv->offset;
    if (overlap && !in_place && !(kind == SEND && request->from != request->to))
        return FAIL(TUTTI_ERR_ARGUMENT, "the buffers overlap, but not in the in-place form");
    return TUTTI_OK;
}

static tutti_status match_lengths(size_t sent, size_t received) {
    if (sent != received)
        return FAIL(TUTTI_ERR_LENGTH, "the buffer to send has %zu elements, but the other has %zu",
                    sent, received);
    return TUTTI_OK;
}

static tutti_status fit_shares(struct request *request, const struct shape *shares,
                               const struct shape *whole) {
    size_t total = shares->count;
    if (shares->kind == VARIABLE) {
        request->signature.kind = forms[request->signature.kind].variable;
        request->send_counts = request->recv_counts = shares->counts;
    } else {
        request->signature.count = shares->count;
        total = __builtin_mul_overflow(total, (size_t)shares->ranks, &total) ? SIZE_MAX : total;
    }
    if (total != whole->count)
        return FAIL(TUTTI_ERR_LENGTH,
                    "the shares of the %d ranks have %zu elements together, but the other buffer "
                    "has %zu",
                    shares->ranks, total, whole->count);
    return TUTTI_OK;
}

static tutti_status fit_rows(const tutti_comm *comm, const struct shape *shape, const size_t *rows,
                             const char *role) {
    if (!rows)
        return FAIL(TUTTI_ERR_ARGUMENT, "the counts to %s are NULL", role);
    for (int i = 0; i < comm_member_count(comm); i++) {
        int rank = comm_member(comm, i)->rank;
        size_t room = shape_count(shape, rank);
        for (int peer = 0; peer < comm->size; peer++)
            if (__builtin_sub_overflow(room, *rows++, &room))
                return FAIL(TUTTI_ERR_LENGTH,
                            "rank %d's counts to %s add up to more than its %zu elements", rank,
                            role, shape_count(shape, rank));
    }
    return TUTTI_OK;
}

static tutti_status fit_transfer(struct request *request, int ranks) {
    int from = request->from, to = request->to, suspect = from < 0 || from >= ranks ? from : to;
    if (suspect < 0 || suspect >= ranks)
        return FAIL(TUTTI_ERR_RANK, "rank %d is outside 0 to %d", suspect, ranks - 1);
    request->signature.count = shape_count(&request->send->shape, from);
    return match_lengths(request->signature.count, shape_count(&request->recv->shape, to));
}

static tutti_status check_device_counts(const tutti_comm *comm, const tutti_buffer *counts,
                                        const char *role) {
    tutti_status status = check_buffer(comm, counts, role, DISTRIBUTED);
    if (status != TUTTI_OK || !counts)
        return status;
    if (counts->shape.type != TUTTI_U64)
        return FAIL(TUTTI_ERR_ARGUMENT, "the buffer to %s holds %s, but must hold u64", role,
                    tutti_type_name(counts->shape.type));
    if (counts->shape.count != (size_t)comm->size)
        return FAIL(TUTTI_ERR_LENGTH, "the buffer to %s has %zu elements, but there are %d ranks",
                    role, counts->shape.count, comm->size);
    return TUTTI_OK;
}

/* Completes the request's signature and counts. */
static tutti_status fit_lengths(const tutti_comm *comm, struct request *request) {
    const struct shape *send = &request->send->shape, *recv = &request->recv->shape;
    struct signature *signature = &request->signature;
    const struct collective_facts *facts = &collectives[signature->kind];
    signature->root = facts->from_root ? send->root : facts->to_root ? recv->root : 0;
    if (facts->pairwise)
        return fit_transfer(request, comm->size);
    if (facts->routed) {
        tutti_status status = check_device_counts(comm, request->device_counts[0], "give counts");
        return status == TUTTI_OK
                   ? check_device_counts(comm, request->device_counts[1], "take counts")
                   : status;
    }
    if (facts->variable) {
        tutti_status status = fit_rows(comm, send, request->send_counts, "send");
        return status == TUTTI_OK ? fit_rows(comm, recv, request->recv_counts, "receive") : status;
    }
    if (facts->send_shares != facts->recv_shares)
        return facts->send_shares ? fit_shares(request, recv, send)
                                  : fit_shares(request, send, recv);
    size_t shares = facts->send_shares ? (size_t)comm->size : 1;
    if (send->count % shares != 0)
        return FAIL(TUTTI_ERR_LENGTH, "%zu elements do not make %zu equal shares", send->count,
                    shares);
    signature->count = send->count / shares;
    return match_lengths(send->count, recv->count);
}

static tutti_status check_request(const tutti_comm *comm, struct request *request) {
    tutti_status status;
    const struct form *form = &forms[request->signature.kind];
    if (!form->send_kinds)
        return TUTTI_OK;
    TRY(check_buffer(comm, request->send, "send", form->send_kinds));
    TRY(check_buffer(comm, request->recv, "receive", form->recv_kinds));
    request->signature.type = request->send->shape.type;
    if (request->recv->shape.type != request->signature.type)
        return FAIL(TUTTI_ERR_ARGUMENT, "the buffer to send holds %s, but the other holds %s",
                    tutti_type_name(request->signature.type),
                    tutti_type_name(request->recv->shape.type));
    TRY(fit_lengths(comm, request));
    TRY(check_overlap(request));
done:
    return status;
}

/* A view of no elements has no tracked use, so its region may go while the call is queued. */
static const struct region *region_of(const tutti_buffer *buffer, int rank) {
    const struct part *part = buffer_part(buffer, rank);
    return part && buffer->shape.count > 0 ? part->block.region : NULL;
}

static tutti_status run_on_member(tutti_comm *comm, int index, const char *name,
                                  const struct request *request) {
    tutti_comm *rank = comm_member(comm, index);
    size_t row = request->signature.kind == ALLTOALLV ? (size_t)index * (size_t)comm->size : 0;
    struct launch_hooks hooks = buffer_launch_hooks(request->send, request->recv);
    tutti_device *device;
    tutti_status status = buffer_device_of(rank, &device);
    if (status != TUTTI_OK)
        return group_note(status);
    tutti_stream stream = request->streams ? request->streams[index] : tutti_device_stream(device);
    if (request->signature.kind == ALLTOALLV_DEVICE) {
        hooks.send_counts = request->device_counts[0];
        hooks.recv_counts = request->device_counts[1];
        return api_run_alltoallv_device(
            rank, name,
            (struct routed_args){ROUTED_ALLTOALLV, request->signature.type,
                                 .from = tutti_buffer_pointer(request->send, rank->rank),
                                 .to = tutti_buffer_pointer(request->recv, rank->rank),
                                 .send_counts = tutti_buffer_pointer(hooks.send_counts, rank->rank),
                                 .recv_counts = tutti_buffer_pointer(hooks.recv_counts, rank->rank),
                                 .length = shape_count(&request->send->shape, rank->rank),
                                 .capacity = shape_count(&request->recv->shape, rank->rank),
                                 .bound = request->signature.count},
            stream, &hooks);
    }
    return api_run(rank, name,
                   &(struct arguments){.signature = request->signature,
                                       .send = tutti_buffer_pointer(request->send, rank->rank),
                                       .recv = tutti_buffer_pointer(request->recv, rank->rank),
                                       .stream = stream,
                                       .send_shares.counts =
                                           row ? request->send_counts + row : request->send_counts,
                                       .recv_shares.counts =
                                           row ? request->recv_counts + row : request->recv_counts,
                                       .send_region = region_of(request->send, rank->rank),
                                       .recv_region = region_of(request->recv, rank->rank),
                                       .hooks = &hooks});
}

/* The failures of these two go to the open group. */

static void add_collective(tutti_comm *comm, const char *name, const struct request *request) {
    for (int i = 0; i < comm_member_count(comm); i++)
        if (run_on_member(comm, i, name, request) != TUTTI_OK)
            return;
}

static void add_transfer(tutti_comm *comm, const char *name, const struct request *request) {
    struct request send = *request, recv = *request;
    send.recv = recv.send = NULL;
    send.signature.root = request->to;
    recv.signature.root = request->from;
    recv.signature.kind = RECV;
    for (int i = 0; i < comm_member_count(comm); i++) {
        if (comm_member(comm, i)->rank == request->from)
            run_on_member(comm, i, name, &send);
        if (comm_member(comm, i)->rank == request->to)
            run_on_member(comm, i, name, &recv);
    }
}

static tutti_status run(tutti_comm *comm, struct request request) {
    const char *name = forms[request.signature.kind].name;
    bool is_transfer = request.signature.kind == SEND;
    tutti_status status = api_check_handle(comm, name);
    if (status != TUTTI_OK)
        return group_note(status);
    status = check_request(comm, &request);
    if (status != TUTTI_OK)
        return group_note(FAIL(status, "tutti_%s: %s", name, tutti_last_error()));
    if (!comm->local && !is_transfer)
        return run_on_member(comm, 0, name, &request);
    tutti_group_begin();
    (is_transfer ? add_transfer : add_collective)(comm, name, &request);
    return tutti_group_end();
}

/* The variable arguments are the fields of the signature. */
#define RUN(from_buffer, to_buffer, ...)                                                           \
    run(comm, (struct request){.signature = {__VA_ARGS__},                                         \
                               .send = from_buffer,                                                \
                               .recv = to_buffer,                                                  \
                               .streams = streams})

tutti_status tutti_buffer_allreduce(tutti_comm *comm, tutti_buffer *send, tutti_buffer *recv,
                                    tutti_op op, const tutti_stream *streams) {
    return RUN(send, recv, .kind = ALLREDUCE, .op = op);
}

tutti_status tutti_buffer_reduce(tutti_comm *comm, tutti_buffer *send, tutti_buffer *rooted,
                                 tutti_op op, const tutti_stream *streams) {
    return RUN(send, rooted, .kind = REDUCE, .op = op);
}

tutti_status tutti_buffer_broadcast(tutti_comm *comm, tutti_buffer *rooted, tutti_buffer *recv,
                                    const tutti_stream *streams) {
    return RUN(rooted, recv, .kind = BROADCAST);
}

tutti_status tutti_buffer_gather(tutti_comm *comm, tutti_buffer *shares, tutti_buffer *rooted,
                                 const tutti_stream *streams) {
    return RUN(shares, rooted, .kind = GATHER);
}

tutti_status tutti_buffer_allgather(tutti_comm *comm, tutti_buffer *shares, tutti_buffer *recv,
                                    const tutti_stream *streams) {
    return RUN(shares, recv, .kind = ALLGATHER);
}

tutti_status tutti_buffer_scatter(tutti_comm *comm, tutti_buffer *rooted, tutti_buffer *shares,
                                  const tutti_stream *streams) {
    return RUN(rooted, shares, .kind = SCATTER);
}

tutti_status tutti_buffer_reduce_scatter(tutti_comm *comm, tutti_buffer *send, tutti_buffer *shares,
                                         tutti_op op, const tutti_stream *streams) {
    return RUN(send, shares, .kind = REDUCE_SCATTER, .op = op);
}

tutti_status tutti_buffer_alltoall(tutti_comm *comm, tutti_buffer *send, tutti_buffer *recv,
                                   const tutti_stream *streams) {
    return RUN(send, recv, .kind = ALLTOALL);
}

tutti_status tutti_buffer_alltoallv(tutti_comm *comm, tutti_buffer *send, const size_t *send_counts,
                                    tutti_buffer *recv, const size_t *recv_counts,
                                    const tutti_stream *streams) {
    return run(comm, (struct request){{.kind = ALLTOALLV},
                                      send,
                                      recv,
                                      streams,
                                      .send_counts = send_counts,
                                      .recv_counts = recv_counts});
}

tutti_status tutti_buffer_alltoallv_device(tutti_comm *comm, tutti_buffer *send,
                                           tutti_buffer *send_counts, tutti_buffer *recv,
                                           tutti_buffer *recv_counts, size_t max_count,
                                           const tutti_stream *streams) {
    return run(comm, (struct request){{ALLTOALLV_DEVICE, .count = max_count},
                                      send,
                                      recv,
                                      streams,
                                      .device_counts = {send_counts, recv_counts}});
}

tutti_status tutti_buffer_transfer(tutti_comm *comm, tutti_buffer *send, int from,
                                   tutti_buffer *recv, int to, const tutti_stream *streams) {
    return run(comm, (struct request){{.kind = SEND}, send, recv, streams, .from = from, .to = to});
}

tutti_status tutti_buffer_barrier(tutti_comm *comm, const tutti_stream *streams) {
    return RUN(NULL, NULL, .kind = BARRIER);
}
