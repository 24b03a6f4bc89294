/* Which bytes a call reads and writes on this rank, and whether its pointers allow that. */
#include "api/api.h"
#include "base/numbers.h"

/* The extents of one buffer that this rank touches. */
struct side {
    const char *role;
    uintptr_t address;
    const struct extent *extents;
    int count;
    struct extent own; /* this rank's share, which the in-place form puts on the other side's */
};

static tutti_status refuse_count(size_t count, tutti_type type) {
    return FAIL(TUTTI_ERR_LENGTH, "a count or offset of %zu x %s overflows a byte count", count,
                tutti_type_name(type));
}

static bool sends(const tutti_comm *comm, const struct signature *signature) {
    return signature->kind != RECV &&
           (!collectives[signature->kind].from_root || comm->rank == signature->root);
}

static bool receives(const tutti_comm *comm, const struct signature *signature) {
    return signature->kind != SEND &&
           (!collectives[signature->kind].to_root || comm->rank == signature->root);
}

tutti_status api_check_pointer(const char *role, const void *pointer, size_t bytes,
                               tutti_type type) {
    if (bytes == 0)
        return TUTTI_OK;
    if (!pointer)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s is NULL, but %zu bytes are needed there", role, bytes);
    if ((uintptr_t)pointer & (tutti_type_size(type) - 1))
        return FAIL(TUTTI_ERR_ARGUMENT, "%s (%p) is not aligned for %s", role, pointer,
                    tutti_type_name(type));
    if (bytes > UINTPTR_MAX - (uintptr_t)pointer)
        return FAIL(TUTTI_ERR_LENGTH, "%s (%p) plus %zu bytes overflows an address", role, pointer,
                    bytes);
    return TUTTI_OK;
}

/* Gives the end of the last byte that the side touches. */
static tutti_status check_side(const struct side *side, tutti_type type, size_t *bytes) {
    *bytes = 0;
    for (int i = 0; i < side->count; i++)
        if (side->extents[i].bytes > 0)
            *bytes = max_size(*bytes, side->extents[i].offset + side->extents[i].bytes);
    return api_check_pointer(side->role, (const void *)side->address, *bytes, type);
}

static bool overlap(const struct side *a, int i, const struct side *b, int j) {
    uintptr_t start_a = a->address + a->extents[i].offset,
              start_b = b->address + b->extents[j].offset;
    return a->extents[i].bytes > 0 && b->extents[j].bytes > 0 &&
           start_a < start_b + b->extents[j].bytes && start_b < start_a + a->extents[i].bytes;
}

/* Buffers that lie apart, and shares in rank order, need no comparison of each pair. */
static tutti_status check_overlap(const struct call *call, const struct side *send,
                                  const struct side *recv, int rank) {
    bool are_apart = send->address + call->send_bytes <= recv->address ||
                     recv->address + call->recv_bytes <= send->address;
    size_t end = 0; /* of the shares so far */
    bool in_place = call->signature.kind != ALLTOALLV &&
                    send->address + send->own.offset == recv->address + recv->own.offset;
    for (int j = 0; j < recv->count; j++) {
        for (int i = 0; i < send->count && !are_apart; i++) {
            bool own_shares = (send->count == 1 || i == rank) && (recv->count == 1 || j == rank);
            if (overlap(send, i, recv, j) && !(in_place && own_shares))
                return FAIL(TUTTI_ERR_ARGUMENT,
                            "send (%p) and recv (%p) overlap, but not in the in-place form",
                            (void *)send->address, (void *)recv->address);
        }
        struct extent share = recv->extents[j];
        if (share.bytes == 0)
            continue;
        for (int i = 0; i < j && share.offset < end; i++)
            if (overlap(recv, i, recv, j))
                return FAIL(TUTTI_ERR_ARGUMENT, "the shares of ranks %d and %d overlap in recv", i,
                            j);
        end = max_size(end, share.offset + share.bytes);
    }
    return TUTTI_OK;
}

static tutti_status check_scalar(const struct call *call, const struct side *recv) {
    struct extent element = {0, call->scalar.address ? tutti_type_size(call->signature.type) : 0};
    struct side scalar = {.address = (uintptr_t)call->scalar.address, .extents = &element};
    if (recv->count > 0 && overlap(&scalar, 0, recv, 0))
        return FAIL(TUTTI_ERR_ARGUMENT, "the scalar (%p) lies inside recv", call->scalar.address);
    return TUTTI_OK;
}

static void drop_unused_pointers(struct call *call) {
    call->unused = call->send_bytes == 0 ? call->send : call->recv_bytes == 0 ? call->recv : NULL;
    call->send = call->send_bytes > 0 ? call->send : NULL;
    call->recv = call->recv_bytes > 0 ? call->recv : NULL;
}

static tutti_status check_sides(const tutti_comm *comm, struct call *call, struct side *send,
                                struct side *recv) {
    tutti_status status;
    const struct signature *signature = &call->signature;
    send->count = sends(comm, signature) ? send->count : 0;
    recv->count = receives(comm, signature) ? recv->count : 0;
    TRY(check_side(send, signature->type, &call->send_bytes));
    TRY(check_side(recv, signature->type, &call->recv_bytes));
    TRY(check_overlap(call, send, recv, comm->rank));
    TRY(check_scalar(call, recv));
    drop_unused_pointers(call);
done:
    return status;
}

