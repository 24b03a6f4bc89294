/* Every collective on buffers. Each output is made first, so its old values count as poison. */
#include "buffers/suite.h"

struct pair {
    tutti_buffer *recv, *send;
    uint32_t round; /* of `send` */
};

static struct pair with_send(const struct world *world, tutti_buffer *recv, tutti_buffer *send) {
    return (struct pair){recv, send, world->round};
}

static void finish(const struct world *world, struct pair pair) {
    values_check_own(world, pair.send, pair.round);
    CHECK_OK(tutti_comm_status(world->comm));
    tutti_buffer_destroy(pair.send);
    tutti_buffer_destroy(pair.recv);
}

static void whole_parts(struct world *world, size_t count, int root) {
    tutti_buffer *recv = values_distributed(world, count);
    struct pair pair = with_send(world, recv, values_distributed(world, count));
    CHECK_OK(tutti_buffer_allreduce(world->comm, pair.send, recv, TUTTI_SUM, NULL));
    values_check(world, recv, (struct source){pair.round, SUM_OF_RANKS, 0});
    finish(world, pair);

    recv = values_rooted(world, root, count);
    pair = with_send(world, recv, values_distributed(world, count));
    CHECK_OK(tutti_buffer_reduce(world->comm, pair.send, recv, TUTTI_SUM, NULL));
    values_check(world, recv, (struct source){pair.round, SUM_OF_RANKS, 0});
    finish(world, pair);

    recv = values_distributed(world, count);
    pair = with_send(world, recv, values_rooted(world, root, count));
    CHECK_OK(tutti_buffer_broadcast(world->comm, pair.send, recv, NULL));
    values_check(world, recv, (struct source){pair.round, root, 0});
    finish(world, pair);
}

struct shares {
    bool is_variable;
    size_t lengths[TUTTI_MAX_NODE_RANKS], starts[TUTTI_MAX_NODE_RANKS], total;
};

/* Of variable shares, rank 1's is empty. */
static struct shares shares_of(const struct world *world, size_t count, bool is_variable) {
    struct shares shares = {.is_variable = is_variable};
    for (int rank = 0; rank < world->size; rank++) {
        shares.lengths[rank] = !is_variable ? count : rank == 1 ? 0 : count / (size_t)(rank + 1);
        shares.starts[rank] = shares.total;
        shares.total += shares.lengths[rank];
    }
    return shares;
}

static tutti_buffer *create_shares(struct world *world, const struct shares *shares) {
    return shares->is_variable ? values_variable(world, shares->lengths)
                               : values_distributed(world, shares->lengths[0]);
}

static void gather_shares(struct world *world, const struct shares *shares, int root) {
    tutti_buffer *recv = root < 0 ? values_distributed(world, shares->total)
                                  : values_rooted(world, root, shares->total);
    const struct pair pair = with_send(world, recv, create_shares(world, shares));
    CHECK_OK((root < 0 ? tutti_buffer_allgather : tutti_buffer_gather)(world->comm, pair.send, recv,
                                                                       NULL));
    FOR_OWN_RANKS (rank, world)
        for (int sender = 0; sender < world->size && (root < 0 || rank == root); sender++)
            values_check_range(world, recv, rank, shares->starts[sender], shares->lengths[sender],
                               (struct source){pair.round, sender, 0});
    finish(world, pair);
}

static void scatter_shares(struct world *world, const struct shares *shares, int root) {
    tutti_buffer *recv = create_shares(world, shares);
    const struct pair pair =
        with_send(world, recv,
                  root == SUM_OF_RANKS ? values_distributed(world, shares->total)
                                       : values_rooted(world, root, shares->total));
    CHECK_OK(root == SUM_OF_RANKS
                 ? tutti_buffer_reduce_scatter(world->comm, pair.send, recv, TUTTI_SUM, NULL)
                 : tutti_buffer_scatter(world->comm, pair.send, recv, NULL));
    FOR_OWN_RANKS (rank, world)
        values_check_range(world, recv, rank, 0, shares->lengths[rank],
                           (struct source){pair.round, root, shares->starts[rank]});
    finish(world, pair);
}

static void check_alltoall(const struct world *world, tutti_buffer *recv, size_t count,
                           uint32_t round) {
    FOR_OWN_RANKS (rank, world)
        for (int sender = 0; sender < world->size; sender++)
            values_check_range(world, recv, rank, (size_t)sender * count, count,
                               (struct source){round, sender, (size_t)rank * count});
}

