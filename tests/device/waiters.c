/* A thread that waits for a host stream runs its calls, and the stream's thread is not woken for
   each. None of that may show. */
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "device/suite.h"
#include "support/clock.h"

static tutti_status sum(const struct rank *rank, int *value, tutti_stream stream) {
    return tutti_allreduce(rank->comm, value, value, 1, TUTTI_I32, TUTTI_SUM, stream);
}

/* Enough calls for the stream's thread to take up polling. */
static void wait_promptly(const struct rank *rank, const struct fixture *fixture) {
    for (int i = 0; i < 300; i++) {
        int value = i;
        CHECK_OK(sum(rank, &value, fixture->streams[0]));
        CHECK_OK(i % 2 ? tutti_comm_wait(rank->comm)
                       : tutti_stream_synchronize(fixture->device, fixture->streams[0]));
        CHECK(value == i * rank->size);
    }
}

static void a_call_that_nobody_waits_for(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    for (int round = 0; round < 4; round++) {
        int value = 1;
        wait_promptly(rank, &fixture);
        CHECK_OK(sum(rank, &value, rank->index == round % 2 ? fixture.streams[0] : NULL));
        rank_barrier(rank); /* which the other rank reaches only once this call has run */
        CHECK_OK(tutti_comm_wait(rank->comm));
        CHECK(value == rank->size);
    }
    fixture_close(&fixture);
}

struct visit {
    pthread_t thread;
    long sleeps;
};

static void note_visit(void *visit) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    *(struct visit *)visit = (struct visit){pthread_self(), usage.ru_nvcsw};
}

static struct visit visit_thread(const struct fixture *fixture) {
    struct visit visit;
    CHECK_OK(tutti_stream_call(fixture->device, fixture->streams[0], note_visit, &visit));
    CHECK_OK(tutti_stream_synchronize(fixture->device, fixture->streams[0]));
    CHECK(!pthread_equal(visit.thread, pthread_self()));
    return visit;
}

static void an_idle_stream_sleeps(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    wait_promptly(rank, &fixture);
    const long before = visit_thread(&fixture).sleeps;
    for (int i = 0; i < 200; i++) {
        clock_sleep_ms(1);
        CHECK_OK(tutti_comm_wait(rank->comm));
    }
    const long sleeps = visit_thread(&fixture).sleeps - before;
    CHECK_THAT(sleeps < 20, "the stream's thread woke %ld times", sleeps);
    fixture_close(&fixture);
}

struct watched {
    const struct fixture *fixture;
    _Atomic bool is_over;
};

static void *keep_waiting(void *argument) {
    struct watched *watched = argument;
    for (; !watched->is_over; sched_yield())
        CHECK_OK(tutti_device_synchronize(watched->fixture->device));
    return NULL;
}

static void several_waiters(struct rank *rank) {
    enum { CALLS = 2000 };
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct watched watched = {.fixture = &fixture};
    pthread_t threads[2];
    int values[CALLS + 1] = {0};
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, keep_waiting, &watched) == 0);
    values[0] = 7;
    for (int i = 0; i < CALLS; i++) {
        CHECK_OK(tutti_allreduce(rank->comm, &values[i], &values[i + 1], 1, TUTTI_I32, TUTTI_SUM,
                                 fixture.streams[i / 5 % 2]));
        if (i % 3 == 0)
            CHECK_OK(tutti_comm_wait(rank->comm));
    }
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK(values[CALLS] == 7);
    watched.is_over = true;
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    fixture_close(&fixture);
}

/* Rank 1 joins the first call only once the wait for the second has ended. */
static void abort_behind_another_communicator(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct rank other = rank_duplicate(rank);
    int first = 1, second = 1;
    wait_promptly(&other, &fixture);
    if (rank->index == 0) {
        CHECK_OK(sum(&other, &first, fixture.streams[0]));
        const tutti_status status = sum(rank, &second, fixture.streams[0]);
        CHECK_STATUS(status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status, TUTTI_ERR_ABORTED);
    } else {
        clock_sleep_ms(20);
        tutti_comm_abort(rank->comm);
    }
    rank_barrier(rank);
    if (rank->index == 1)
        CHECK_OK(sum(&other, &first, NULL));
    CHECK_OK(tutti_comm_wait(other.comm));
    CHECK(first == 2);
    rank_destroy_duplicate(&other);
    rank_leave(rank);
    fixture_close(&fixture);
}

static void the_last_error_stays(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    int values[] = {1, 1};
    wait_promptly(rank, &fixture);
    CHECK_STATUS(sum(rank, values, values), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_allreduce(rank->comm, values, values, 1 + (size_t)rank->index, TUTTI_I32,
                             TUTTI_SUM, fixture.streams[0]));
    CHECK_OK(tutti_stream_synchronize(fixture.device, fixture.streams[0]));
    CHECK_ERROR_SAYS("is not a host stream");
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_MISMATCH);
    fixture_close(&fixture);
}

const struct test waiter_tests[] = {
    {"waiters: a call that nobody waits for", a_call_that_nobody_waits_for, 2, .flags = HOST_ONLY},
    {"waiters: an idle stream sleeps", an_idle_stream_sleeps, 1, .flags = HOST_ONLY},
    {"waiters: several threads", several_waiters, 1, .flags = HOST_ONLY},
    {"waiters: an abort behind another communicator", abort_behind_another_communicator, 2,
     .flags = HOST_ONLY | OWN_COMM},
    {"waiters: the last error stays", the_last_error_stays, 2, .flags = HOST_ONLY | OWN_COMM},
    {0},
};
