/* A rank that has destroyed its communicator is at fault only if it did not do its part. */
#include "failures/suite.h"
#include "support/slow_network.h"

/* After one good call, rank 2 leaves while rank 0 waits for it, or just before. */
static void leaves_while_needed(struct rank *rank) {
    const struct call *call = rank->data;
    batch_run(rank, &small_sum, 1);
    connect_pairs(rank);
    struct batch *batch = fatal_prepare(rank, call);
    if (rank->index == 2) {
        clock_sleep_ms(PAUSE_MS);
        rank_leave(rank);
        batch_destroy(batch);
        return;
    }
    if (rank->index == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_PEER_LOST);
    const tutti_failure failure = expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(2));
    CHECK(failure.call == (call->collective >= SEND ? 0 : 2));
    CHECK_ERROR_SAYS("destroyed its communicator, but rank 0 needs it");
    finish_failed(rank, batch);
}

/* The root destroys its handle with the call still queued, before the others have made theirs. */
static void leaves_when_done(struct rank *rank) {
    struct call call = *(const struct call *)rank->data;
    call.collective = BROADCAST;
    struct batch *batch = fatal_prepare(rank, &call);
    if (rank->index != call.root)
        clock_sleep_ms(PAUSE_MS);
    CHECK_OK(batch_issue(batch, 0, rank->stream));
    if (rank->index == call.root)
        rank_leave(rank);
    rank_barrier(rank);
    if (rank->comm)
        batch_verify(batch);
    batch_destroy(batch);
}

static void leaves_after_sending(struct rank *rank) {
    const struct call call = {rank->index == 0 ? SEND : RECV, FEW, TUTTI_F32, .root = !rank->index};
    struct batch *batch = fatal_prepare(rank, &call);
    if (rank->index == 1)
        clock_sleep_ms(PAUSE_MS);
    CHECK_OK(batch_issue(batch, 0, rank->stream));
    if (rank->index == 0)
        rank_leave(rank);
    else
        batch_verify(batch);
    batch_destroy(batch);
}

/* Rank 0 stays, and gives a false alarm some time to arrive. */
static void leaving_is_no_fault(struct rank *rank) {
    for (int round = 0; round < 10; round++) {
        rank_join(rank);
        rank_barrier(rank);
        if (rank->index > 0)
            rank_leave(rank);
        rank_barrier(rank);
        clock_sleep_ms(5);
        if (rank->comm)
            CHECK_OK(tutti_comm_status(rank->comm));
        rank_leave(rank);
    }
}

static void last_leaves(struct rank *rank) {
    rank_barrier(rank);
    if (rank->index == rank->size - 1)
        rank_leave(rank);
}

static void leaves_before_a_split(struct rank *rank) {
    tutti_comm *child = NULL;
    last_leaves(rank);
    if (!rank->comm)
        return;
    CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_PEER_LOST);
    expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(rank->size - 1));
}

static void leaves_before_an_allocation(struct rank *rank) {
    tutti_buffer *buffer = NULL;
    last_leaves(rank);
    if (!rank->comm)
        return;
    CHECK_STATUS(tutti_buffer_create(rank->comm, 8, TUTTI_U8, &buffer), TUTTI_ERR_PEER_LOST);
    expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(rank->size - 1));
}

enum { BEYOND_A_BUFFER = 4 << 20 };

static void use_slow_network(struct rank *rank) {
    slow_register();
}

/* The last rank exchanges a value with each of the others, and gathers one from all. */
static tutti_status exchange_with_last(const struct rank *rank) {
    const int last = rank->size - 1;
    int received[TUTTI_MAX_NODE_RANKS] = {0}, gathered[TUTTI_MAX_NODE_RANKS] = {0};
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < rank->size; peer++)
        if ((peer == last) != (rank->index == last)) {
            CHECK_OK(tutti_send(rank->comm, &rank->index, 1, TUTTI_I32, peer, NULL));
            CHECK_OK(tutti_recv(rank->comm, &received[peer], 1, TUTTI_I32, peer, NULL));
        }
    CHECK_OK(tutti_gather(rank->comm, &rank->index, gathered, 1, TUTTI_I32, last, NULL));
    const tutti_status status = tutti_group_end();
    for (int peer = 0; status == TUTTI_OK && rank->index == last && peer < last; peer++)
        CHECK(received[peer] == peer && gathered[peer] == peer);
    return status;
}

static void data_comes_late(struct rank *rank) {
    rank_barrier(rank);
    if (rank->index == rank->size - 1)
        slow_until_ms = clock_ms() + SLOW_DELAY_MS;
    CHECK_OK(exchange_with_last(rank));
    rank_leave(rank);
}

