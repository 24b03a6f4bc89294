/* Streams and events. */
#include "device/suite.h"
#include "support/clock.h"

static void append_1(void *number) {
    *(int *)number = *(int *)number * 10 + 1;
}

static void append_2_slowly(void *number) {
    clock_sleep_ms(5);
    *(int *)number = *(int *)number * 10 + 2;
}

static void calls_run_in_order(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    struct gate gate;
    int number = 0;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[0], append_2_slowly, &number));
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[0], append_1, &number));
    CHECK(is_held_up(fixture.device, fixture.streams[0]) && number == 0);
    CHECK_OK(tutti_stream_query(fixture.device, fixture.streams[1]));
    GATE_OPEN(&gate);
    CHECK_OK(tutti_stream_synchronize(fixture.device, fixture.streams[0]));
    CHECK(number == 21);

    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[1], append_2_slowly, &number));
    CHECK_OK(tutti_device_synchronize(fixture.device));
    CHECK(number == 212);
    CHECK_OK(tutti_stream_call(fixture.device, NULL, append_1, &number));
    CHECK_OK(tutti_stream_synchronize(fixture.device, NULL));
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[2], append_2_slowly, &number));
    fixture_close(&fixture);
    CHECK(number == 21212);
}

static void events_join_streams(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    struct gate gate;
    tutti_event *event;
    int number = 0;
    CHECK_OK(tutti_event_create(fixture.device, &event));
    CHECK_OK(tutti_event_query(event));
    CHECK_OK(tutti_event_synchronize(event));
    CHECK_OK(tutti_stream_wait_event(fixture.device, fixture.streams[1], event));

    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[0], append_2_slowly, &number));
    CHECK_OK(tutti_event_record(event, fixture.streams[0]));
    CHECK(tutti_event_query(event) == TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_stream_wait_event(fixture.device, fixture.streams[1], event));
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[1], append_1, &number));

    /* The wait keeps the point that it was given. */
    CHECK_OK(tutti_event_record(event, fixture.streams[2]));
    CHECK_OK(tutti_event_synchronize(event));
    CHECK(is_held_up(fixture.device, fixture.streams[1]));
    CHECK_OK(tutti_event_record(event, fixture.streams[1]));
    GATE_OPEN(&gate);
    CHECK_OK(tutti_event_synchronize(event));
    CHECK(number == 21);
    fixture_close(&fixture);
    CHECK_OK(tutti_event_query(event));
    CHECK_OK(tutti_event_destroy(event));
}

static void stale_handles(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_stream stream;
    tutti_event *event, *successor;
    CHECK_OK(tutti_stream_create(fixture.device, &stream));
    CHECK_OK(tutti_stream_destroy(fixture.device, stream));
    CHECK_STATUS(tutti_stream_destroy(fixture.device, stream), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_stream_destroy(fixture.device, rank), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_stream_destroy(fixture.device, NULL));
    CHECK_STATUS(tutti_stream_create(fixture.device, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_stream_call(fixture.device, NULL, NULL, NULL), TUTTI_ERR_ARGUMENT);

    CHECK_OK(tutti_event_create(fixture.device, &event));
    CHECK_OK(tutti_event_destroy(event));
    CHECK_OK(tutti_event_create(fixture.device, &successor));
    CHECK_STATUS(tutti_event_destroy(event), TUTTI_ERR_ARGUMENT);
    tutti_event *const bad[] = {event, NULL, (tutti_event *)rank};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        CHECK_STATUS(tutti_event_record(bad[i], NULL), TUTTI_ERR_ARGUMENT);
        CHECK_STATUS(tutti_event_query(bad[i]), TUTTI_ERR_ARGUMENT);
        CHECK_STATUS(tutti_stream_wait_event(fixture.device, NULL, bad[i]), TUTTI_ERR_ARGUMENT);
    }
    CHECK_OK(tutti_event_destroy(successor));
    CHECK_OK(tutti_event_destroy(NULL));
    fixture_close(&fixture);
}

static void wait_for_own_stream(void *argument) {
    const struct fixture *fixture = argument;
    CHECK_STATUS(tutti_stream_synchronize(fixture->device, fixture->streams[0]), TUTTI_ERR_USAGE);
    CHECK_STATUS(tutti_stream_destroy(fixture->device, fixture->streams[0]), TUTTI_ERR_USAGE);
    CHECK_OK(tutti_stream_synchronize(fixture->device, fixture->streams[1]));
}

static void function_waits_for_itself(struct rank *rank) {
    struct fixture fixture = fixture_open(rank->device);
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[0], wait_for_own_stream, &fixture));
    CHECK_OK(tutti_stream_synchronize(fixture.device, fixture.streams[0]));
    fixture_close(&fixture);
}

static void fences_order_streams(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    struct gate gate;
    int number = 0;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[0], append_2_slowly, &number));
    CHECK_OK(tutti_comm_fence(rank->comm, fixture.streams[0]));
    CHECK_OK(tutti_barrier(rank->comm, fixture.streams[1]));
    CHECK_OK(tutti_comm_fence(rank->comm, fixture.streams[2]));
    CHECK_OK(tutti_stream_call(fixture.device, fixture.streams[2], append_1, &number));
    CHECK(is_held_up(fixture.device, fixture.streams[1]));
    GATE_OPEN(&gate);
    CHECK_OK(tutti_stream_synchronize(fixture.device, fixture.streams[2]));
    CHECK(number == 21);

    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(rank->comm, fixture.streams[1]));
    CHECK_STATUS(tutti_comm_fence(rank->comm, fixture.streams[1]), TUTTI_ERR_USAGE);
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(rank->comm));
    fixture_close(&fixture);
}

const struct test stream_tests[] = {
    {"a stream's calls run in order", calls_run_in_order, 1, .flags = NO_COMM},
    {"events join streams", events_join_streams, 1, .flags = NO_COMM},
    {"fences order streams", fences_order_streams, 1, .flags = OWN_COMM},
    {"stale streams and events", stale_handles, 1, .flags = NO_COMM},
    {"a function waits for its own stream", function_waits_for_itself, 1,
     .flags = HOST_ONLY | NO_COMM},
    {0},
};
