/* A host communicator's calls on host streams. */
#include <stdlib.h>
#include <string.h>

#include "device/suite.h"
#include "support/batch.h"
#include "support/random.h"
#include "support/threads.h"

static tutti_status sum(const struct rank *rank, int *value, tutti_stream stream) {
    return tutti_allreduce(rank->comm, value, value, 1, TUTTI_I32, TUTTI_SUM, stream);
}

static void overlap_with_computing(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    int value = 1;
    if (rank->index == 0) {
        CHECK_OK(sum(rank, &value, fixture.streams[0]));
        CHECK(is_held_up(fixture.device, fixture.streams[0]));
    }
    rank_barrier(rank);
    if (rank->index != 0)
        CHECK_OK(sum(rank, &value, NULL));
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK(value == rank->size);
    fixture_close(&fixture);
}

static void collectives_keep_their_order(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct gate gate;
    int value = 1;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(sum(rank, &value, fixture.streams[0]));
    CHECK_OK(
        tutti_allreduce(rank->comm, &value, &value, 1, TUTTI_I32, TUTTI_PROD, fixture.streams[1]));
    CHECK(is_held_up(fixture.device, fixture.streams[1]));
    gate_open_soon(&gate);
    CHECK_OK(sum(rank, &value, NULL));
    CHECK(value == 3 * 3 * 3 * 3);
    GATE_OPEN(&gate);
    fixture_close(&fixture);
}

static void tables_are_copied(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct gate gate;
    size_t counts[] = {1, 1, 1}, offsets[] = {2, 1, 0};
    int first[3], second[3];
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_allgatherv(rank->comm, &rank->index, first, counts, offsets, TUTTI_I32,
                              fixture.streams[0]));
    CHECK_OK(tutti_allgatherv(rank->comm, &rank->index, second, counts, NULL, TUTTI_I32,
                              fixture.streams[0]));
    CHECK_OK(tutti_group_end());
    memset(offsets, 0, sizeof offsets);
    CHECK_OK(
        tutti_gatherv(rank->comm, NULL, NULL, offsets, NULL, TUTTI_I32, 0, fixture.streams[1]));
    GATE_OPEN(&gate);
    CHECK_OK(tutti_comm_wait(rank->comm));
    for (int i = 0; i < 3; i++)
        CHECK(first[i] == 2 - i && second[i] == i);
    fixture_close(&fixture);
}

/* Far more than any transport holds, so that no send ends before its receive has begun. */
enum { MESSAGE = 4 << 20 };

static void pass_on(const struct rank *rank, int distance, const tutti_stream streams[3]) {
    const int to = (rank->index + distance) % rank->size;
    const int from = (rank->index + rank->size - distance) % rank->size;
    char *sent = malloc(2 * (size_t)MESSAGE), *received = sent + MESSAGE;
    int value = 1;
    CHECK(sent);
    memset(sent, 'a' + rank->index, MESSAGE);
    CHECK_OK(tutti_send(rank->comm, sent, MESSAGE, TUTTI_U8, to, streams[0]));
    CHECK_OK(sum(rank, &value, streams[1]));
    CHECK_OK(tutti_recv(rank->comm, received, MESSAGE, TUTTI_U8, from, streams[2]));
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK(value == rank->size && memcmp(received, memset(sent, 'a' + from, MESSAGE), MESSAGE) == 0);
    free(sent);
}

static void send_and_receive_apart(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    for (int distance = 0; distance < 2; distance++) {
        pass_on(rank, distance, fixture.streams);
        pass_on(rank, distance, (tutti_stream[]){fixture.streams[0], NULL, NULL});
    }
    fixture_close(&fixture);
}

/* Each rank's receive is queued first, and the first rank's collective too. */
static void receive_first(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    for (int distance = 0; distance < 2; distance++) {
        const int to = (rank->index + distance) % rank->size;
        const int from = (rank->index + rank->size - distance) % rank->size;
        int received = -1, value = 1;
        CHECK_OK(tutti_recv(rank->comm, &received, 1, TUTTI_I32, from, fixture.streams[0]));
        if (rank->index == 0)
            CHECK_OK(sum(rank, &value, fixture.streams[1]));
        CHECK_OK(tutti_send(rank->comm, &rank->index, 1, TUTTI_I32, to, NULL));
        CHECK_OK(tutti_stream_synchronize(fixture.device, fixture.streams[0]));
        if (rank->index != 0)
            CHECK_OK(sum(rank, &value, NULL));
        CHECK_OK(tutti_comm_wait(rank->comm));
        CHECK(received == from && value == rank->size);
    }
    fixture_close(&fixture);
}

