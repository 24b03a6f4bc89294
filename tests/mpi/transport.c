/* How the transport `mpi` treats MPI. The conformance suite covers what it delivers.
   Usage, on three ranks or more: transport funneled|serialized|multiple [--long] */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "expect.h"
#include "spy.h"
#include "support/test_clock.h"

static int thread_level;
static bool long_run;

static tutti_config config_of(const char *transports) {
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout_ms = 60000;
    config.transports = transports;
    return config;
}

static tutti_comm *create(MPI_Comm ranks, const char *transports) {
    const tutti_config config = config_of(transports);
    tutti_comm *comm = NULL;
    EXPECT(tutti_comm_create_mpi(ranks, TUTTI_HOST, &config, &comm) == TUTTI_OK);
    return comm;
}

static bool says(const char *words) {
    return strstr(tutti_last_error(), words);
}

static bool sums_ranks(tutti_comm *comm) {
    const int size = tutti_comm_size(comm);
    int sum = tutti_comm_rank(comm) + 1;
    return tutti_allreduce(comm, &sum, &sum, 1, TUTTI_I32, TUTTI_SUM, NULL) == TUTTI_OK &&
           sum == size * (size + 1) / 2;
}

static void one_node_lets_go_of_mpi(void **state) {
    const int duplicates = spy.duplicates;
    const tutti_config forced = config_of("mpi");
    tutti_comm *comm = create(MPI_COMM_WORLD, NULL), *child = NULL;
    const int calls = spy.calls;
    EXPECT(spy.duplicates <= duplicates && sums_ranks(comm));
    EXPECT(tutti_comm_split(comm, 0, 0, &forced, &child) == TUTTI_ERR_UNSUPPORTED &&
           says("let go"));
    EXPECT(tutti_comm_split(comm, 0, 0, NULL, &child) == TUTTI_OK && sums_ranks(child));
    tutti_comm_destroy(child);
    tutti_comm_destroy(comm);
    EXPECT(spy.calls == calls);
}

static void the_callers_messages_are_apart(void **state) {
    MPI_Comm reversed = MPI_COMM_NULL;
    MPI_Request request;
    int got = -1;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &reversed);
    PMPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &request);
    tutti_comm *comm = create(reversed, "mpi");
    const int calls = spy.calls;
    EXPECT(sums_ranks(comm) && spy.calls > calls);
    MPI_Send(&world_rank, 1, MPI_INT, world_size - 1 - world_rank, 0, reversed);
    PMPI_Wait(&request, MPI_STATUS_IGNORE);
    PMPI_Comm_free(&reversed);
    EXPECT(got == world_rank && sums_ranks(comm));
    tutti_comm_destroy(comm);
}

static void duplicates_are_freed(void **state) {
    const int duplicates = spy.duplicates;
    for (int i = 0; i < 10; i++) {
        tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
        EXPECT(sums_ranks(comm));
        const int calls = spy.calls;
        tutti_comm_destroy(comm);
        EXPECT(spy.calls == calls && spy.duplicates <= duplicates + 1);
    }
}

/* Each rank lists the two communicators in an order of its own. */
static void a_split_has_its_own_messages(void **state) {
    tutti_config config = config_of("mpi");
    tutti_comm *comms[2] = {create(MPI_COMM_WORLD, "mpi")};
    const int next = (world_rank + 1) % world_size,
              last = (world_rank + world_size - 1) % world_size;
    const int sent[2] = {100 + world_rank, 200 + world_rank};
    int got[2] = {0};
    config.nonblocking = true;
    EXPECT(tutti_comm_split(comms[0], 0, 0, &config, &comms[1]) == TUTTI_IN_PROGRESS);
    EXPECT(tutti_comm_wait(comms[1]) == TUTTI_OK);
    tutti_group_begin();
    for (int turn = 0; turn < 2; turn++) {
        const int i = (turn + world_rank) % 2;
        tutti_send(comms[i], &sent[i], 1, TUTTI_I32, next, NULL);
        tutti_recv(comms[i], &got[i], 1, TUTTI_I32, last, NULL);
    }
    EXPECT(tutti_group_end() == TUTTI_OK && got[0] == 100 + last && got[1] == 200 + last);
    tutti_comm_destroy(comms[0]);
    tutti_comm_destroy(create(MPI_COMM_WORLD, "mpi"));
    EXPECT(sums_ranks(comms[1]));
    tutti_comm_destroy(comms[1]);
    EXPECT(thread_level == MPI_THREAD_MULTIPLE || spy.calls_off_main_thread == 0);
}