/* The last transfer of rank 1 has no match. */
static void requests_come_late(struct rank *rank) {
    int values[3] = {rank->index, rank->index, rank->index};
    const int peer = !rank->index;
    const tutti_transfer transfers[] = {{&values[0], 1, TUTTI_I32, peer, .sends = true},
                                        {&values[1], 1, TUTTI_I32, peer, .sends = false},
                                        {&values[2], 1, TUTTI_I32, peer, .sends = false}};
    tutti_request *matched, *unmatched;
    slow_until_ms = rank->index == 1 ? clock_ms() + SLOW_DELAY_MS : 0;
    CHECK_OK(tutti_request_start(rank->comm, transfers, 2, NULL, NULL, &matched));
    CHECK_OK(tutti_request_wait(matched));
    CHECK(values[1] == peer);
    tutti_request_destroy(matched);
    if (rank->index == 1) {
        CHECK_OK(tutti_request_start(rank->comm, &transfers[2], 1, NULL, NULL, &unmatched));
        CHECK_STATUS(tutti_request_wait(unmatched), TUTTI_ERR_PEER_LOST);
        tutti_request_destroy(unmatched);
    }
    rank_leave(rank);
}

static void data_never_comes(struct rank *rank) {
    slow_until_ms = rank->index == 1 ? INT64_MAX : 0;
    if (rank->index == 0) {
        CHECK_OK(exchange_with_last(rank));
        rank_leave(rank);
    }
    expire_waits(rank);
    if (rank->index == 0) {
        test_clock_resume();
        return;
    }
    CHECK_STATUS(exchange_with_last(rank), TUTTI_ERR_TIMEOUT);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(0));
    CHECK_ERROR_SAYS("rank 0 kept rank 1 waiting");
}

/* The rank before the last leaves, and the last then needs it for a receive, a send or a barrier.
 */
static void one_call_too_many(struct rank *rank) {
    static char data[BEYOND_A_BUFFER];
    const int last = rank->size - 1, leaver = last - 1;
    for (int kind = 0; kind < 3; kind++) {
        rank_join(rank);
        CHECK_OK(exchange_with_last(rank));
        rank_barrier(rank);
        if (rank->index == leaver)
            rank_leave(rank);
        if (rank->index == last) {
            CHECK_STATUS(kind == 0 ? tutti_recv(rank->comm, data, 1, TUTTI_U8, leaver, NULL)
                         : kind == 1
                             ? tutti_send(rank->comm, data, sizeof data, TUTTI_U8, leaver, NULL)
                             : tutti_barrier(rank->comm, NULL),
                         TUTTI_ERR_PEER_LOST);
            CHECK_ERROR_SAYS("rank %d destroyed its communicator, but rank %d needs it", leaver,
                             last);
        }
        rank_barrier(rank);
        rank_leave(rank);
    }
}

#define NEEDED(name, flags, call)                                                                  \
    {                                                                                              \
        "departure: before " name, leaves_while_needed, 3, OWN_COMM | (flags), QUIET,              \
            .data = &(call)                                                                        \
    }
#define SLOW(name, body, nodes, more_flags)                                                        \
    ON_NODES("nodes: " name, body, nodes, .flags = HOST_ONLY | OWN_PROCESSES | (more_flags),       \
             .prepare = use_slow_network, .settings = QUIET " TUTTI_TRANSPORTS=socket")

const struct test departure_tests[] = {
    NEEDED("a small call", LIGHT, small_sum),
    NEEDED("a large call", 0, large_sum),
    NEEDED("it sends", 0, recv_from_2),
    NEEDED("it receives", 0, send_to_2),
    {"departure: before a split", leaves_before_a_split, 4, OWN_COMM, .settings = QUIET},
    {"departure: before an allocation", leaves_before_an_allocation, 4, OWN_COMM,
     .settings = QUIET},
    {"departure: after a small call", leaves_when_done, 3, OWN_COMM, .data = &small_sum},
    {"departure: after a large call", leaves_when_done, 3, OWN_COMM, .data = &large_sum},
    {"departure: after it sends", leaves_after_sending, 2, .flags = OWN_COMM},
    ON_HOST_NODES("leaving is no fault", leaving_is_no_fault, "001112", NO_COMM),
    ON_HOST_NODES("a node leaves before a split", leaves_before_a_split, "012", OWN_COMM),
    ON_HOST_NODES("a node leaves before an allocation", leaves_before_an_allocation, "012",
                  OWN_COMM),
    SLOW("data comes after its sender has left", data_comes_late, "0122", OWN_COMM),
    SLOW("a request's data comes after its sender has left", requests_come_late, "01", OWN_COMM),
    SLOW("the data of a rank that has left never comes", data_never_comes, "01", OWN_COMM),
    SLOW("a call too many", one_call_too_many, "0112", NO_COMM),
    ON_HOST_NODES("departure: while a rank waits within its node", leaves_while_needed, "001",
                  OWN_COMM, .data = &small_sum),
    {0},
};