static void receive_from_oneself(struct rank *rank) {
    int value = 7, received = 0;
    CHECK_OK(tutti_send(rank->comm, &value, 1, TUTTI_I32, rank->index, NULL));
    CHECK_OK(tutti_recv(rank->comm, &received, 1, TUTTI_I32, rank->index, NULL));
    CHECK(received == value);
    rank_barrier(rank);
    CHECK_STATUS(tutti_recv(rank->comm, &received, 1, TUTTI_I32, rank->index, NULL),
                 TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("put a send to oneself and its receive in one group");
}

static void sends_keep_their_order(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    const int peer = 1 - rank->index, sent[] = {1, 2};
    int received[2], value = 1;
    struct gate gate;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_send(rank->comm, &sent[i], 1, TUTTI_I32, peer, fixture.streams[i]));
    CHECK(is_held_up(fixture.device, fixture.streams[1]));
    CHECK_OK(sum(rank, &value, NULL));
    GATE_OPEN(&gate);
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_recv(rank->comm, &received[i], 1, TUTTI_I32, peer, NULL));
    CHECK(received[0] == 1 && received[1] == 2);
    fixture_close(&fixture);
}

static void sum_twice_in_a_group(const struct rank *rank, int *values, tutti_stream first,
                                 tutti_stream second) {
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum(rank, &values[0], first));
    CHECK_OK(sum(rank, &values[1], second));
    CHECK_OK(tutti_group_end());
}

static void groups_join_streams(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct gate gate;
    int values[] = {1, 10};
    for (int held = 0; held < 2; held++) {
        gate_close(&gate, fixture.device, fixture.streams[held]);
        sum_twice_in_a_group(rank, values, fixture.streams[0], fixture.streams[1]);
        CHECK(is_held_up(fixture.device, fixture.streams[!held]));
        GATE_OPEN(&gate);
        CHECK_OK(tutti_comm_wait(rank->comm));
    }
    gate_close(&gate, fixture.device, fixture.streams[0]);
    gate_open_soon(&gate);
    sum_twice_in_a_group(rank, values, fixture.streams[0], NULL);
    CHECK(sem_trywait(&gate.passed) == 0 && values[0] == 8 && values[1] == 80);
    fixture_close(&fixture);
}

/* Every rank's stream must get the two communicators' calls in the same order. */
static void two_communicators_on_one_stream(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct rank duplicate = rank_duplicate(rank);
    for (int i = 0; i < 200; i++) {
        int values[] = {1, 10};
        CHECK_OK(tutti_group_begin());
        CHECK_OK(sum(rank, &values[0], fixture.streams[0]));
        CHECK_OK(sum(&duplicate, &values[1], fixture.streams[0]));
        CHECK_OK(tutti_group_end());
        CHECK_OK(tutti_stream_synchronize(fixture.device, fixture.streams[0]));
        CHECK(values[0] == 2 && values[1] == 20);
    }
    rank_destroy_duplicate(&duplicate);
    fixture_close(&fixture);
}

static void random_calls(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    const size_t count = (size_t)options.random_calls;
    struct batch *batch = batch_create_random(rank, memory_plain(TUTTI_HOST), count, 1 << 18);
    batch_load(batch);
    for (size_t i = 0; i < count; i++) {
        const size_t choice = random_below(&rank->own_random, FIXTURE_STREAMS + 1);
        batch_issue(batch, i, choice < FIXTURE_STREAMS ? fixture.streams[choice] : NULL);
    }
    batch_verify(batch);
    batch_destroy(batch);
    fixture_close(&fixture);
}

static void join_and_call(struct rank *rank) {
    rank_join(rank);
    random_calls(rank);
    send_and_receive_apart(rank);
}

static void ranks_as_threads(struct rank *rank) {
    threads_run(rank, 3, join_and_call);
}