static void alltoall(struct world *world, size_t count) {
    tutti_buffer *recv = values_distributed(world, count * (size_t)world->size);
    const struct pair pair =
        with_send(world, recv, values_distributed(world, count * (size_t)world->size));
    CHECK_OK(tutti_buffer_alltoall(world->comm, pair.send, recv, NULL));
    check_alltoall(world, recv, count, pair.round);
    const uint32_t round = values_fill(world, recv);
    CHECK_OK(tutti_buffer_alltoall(world->comm, recv, recv, NULL));
    check_alltoall(world, recv, count, round);
    finish(world, pair);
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
static void alltoallv(struct world *world, size_t most) {
    enum { MOST = TUTTI_MAX_NODE_RANKS };
    static size_t sent[MOST * MOST], received[MOST * MOST], totals[MOST];
    const size_t room = most * (size_t)world->size + 1;
    for (int peer = 0; peer < world->size; peer++) {
        totals[peer] = sent_before(peer, world->size, most);
        FOR_OWN_RANKS (rank, world) {
            sent[(rank - world->first) * world->size + peer] = length_between(rank, peer, most);
            received[(rank - world->first) * world->size + peer] = length_between(peer, rank, most);
        }
    }
    tutti_buffer *recv = values_distributed(world, room);
    const struct pair pair = with_send(world, recv, values_variable(world, totals));
    CHECK_OK(tutti_buffer_alltoallv(world->comm, pair.send, sent, recv, received, NULL));
    FOR_OWN_RANKS (rank, world) {
        size_t end = 0;
        for (int peer = 0; peer < world->size; end += length_between(peer++, rank, most))
            values_check_range(world, recv, rank, end, length_between(peer, rank, most),
                               (struct source){pair.round, peer, sent_before(peer, rank, most)});
        values_check_range(world, recv, rank, end, room - end,
                           (struct source){pair.round - 1, rank, end});
    }
    finish(world, pair);
}

static void transfers(struct world *world, size_t count, int root) {
    tutti_buffer *recv = values_distributed(world, count);
    struct pair pair = with_send(world, recv, values_distributed(world, count));
    CHECK_OK(tutti_group_begin());
    for (int from = 0; from < world->size; from++)
        CHECK_OK(tutti_buffer_transfer(world->comm, pair.send, from, recv, (from + 1) % world->size,
                                       NULL));
    CHECK_OK(tutti_group_end());
    FOR_OWN_RANKS (rank, world)
        values_check_range(world, recv, rank, 0, count,
                           (struct source){pair.round, (rank + world->size - 1) % world->size, 0});
    finish(world, pair);

    recv = values_rooted(world, root, count);
    pair = with_send(world, recv, values_distributed(world, count));
    for (int from = 0; from <= root; from++) {
        CHECK_OK(tutti_buffer_transfer(world->comm, pair.send, from, recv, root, NULL));
        values_check(world, recv, (struct source){pair.round, from, 0});
    }
    finish(world, pair);
}

static void every_collective(struct world *world) {
    static const size_t counts[] = {0, FEW, MANY};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        const int root = (int)i % world->size;
        whole_parts(world, counts[i], root);
        for (int is_variable = 0; is_variable < 2; is_variable++) {
            const struct shares shares = shares_of(world, counts[i], is_variable);
            gather_shares(world, &shares, root);
            gather_shares(world, &shares, -1);
            scatter_shares(world, &shares, root);
            scatter_shares(world, &shares, SUM_OF_RANKS);
        }
        alltoall(world, counts[i]);
        alltoallv(world, counts[i]);
        transfers(world, counts[i], root);
        CHECK_OK(tutti_buffer_barrier(world->comm, NULL));
    }
    CHECK_OK(tutti_comm_wait(world->comm));
}

static void check_doubles(const struct world *world, tutti_buffer *buffer, double first,
                          double second) {
    FOR_OWN_RANKS (rank, world) {
        double found[2] = {0};
        CHECK_OK(tutti_buffer_download(buffer, rank, found, 2));
        CHECK_THAT(found[0] == first && found[1] == second, "found %g and %g", found[0], found[1]);
    }
}

static void type_and_operation(struct world *world) {
    tutti_buffer *send = NULL, *recv = NULL;
    tutti_op halves = TUTTI_SUM;
    CHECK_OK(tutti_buffer_create(world->comm, 2, TUTTI_F64, &send));
    CHECK_OK(tutti_buffer_create(world->comm, 2, TUTTI_F64, &recv));
    FOR_OWN_RANKS (rank, world)
        CHECK_OK(tutti_buffer_upload(send, rank, (double[]){rank, -1 - rank}, 2));
    CHECK_OK(tutti_buffer_allreduce(world->comm, send, recv, TUTTI_MAX, NULL));
    check_doubles(world, recv, 2, -1);

    CHECK_OK(tutti_op_create_scaled_sum(world->comm, &(double){0.5}, TUTTI_F64, TUTTI_SCALAR_HOST,
                                        &halves));
    CHECK_OK(tutti_buffer_allreduce(world->comm, send, recv, halves, NULL));
    CHECK_OK(tutti_op_destroy(world->comm, halves));
    check_doubles(world, recv, 1.5, -3);
    FOR_OWN_RANKS (rank, world)
        CHECK_STATUS(tutti_op_destroy(tutti_comm_member(world->comm, rank), halves),
                     TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_buffer_allreduce(world->comm, send, recv, halves, NULL), TUTTI_ERR_ARGUMENT);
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