static bool is_plain_side(uintptr_t address, size_t bytes, size_t element) {
    return bytes == 0 || (address && !(address & (element - 1)) && bytes <= UINTPTR_MAX - address);
}

/* Whether the checks above would all pass, with the buffers apart or the same. This takes a tenth
   of their instructions. */
static bool is_plainly_valid(const struct call *call, size_t element) {
    uintptr_t send = (uintptr_t)call->send, recv = (uintptr_t)call->recv;
    size_t read = call->send_bytes, written = call->recv_bytes;
    return !call->scalar.address && is_plain_side(send, read, element) &&
           is_plain_side(recv, written, element) &&
           (read == 0 || written == 0 || send + read <= recv || recv + written <= send ||
            (send == recv && read == written));
}

static tutti_status check_uniform(const tutti_comm *comm, struct call *call) {
    const struct signature *signature = &call->signature;
    const struct collective_facts *facts = &collectives[signature->kind];
    size_t element = tutti_type_size(signature->type), whole;
    /* By the longest buffer of any rank, so that all refuse alike. */
    size_t shares = facts->send_shares || facts->recv_shares ? (size_t)comm->size : 1;
    if (__builtin_mul_overflow(signature->count, element * shares, &whole) || whole > PTRDIFF_MAX)
        return refuse_count(signature->count, signature->type);
    call->bytes = signature->count * element;
    struct extent read = {0, facts->send_shares ? whole : call->bytes},
                  written = {0, facts->recv_shares ? whole : call->bytes};
    call->send_bytes = sends(comm, signature) ? read.bytes : 0;
    call->recv_bytes = receives(comm, signature) ? written.bytes : 0;
    if (is_plainly_valid(call, element)) {
        drop_unused_pointers(call);
        return TUTTI_OK;
    }
    size_t own = (size_t)comm->rank * call->bytes;
    struct side send = {
        "send", (uintptr_t)call->send, &read, 1, {facts->send_shares ? own : 0, call->bytes}};
    struct side recv = {
        "recv", (uintptr_t)call->recv, &written, 1, {facts->recv_shares ? own : 0, call->bytes}};
    return check_sides(comm, call, &send, &recv);
}

static tutti_status read_shares(struct share_arrays arrays, tutti_type type, int ranks,
                                struct extent *extents) {
    size_t element = tutti_type_size(type), most = PTRDIFF_MAX / element, packed = 0;
    if (!arrays.counts)
        return FAIL(TUTTI_ERR_ARGUMENT, "counts is NULL; every rank passes a count for each rank");
    for (int rank = 0; rank < ranks; rank++) {
        size_t count = arrays.counts[rank],
               offset = arrays.offsets && count > 0 ? arrays.offsets[rank] : packed;
        if (count > most - packed || offset > most - count)
            return refuse_count(max_size(count, offset), type);
        extents[rank] = (struct extent){offset * element, count * element};
        packed += count;
    }
    return TUTTI_OK;
}

static tutti_status check_variable(const tutti_comm *comm, struct call *call,
                                   struct share_arrays send_arrays, struct share_arrays recv_arrays,
                                   struct extent *table) {
    tutti_status status;
    struct signature *signature = &call->signature;
    const struct collective_facts *facts = &collectives[signature->kind];
    int ranks = comm->size, rank = comm->rank;
    struct extent *outgoing = table, *incoming = table + ranks;
    /* A rank that is not the root may pass anything for the root's offsets. */
    send_arrays.offsets = sends(comm, signature) ? send_arrays.offsets : NULL;
    recv_arrays.offsets = receives(comm, signature) ? recv_arrays.offsets : NULL;
    if (facts->send_shares)
        TRY(read_shares(send_arrays, signature->type, ranks, outgoing));
    if (facts->recv_shares)
        TRY(read_shares(recv_arrays, signature->type, ranks, incoming));
    const struct extent *shares = facts->send_shares ? outgoing : incoming;
    for (int peer = 0; peer < ranks; peer++) {
        call->bytes = max_size(call->bytes, shares[peer].bytes);
        if (signature->kind == ALLTOALLV)
            continue;
        size_t count = shares[peer].bytes / tutti_type_size(signature->type);
        signature->count += count;
        signature->counts_digest = digest_add(signature->counts_digest, count);
        (facts->send_shares ? incoming : outgoing)[peer] = (struct extent){0, shares[rank].bytes};
    }
    call->table = table;
    struct side send = {"send", (uintptr_t)call->send, outgoing, facts->send_shares ? ranks : 1,
                        outgoing[rank]};
    struct side recv = {"recv", (uintptr_t)call->recv, incoming, facts->recv_shares ? ranks : 1,
                        incoming[rank]};
    TRY(check_sides(comm, call, &send, &recv));
done:
    return status;
}

tutti_status api_check_layout(const tutti_comm *comm, struct call *call, struct share_arrays send,
                              struct share_arrays recv, struct extent *table) {
    return collectives[call->signature.kind].variable
               ? check_variable(comm, call, send, recv, table)
               : check_uniform(comm, call);
}