static void bad_streams(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    tutti_stream destroyed, successor;
    int value = 1;
    CHECK_OK(tutti_stream_create(fixture.device, &destroyed));
    CHECK_OK(tutti_stream_destroy(fixture.device, destroyed));
    CHECK_OK(tutti_stream_create(fixture.device, &successor));
    const tutti_stream bad[] = {destroyed, &value, (tutti_stream)1, (tutti_stream)UINTPTR_MAX};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        CHECK_STATUS(sum(rank, &value, bad[i]), TUTTI_ERR_ARGUMENT);
        CHECK_STATUS(tutti_stream_synchronize(fixture.device, bad[i]), TUTTI_ERR_ARGUMENT);
        CHECK_OK(tutti_group_begin());
        CHECK_OK(sum(rank, &value, successor));
        CHECK_STATUS(sum(rank, &value, bad[i]), TUTTI_ERR_ARGUMENT);
        CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ARGUMENT);
    }
    CHECK_OK(sum(rank, &value, successor));
    CHECK_OK(tutti_stream_destroy(fixture.device, successor));
    CHECK(value == rank->size);
    fixture_close(&fixture);
}

static void queued_mismatch(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct gate gate;
    int values[] = {1, 1}, later = 1;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_allreduce(rank->comm, values, values, 1 + (size_t)rank->index, TUTTI_I32,
                             TUTTI_SUM, fixture.streams[0]));
    CHECK_OK(sum(rank, &later, fixture.streams[1]));
    gate_open_soon(&gate);
    CHECK_STATUS(sum(rank, &later, NULL), TUTTI_ERR_MISMATCH);
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("allreduce(2 x i32, sum)");
    GATE_OPEN(&gate);
    fixture_close(&fixture);
    CHECK(later == 1);
}

/* The waits end although the gate stays closed, and the call behind it never touches its memory. */
static void abort_ends_waits(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct gate gate;
    int value = 1;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_recv(rank->comm, &value, 1, TUTTI_I32, 1 - rank->index, fixture.streams[1]));
    CHECK_OK(sum(rank, (int *)sizeof(int), fixture.streams[0]));
    rank_barrier(rank);
    CHECK(is_held_up(fixture.device, fixture.streams[0]));
    if (rank->index == 0)
        tutti_comm_abort(rank->comm);
    CHECK_STATUS(sum(rank, &value, NULL), TUTTI_ERR_ABORTED);
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_ABORTED);
    GATE_OPEN(&gate);
    rank_leave(rank);
    fixture_close(&fixture);
}

static void destroy_drains(struct rank *rank) {
    const struct fixture fixture = fixture_open(TUTTI_HOST);
    struct gate gate;
    int value = 1;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(sum(rank, &value, fixture.streams[0]));
    gate_open_soon(&gate);
    rank_leave(rank);
    CHECK(value == rank->size);
    GATE_OPEN(&gate);
    fixture_close(&fixture);
}

const struct test host_call_tests[] = {
    {"a queued call does not wait for peers", overlap_with_computing, 2, .flags = HOST_ONLY},
    {"queued collectives keep their order", collectives_keep_their_order, 3, .flags = HOST_ONLY},
    {"queued calls copy their tables", tables_are_copied, 3, .flags = HOST_ONLY},
    {"a send and a receive on two streams", send_and_receive_apart, EACH_SIZE, .flags = HOST_ONLY},
    {"a receive on a stream holds up no other call", receive_first, EACH_SIZE, .flags = HOST_ONLY},
    {"a send to oneself outside a group", receive_from_oneself, 2, HOST_ONLY | OWN_COMM,
     .settings = "TUTTI_LOG=off"},
    {"queued sends keep their order", sends_keep_their_order, 2, .flags = HOST_ONLY},
    {"a group joins host streams", groups_join_streams, 2, .flags = HOST_ONLY},
    {"two communicators on one stream", two_communicators_on_one_stream, 2, .flags = HOST_ONLY},
    {"random calls on host streams", random_calls, EACH_SIZE, .flags = HOST_ONLY},
    {"host streams of ranks as threads", ranks_as_threads, 1, .flags = HOST_ONLY | NO_COMM},
    {"bad host streams", bad_streams, 2, .flags = HOST_ONLY},
    {"a queued mismatch", queued_mismatch, 2, .flags = HOST_ONLY | OWN_COMM},
    {"abort ends waits for host streams", abort_ends_waits, 2, .flags = HOST_ONLY | OWN_COMM},
    {"destroy drains host streams", destroy_drains, 2, .flags = HOST_ONLY | OWN_COMM},
    {0},
};
