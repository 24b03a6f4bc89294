/* The threads that groups and requests start. */
#include <stdlib.h>

#include "costs/suite.h"
#include "support/clock.h"

enum { COMMS = 8, ROUNDS = 10, LONG_COUNT = 100000 };

/* What rank 1 does, while rank 0 groups a call on each communicator. */
struct peer_habit {
    bool groups, reverses, is_late;
    size_t count;
    bool follows_stream; /* on both ranks, each call waits for one that is queued on a stream */
};

static void split_all(tutti_comm *comm, tutti_comm **comms) {
    for (int i = 0; i < COMMS; i++)
        REQUIRE_OK(tutti_comm_split(comm, 0, 0, NULL, &comms[i]));
}

static void destroy_all(tutti_comm **comms) {
    for (int i = 0; i < COMMS; i++)
        tutti_comm_destroy(comms[i]);
}

static void sum_on_all(tutti_comm **comms, const struct peer_habit *habit, int32_t *values) {
    const int rank = tutti_comm_rank(comms[0]);
    const bool groups = rank == 0 || habit->groups;
    for (size_t i = 0; i < COMMS * habit->count; i++)
        values[i] = (int32_t)i + rank;
    if (rank == 1 && habit->is_late)
        clock_sleep_ms(5);
    if (groups)
        REQUIRE_OK(tutti_group_begin());
    for (int i = 0; i < COMMS; i++) {
        const size_t which = (size_t)(rank == 1 && habit->reverses ? COMMS - 1 - i : i);
        int32_t *own = values + which * habit->count;
        if (rank == 1 && habit->follows_stream)
            REQUIRE_OK(tutti_barrier(comms[which], NULL));
        REQUIRE_OK(
            tutti_allreduce(comms[which], own, own, habit->count, TUTTI_I32, TUTTI_SUM, NULL));
    }
    if (groups)
        REQUIRE_OK(tutti_group_end());
    for (size_t i = 0; i < COMMS * habit->count; i++)
        REQUIRE(values[i] == 2 * (int32_t)i + 1);
}

static void run_groups(tutti_comm *comm, void *data) {
    const struct peer_habit *habit = data;
    const int streams_count = habit->follows_stream && tutti_comm_rank(comm) == 0 ? COMMS : 0;
    tutti_comm *comms[COMMS];
    tutti_stream streams[COMMS];
    tutti_device *host;
    int32_t *values = calloc(COMMS * habit->count, sizeof *values);
    REQUIRE(values);
    split_all(comm, comms);
    REQUIRE_OK(tutti_device_open(TUTTI_HOST, &host));
    for (int i = 0; i < streams_count; i++)
        REQUIRE_OK(tutti_stream_create(host, &streams[i]));
    const uint64_t before = threads_started;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < streams_count; i++)
            REQUIRE_OK(tutti_barrier(comms[i], streams[i]));
        sum_on_all(comms, habit, values);
    }
    REQUIRE(threads_started == before);
    for (int i = 0; i < streams_count; i++)
        REQUIRE_OK(tutti_stream_destroy(host, streams[i]));
    tutti_device_close(host);
    destroy_all(comms);
    free(values);
}

static void a_group_starts_none(void **habit) {
    on_two_ranks(run_groups, *habit);
}

static void a_thread_that_drives_two_ranks_starts_one(void **state) {
    tutti_comm *comms[2];
    tutti_id id;
    REQUIRE_OK(tutti_id_create(&id));
    REQUIRE_OK(tutti_group_begin());
    for (int rank = 0; rank < 2; rank++)
        REQUIRE(tutti_comm_create(&id, rank, 2, TUTTI_HOST, NULL, &comms[rank]) ==
                TUTTI_IN_PROGRESS);
    REQUIRE_OK(tutti_group_end());
    const uint64_t before = threads_started;
    for (int round = 0; round < ROUNDS; round++) {
        REQUIRE_OK(tutti_group_begin());
        for (int rank = 0; rank < 2; rank++)
            REQUIRE_OK(tutti_barrier(comms[rank], NULL));
        REQUIRE_OK(tutti_group_end());
    }
    assert_int_equal(threads_started - before, 1);
    for (int rank = 0; rank < 2; rank++)
        tutti_comm_destroy(comms[rank]);
}

/* A request ends a moment before its thread is free, so the next may start another. */
static void run_requests(tutti_comm *comm, void *unused) {
    const int rank = tutti_comm_rank(comm);
    tutti_comm *comms[COMMS];
    split_all(comm, comms);
    const uint64_t before = threads_started;
    for (int i = 0; i < COMMS; i++) {
        int32_t value = rank == 0 ? i : -1;
        const tutti_transfer transfer = {&value, 1, TUTTI_I32, !rank, .sends = rank == 0};
        tutti_request *request;
        REQUIRE_OK(tutti_request_start(comms[i], &transfer, 1, NULL, NULL, &request));
        REQUIRE_OK(tutti_request_wait(request));
        tutti_request_destroy(request);
        REQUIRE(value == i);
        REQUIRE_OK(tutti_barrier(comm, NULL));
    }
    REQUIRE(threads_started - before < COMMS);
    REQUIRE_OK(tutti_barrier(comm, NULL));
    destroy_all(comms);
}

static void communicators_hand_on_the_thread_of_requests(void **state) {
    on_two_ranks(run_requests, NULL);
}

#define GROUP_TEST(peer, ...)                                                                      \
    {                                                                                              \
        "a group starts none if the peer " peer, a_group_starts_none,                              \
            .initial_state = &(struct peer_habit) {                                                \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

int test_threads(void) {
    const struct CMUnitTest tests[] = {
        GROUP_TEST("groups alike", .groups = true, .count = 1),
        GROUP_TEST("is late", .groups = true, .is_late = true, .count = 1),
        GROUP_TEST("groups in reverse", .groups = true, .reverses = true, .count = LONG_COUNT),
        GROUP_TEST("calls in reverse", .reverses = true, .count = LONG_COUNT),
        GROUP_TEST("holds up its streams", .reverses = true, .count = 1, .follows_stream = true),
        cmocka_unit_test(a_thread_that_drives_two_ranks_starts_one),
        cmocka_unit_test(communicators_hand_on_the_thread_of_requests)};
    return cmocka_run_group_tests_name("threads", tests, NULL, NULL);
}
