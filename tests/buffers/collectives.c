/* Every collective on buffers. Each output is made first, so its old values count as poison. */
#include "buffers/suite.h"

struct pair {
    tutti_buffer *recv, *send;
    uint32_t round; /* of `send` */
};

static struct pair with_send(const struct handle *handle, tutti_buffer *recv, tutti_buffer *send) {
    return (struct pair){recv, send, handle->round};
}

static void finish(const struct handle *handle, struct pair pair) {
    values_check_own(handle, pair.send, pair.round);
    CHECK_OK(tutti_comm_status(handle->comm));
    tutti_buffer_destroy(pair.send);
    tutti_buffer_destroy(pair.recv);
}

static void whole_parts(struct handle *handle, size_t count, int root) {
    tutti_buffer *recv = values_distributed(handle, count);
    struct pair pair = with_send(handle, recv, values_distributed(handle, count));
    CHECK_OK(tutti_buffer_allreduce(handle->comm, pair.send, recv, TUTTI_SUM, NULL));
    values_check(handle, recv, (struct source){pair.round, SUM_OF_RANKS, 0});
    finish(handle, pair);

    recv = values_rooted(handle, root, count);
    pair = with_send(handle, recv, values_distributed(handle, count));
    CHECK_OK(tutti_buffer_reduce(handle->comm, pair.send, recv, TUTTI_SUM, NULL));
    values_check(handle, recv, (struct source){pair.round, SUM_OF_RANKS, 0});
    finish(handle, pair);

    recv = values_distributed(handle, count);
    pair = with_send(handle, recv, values_rooted(handle, root, count));
    CHECK_OK(tutti_buffer_broadcast(handle->comm, pair.send, recv, NULL));
    values_check(handle, recv, (struct source){pair.round, root, 0});
    finish(handle, pair);
}

struct shares {
    bool is_variable;
    size_t lengths[TUTTI_MAX_NODE_RANKS], starts[TUTTI_MAX_NODE_RANKS], total;
};

/* Of variable shares, rank 1's is empty. */
static struct shares shares_of(const struct handle *handle, size_t count, bool is_variable) {
    struct shares shares = {.is_variable = is_variable};
    for (int rank = 0; rank < handle->size; rank++) {
        shares.lengths[rank] = !is_variable ? count : rank == 1 ? 0 : count / (size_t)(rank + 1);
        shares.starts[rank] = shares.total;
        shares.total += shares.lengths[rank];
    }
    return shares;
}

static tutti_buffer *create_shares(struct handle *handle, const struct shares *shares) {
    return shares->is_variable ? values_variable(handle, shares->lengths)
                               : values_distributed(handle, shares->lengths[0]);
}

static void gather_shares(struct handle *handle, const struct shares *shares, int root) {
    tutti_buffer *recv = root < 0 ? values_distributed(handle, shares->total)
                                  : values_rooted(handle, root, shares->total);
    const struct pair pair = with_send(handle, recv, create_shares(handle, shares));
    CHECK_OK((root < 0 ? tutti_buffer_allgather : tutti_buffer_gather)(handle->comm, pair.send,
                                                                       recv, NULL));
    FOR_OWN_RANKS (rank, handle)
        for (int sender = 0; sender < handle->size && (root < 0 || rank == root); sender++)
            values_check_range(handle, recv, rank, shares->starts[sender], shares->lengths[sender],
                               (struct source){pair.round, sender, 0});
    finish(handle, pair);
}

static void scatter_shares(struct handle *handle, const struct shares *shares, int root) {
    tutti_buffer *recv = create_shares(handle, shares);
    const struct pair pair =
        with_send(handle, recv,
                  root == SUM_OF_RANKS ? values_distributed(handle, shares->total)
                                       : values_rooted(handle, root, shares->total));
    CHECK_OK(root == SUM_OF_RANKS
                 ? tutti_buffer_reduce_scatter(handle->comm, pair.send, recv, TUTTI_SUM, NULL)
                 : tutti_buffer_scatter(handle->comm, pair.send, recv, NULL));
    FOR_OWN_RANKS (rank, handle)
        values_check_range(handle, recv, rank, 0, shares->lengths[rank],
                           (struct source){pair.round, root, shares->starts[rank]});
    finish(handle, pair);
}

static void check_alltoall(const struct handle *handle, tutti_buffer *recv, size_t count,
                           uint32_t round) {
    FOR_OWN_RANKS (rank, handle)
        for (int sender = 0; sender < handle->size; sender++)
            values_check_range(handle, recv, rank, (size_t)sender * count, count,
                               (struct source){round, sender, (size_t)rank * count});
}

static void alltoall(struct handle *handle, size_t count) {
    tutti_buffer *recv = values_distributed(handle, count * (size_t)handle->size);
    const struct pair pair =
        with_send(handle, recv, values_distributed(handle, count * (size_t)handle->size));
    CHECK_OK(tutti_buffer_alltoall(handle->comm, pair.send, recv, NULL));
    check_alltoall(handle, recv, count, pair.round);
    const uint32_t round = values_fill(handle, recv);
    CHECK_OK(tutti_buffer_alltoall(handle->comm, recv, recv, NULL));
    check_alltoall(handle, recv, count, round);
    finish(handle, pair);
}

/* Rank 1 sends nothing, and rank 2 receives nothing. */
static size_t length_between(int sender, int receiver, size_t most) {
    return sender == 1 || receiver == 2 ? 0 : most / (size_t)(1 + (2 * sender + receiver) % 3);
}

static size_t sent_before(int sender, int receiver, size_t most) {
    size_t count = 0;
    for (int earlier = 0; earlier < receiver; earlier++)
        count += length_between(sender, earlier, most);
    return count;
}