static void a_stream_keeps_the_thread_level(void **state) {
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    tutti_device *host = NULL;
    tutti_stream stream = NULL;
    int one = 1, sum = 0;
    spy.calls_off_main_thread = 0;
    EXPECT(tutti_device_open(TUTTI_HOST, &host) == TUTTI_OK &&
           tutti_stream_create(host, &stream) == TUTTI_OK);
    EXPECT(tutti_allreduce(comm, &one, &sum, 1, TUTTI_I32, TUTTI_SUM, stream) == TUTTI_OK);
    /* A thread that waited for the call might run it. */
    while (tutti_stream_query(host, stream) == TUTTI_IN_PROGRESS)
        sched_yield();
    EXPECT(tutti_comm_wait(comm) == TUTTI_OK && sum == world_size);
    EXPECT((spy.calls_off_main_thread > 0) == (thread_level == MPI_THREAD_MULTIPLE));
    tutti_comm_destroy(comm);
    tutti_stream_destroy(host, stream);
    tutti_device_close(host);
}

static void *sum_or_be_refused(void *comm) {
    const bool right = thread_level >= MPI_THREAD_SERIALIZED
                           ? sums_ranks(comm)
                           : !sums_ranks(comm) && says("main thread");
    return right ? comm : NULL;
}

static void a_call_from_another_thread(void **state) {
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    pthread_t thread;
    void *result = NULL;
    spy.calls_off_main_thread = 0;
    if (pthread_create(&thread, NULL, sum_or_be_refused, comm) == 0)
        pthread_join(thread, &result);
    EXPECT(result && (spy.calls_off_main_thread > 0) == (thread_level >= MPI_THREAD_SERIALIZED));
    spy.calls_off_main_thread = 0;
    tutti_comm_destroy(comm);
}

/* The world's error handler is the default one, which would end the job. */
static void an_mpi_error_is_returned(void **state) {
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    spy.spoils_sends = world_rank == 1;
    const bool failed = !sums_ranks(comm) && says("MPI_Isend failed");
    spy.spoils_sends = false;
    EXPECT(failed && tutti_comm_status(comm) == TUTTI_ERR_BACKEND);
    tutti_comm_destroy(comm);
}

static void *abort_soon(void *comm) {
    usleep(30000);
    tutti_comm_abort(comm);
    return NULL;
}

/* Rank 0 is left with a send and a receive that nobody answers. MPI must go on working. */
static void expect_waits_to_end(tutti_comm *comm, tutti_status expected) {
    static char sent[1 << 20], got[1 << 20];
    tutti_status status = expected;
    if (world_rank == 0) {
        tutti_group_begin();
        tutti_send(comm, sent, sizeof sent, TUTTI_U8, 1, NULL);
        tutti_recv(comm, got, sizeof got, TUTTI_U8, 1, NULL);
        status = tutti_group_end();
    }
    test_clock_resume();
    EXPECT(status == expected);
    tutti_comm *fresh = create(MPI_COMM_WORLD, "mpi");
    EXPECT(sums_ranks(fresh));
    tutti_comm_destroy(fresh);
}

static void a_timeout_ends_a_wait(void **state) {
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0)
        test_clock_skip_when_blocked(NULL, PAST_THE_TIMEOUT_MS);
    expect_waits_to_end(comm, TUTTI_ERR_TIMEOUT);
    tutti_comm_destroy(comm);
}

static void an_abort_ends_a_wait(void **state) {
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, abort_soon, comm) == 0);
    expect_waits_to_end(comm, TUTTI_ERR_ABORTED);
    pthread_join(thread, NULL);
    tutti_comm_destroy(comm);
}

/* It could not be made to let go of them after a failure. */
static void mpi_never_gets_the_callers_buffers(void **state) {
    enum { COUNT = 300000 };
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    const size_t all = (size_t)world_size * COUNT;
    int *send = calloc(2 * all, sizeof *send), *recv = send + all;
    spy.watched = (char *)send;
    spy.watched_bytes = 2 * all * sizeof *send;
    send[COUNT - 1] = 1;
    const bool right =
        tutti_alltoall(comm, send, recv, COUNT, TUTTI_I32, NULL) == TUTTI_OK &&
        tutti_gather(comm, send, recv, 100, TUTTI_I32, 1, NULL) == TUTTI_OK &&
        tutti_allreduce(comm, send, recv, all, TUTTI_I32, TUTTI_SUM, NULL) == TUTTI_OK &&
        recv[COUNT - 1] == world_size;
    spy.watched_bytes = 0;
    free(send);
    EXPECT(right && spy.watched_messages == 0);
    tutti_comm_destroy(comm);
}

