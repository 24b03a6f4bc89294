/* A rank that has left is at fault only if it did not do its part. */
#include "nodes/slow.h"
#include "nodes/suite.h"

enum { SHORT_TIMEOUT_MS = 2000, BEYOND_A_BUFFER = 4 << 20 };

static void prepare(struct rank *rank) {
    slow_register();
}

/* The last rank exchanges a value with each of the others, and gathers one from all. */
static tutti_status meet_last(const struct rank *rank) {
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
    take_place(rank);
    rank_join(rank);
    rank_barrier(rank);
    if (rank->index == rank->size - 1)
        slow_until_ms = clock_ms() + SLOW_DELAY_MS;
    CHECK_OK(meet_last(rank));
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
    take_place(rank);
    rank_join(rank);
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
    tutti_config config = rank_config();
    config.timeout_ms = SHORT_TIMEOUT_MS;
    take_place(rank);
    CHECK_OK(rank_try_join(rank, &config));
    slow_until_ms = rank->index == 1 ? INT64_MAX : 0;
    CHECK(meet_last(rank) == (rank->index == 1 ? TUTTI_ERR_TIMEOUT : TUTTI_OK));
    if (rank->index == 1)
        CHECK_ERROR_SAYS("rank 0 kept rank 1 waiting");
    rank_leave(rank);
}

/* The rank before the last leaves, and the last then needs it for a receive, a send or a barrier.
 */
static void one_call_too_many(struct rank *rank) {
    static char data[BEYOND_A_BUFFER];
    const int last = rank->size - 1, leaver = last - 1;
    take_place(rank);
    for (int kind = 0; kind < 3; kind++) {
        rank_join(rank);
        CHECK_OK(meet_last(rank));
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

#define SLOW                                                                                       \
    .flags = NO_COMM | HOST_ONLY | OWN_PROCESSES, .prepare = prepare,                              \
    .settings = QUIET " TUTTI_TRANSPORTS=socket"

const struct test departure_tests[] = {
    ON_NODES("departures: data comes late", data_comes_late, "0122", SLOW),
    ON_NODES("departures: requests come late", requests_come_late, "01", SLOW),
    ON_NODES("departures: data never comes", data_never_comes, "01", SLOW),
    ON_NODES("departures: a call too many, on one node", one_call_too_many, "00", SLOW),
    ON_NODES("departures: a call too many, on three nodes", one_call_too_many, "0112", SLOW),
    {0},
};