/* `send` is just long enough, and `recv` has room to spare. */
static void alltoallv(struct handle *handle, size_t most) {
    enum { MOST = TUTTI_MAX_NODE_RANKS };
    static size_t sent[MOST * MOST], received[MOST * MOST], totals[MOST];
    const size_t room = most * (size_t)handle->size + 1;
    for (int peer = 0; peer < handle->size; peer++) {
        totals[peer] = sent_before(peer, handle->size, most);
        FOR_OWN_RANKS (rank, handle) {
            sent[(rank - handle->first) * handle->size + peer] = length_between(rank, peer, most);
            received[(rank - handle->first) * handle->size + peer] =
                length_between(peer, rank, most);
        }
    }
    tutti_buffer *recv = values_distributed(handle, room);
    const struct pair pair = with_send(handle, recv, values_variable(handle, totals));
    CHECK_OK(tutti_buffer_alltoallv(handle->comm, pair.send, sent, recv, received, NULL));
    FOR_OWN_RANKS (rank, handle) {
        size_t end = 0;
        for (int peer = 0; peer < handle->size; end += length_between(peer++, rank, most))
            values_check_range(handle, recv, rank, end, length_between(peer, rank, most),
                               (struct source){pair.round, peer, sent_before(peer, rank, most)});
        values_check_range(handle, recv, rank, end, room - end,
                           (struct source){pair.round - 1, rank, end});
    }
    finish(handle, pair);
}

static void transfers(struct handle *handle, size_t count, int root) {
    tutti_buffer *recv = values_distributed(handle, count);
    struct pair pair = with_send(handle, recv, values_distributed(handle, count));
    CHECK_OK(tutti_group_begin());
    for (int from = 0; from < handle->size; from++)
        CHECK_OK(tutti_buffer_transfer(handle->comm, pair.send, from, recv,
                                       (from + 1) % handle->size, NULL));
    CHECK_OK(tutti_group_end());
    FOR_OWN_RANKS (rank, handle)
        values_check_range(
            handle, recv, rank, 0, count,
            (struct source){pair.round, (rank + handle->size - 1) % handle->size, 0});
    finish(handle, pair);

    recv = values_rooted(handle, root, count);
    pair = with_send(handle, recv, values_distributed(handle, count));
    for (int from = 0; from <= root; from++) {
        CHECK_OK(tutti_buffer_transfer(handle->comm, pair.send, from, recv, root, NULL));
        values_check(handle, recv, (struct source){pair.round, from, 0});
    }
    finish(handle, pair);
}

static void every_collective(struct handle *handle) {
    static const size_t counts[] = {0, FEW, MANY};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        const int root = (int)i % handle->size;
        whole_parts(handle, counts[i], root);
        for (int is_variable = 0; is_variable < 2; is_variable++) {
            const struct shares shares = shares_of(handle, counts[i], is_variable);
            gather_shares(handle, &shares, root);
            gather_shares(handle, &shares, -1);
            scatter_shares(handle, &shares, root);
            scatter_shares(handle, &shares, SUM_OF_RANKS);
        }
        alltoall(handle, counts[i]);
        alltoallv(handle, counts[i]);
        transfers(handle, counts[i], root);
        CHECK_OK(tutti_buffer_barrier(handle->comm, NULL));
    }
    CHECK_OK(tutti_comm_wait(handle->comm));
}

static void check_doubles(const struct handle *handle, tutti_buffer *buffer, double first,
                          double second) {
    FOR_OWN_RANKS (rank, handle) {
        double found[2] = {0};
        CHECK_OK(tutti_buffer_download(buffer, rank, found, 2));
        CHECK_THAT(found[0] == first && found[1] == second, "found %g and %g", found[0], found[1]);
    }
}

static void type_and_operation(struct handle *handle) {
    tutti_buffer *send = NULL, *recv = NULL;
    tutti_op halves = TUTTI_SUM;
    CHECK_OK(tutti_buffer_create(handle->comm, 2, TUTTI_F64, &send));
    CHECK_OK(tutti_buffer_create(handle->comm, 2, TUTTI_F64, &recv));
    FOR_OWN_RANKS (rank, handle)
        CHECK_OK(tutti_buffer_upload(send, rank, (double[]){rank, -1 - rank}, 2));
    CHECK_OK(tutti_buffer_allreduce(handle->comm, send, recv, TUTTI_MAX, NULL));
    check_doubles(handle, recv, 2, -1);

    CHECK_OK(tutti_op_create_scaled_sum(handle->comm, &(double){0.5}, TUTTI_F64, TUTTI_SCALAR_HOST,
                                        &halves));
    CHECK_OK(tutti_buffer_allreduce(handle->comm, send, recv, halves, NULL));
    CHECK_OK(tutti_op_destroy(handle->comm, halves));
    check_doubles(handle, recv, 1.5, -3);
    FOR_OWN_RANKS (rank, handle)
        CHECK_STATUS(tutti_op_destroy(tutti_comm_member(handle->comm, rank), halves),
                     TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_buffer_allreduce(handle->comm, send, recv, halves, NULL),
                 TUTTI_ERR_ARGUMENT);
    tutti_buffer_destroy(send);
    tutti_buffer_destroy(recv);
}

const struct test collective_tests[] = {
    PROCESSES("every collective", every_collective, EACH_SIZE, LIGHT, ),
    LOCAL("every collective, alone in one process", every_collective, 1, 0, 0, ),
    LOCAL("every collective, 3 in one process", every_collective, 3, 0, LIGHT, ),
    LOCAL("every collective, 4 in one process on one GPU", every_collective, 4, 1, GPU_ONLY, ),
    LOCAL("every collective, 3 in one process on two GPUs", every_collective, 3, 2, SIM_ONLY, ),
    BOTH_WAYS("a type and its operations", type_and_operation, 0, ),
    {0},
};