static void a_long_message_goes_in_pieces(void **state) {
    const size_t bytes = ((size_t)1 << (long_run ? 31 : 24)) + 17;
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    unsigned char *data = world_rank < 2 ? calloc(bytes, 1) : NULL;
    bool right = true;
    for (size_t i = 0; i < bytes && world_rank == 0; i++)
        data[i] = (unsigned char)(i % 251);
    if (world_rank == 0)
        right = tutti_send(comm, data, bytes, TUTTI_U8, 1, NULL) == TUTTI_OK;
    if (world_rank == 1)
        right = tutti_recv(comm, data, bytes, TUTTI_U8, 0, NULL) == TUTTI_OK;
    for (size_t i = 0; i < bytes && world_rank == 1; i++)
        right &= data[i] == i % 251;
    free(data);
    EXPECT(right && spy.longest_message < 1 << 24);
    tutti_comm_destroy(comm);
}

/* Below MPI_THREAD_MULTIPLE each request ends as it starts, and the first send must still not wait
   for its receive. */
static void requests_match_by_tag(void **state) {
    enum { COUNT = 300000 };
    static int values[2][COUNT];
    tutti_comm *comm = create(MPI_COMM_WORLD, "mpi");
    tutti_request *requests[2] = {NULL};
    const bool sends = world_rank == 0;
    bool right = true;
    for (int i = 0; i < 2 && world_rank < 2; i++) {
        const int tag = sends ? i : 1 - i;
        values[tag][COUNT - 1] = sends ? tag + 1 : 0;
        const tutti_transfer transfer = {values[tag], COUNT, TUTTI_I32, 1 - world_rank, tag, sends};
        right &= tutti_request_start(comm, &transfer, 1, NULL, NULL, &requests[tag]) == TUTTI_OK;
    }
    right &= sums_ranks(comm);
    for (int tag = 0; tag < 2 && world_rank < 2; tag++) {
        right &= tutti_request_wait(requests[tag]) == TUTTI_OK && values[tag][COUNT - 1] == tag + 1;
        tutti_request_destroy(requests[tag]);
    }
    EXPECT(right);
    tutti_comm_destroy(comm);
}

static bool outlive_mpi(void) {
    tutti_comm *direct = create(MPI_COMM_WORLD, NULL), *forced = create(MPI_COMM_WORLD, "mpi");
    MPI_Finalize();
    const int calls = spy.calls;
    const bool right = sums_ranks(direct) && !sums_ranks(forced) && says("MPI_Finalize");
    tutti_comm_destroy(direct);
    tutti_comm_destroy(forced);
    if (!right || spy.calls != calls)
        fprintf(stderr, "after MPI_Finalize: %d MPI calls, and \"%s\"\n", spy.calls - calls,
                tutti_last_error());
    return right && spy.calls == calls;
}

int main(int argc, char **argv) {
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_node_lets_go_of_mpi),
        cmocka_unit_test(the_callers_messages_are_apart),
        cmocka_unit_test(duplicates_are_freed),
        cmocka_unit_test(a_split_has_its_own_messages),
        cmocka_unit_test(a_stream_keeps_the_thread_level),
        cmocka_unit_test(a_call_from_another_thread),
        cmocka_unit_test(an_mpi_error_is_returned),
        cmocka_unit_test(a_timeout_ends_a_wait),
        cmocka_unit_test(an_abort_ends_a_wait),
        cmocka_unit_test(mpi_never_gets_the_callers_buffers),
        cmocka_unit_test(a_long_message_goes_in_pieces),
        cmocka_unit_test(requests_match_by_tag),
    };
    const char *level = argc > 1 ? argv[1] : "funneled";
    long_run = argc > 2;
    setenv("TUTTI_LOG", "off", 0);
    MPI_Init_thread(&argc, &argv,
                    strcmp(level, "multiple") == 0     ? MPI_THREAD_MULTIPLE
                    : strcmp(level, "serialized") == 0 ? MPI_THREAD_SERIALIZED
                                                       : MPI_THREAD_FUNNELED,
                    &thread_level);
    expect_setup();
    const int failures = cmocka_run_group_tests_name(level, tests, NULL, NULL);
    return !outlive_mpi() || failures != 0;
}
