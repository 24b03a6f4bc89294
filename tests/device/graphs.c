/* Tracked memory inside graph captures. */
#include "device/suite.h"
#include "support/graph.h"

enum { BYTES = 1 << 20 };

static void join(const struct fixture *fixture, tutti_stream waiter, tutti_stream awaited) {
    tutti_event *event;
    CHECK_OK(tutti_event_create(fixture->device, &event));
    CHECK_OK(tutti_event_record(event, awaited));
    CHECK_OK(tutti_stream_wait_event(fixture->device, waiter, event));
    CHECK_OK(tutti_event_destroy(event));
}

/* A capture on the first stream, which the second has joined. */
static void begin_on_both(const struct fixture *fixture) {
    begin_capture(fixture->streams[0]);
    join(fixture, fixture->streams[1], fixture->streams[0]);
}

static CUgraphExec end_on_both(const struct fixture *fixture) {
    join(fixture, fixture->streams[0], fixture->streams[1]);
    return end_capture(fixture->streams[0]);
}

/* Each copy needs the one before it, which is on the other stream. */
static CUgraphExec capture_relay(const struct fixture *fixture, tutti_memory *from,
                                 tutti_memory *to) {
    tutti_memory *middle[3];
    begin_on_both(fixture);
    for (size_t i = 0; i < LENGTH(middle); i++)
        CHECK_OK(
            tutti_memory_allocate_async(fixture->device, BYTES, fixture->streams[0], &middle[i]));
    for (size_t i = 0; i <= LENGTH(middle); i++)
        CHECK_OK(tutti_memory_copy(i < LENGTH(middle) ? middle[i] : to, 0, i ? middle[i - 1] : from,
                                   0, BYTES, fixture->streams[i % 2]));
    for (size_t i = 0; i < LENGTH(middle); i++)
        CHECK_OK(tutti_memory_free_async(middle[i], fixture->streams[0]));
    return end_on_both(fixture);
}

static void inside_a_capture(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *from = filled_memory(&fixture, BYTES, 0), *to = filled_memory(&fixture, BYTES, 0);
    CUgraphExec graph = capture_relay(&fixture, from, to);
    for (int value = 1; value <= 3; value++) {
        tutti_memory *fresh = filled_pinned(&fixture, BYTES, value);
        CHECK_OK(tutti_memory_copy(from, 0, fresh, 0, BYTES, fixture.streams[2]));
        CHECK_OK(tutti_memory_acquire(from, TUTTI_READ, rank->stream));
        CHECK_OK(tutti_memory_acquire(to, TUTTI_WRITE, rank->stream));
        GPU(cuGraphLaunch(graph, rank->stream));
        CHECK_OK(tutti_memory_release(from, TUTTI_READ, rank->stream));
        CHECK_OK(tutti_memory_release(to, TUTTI_WRITE, rank->stream));
        CHECK_BYTES(to, 0, BYTES, value);
        CHECK_OK(tutti_memory_free(fresh));
    }
    GPU(cuGraphExecDestroy(graph));
    CHECK_OK(tutti_memory_free(from));
    CHECK_OK(tutti_memory_free(to));
    fixture_close(&fixture);
}

/* A wait across a capture's border would spoil the capture, or draw another stream into it. */
static void borders_of_captures(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *memory = filled_memory(&fixture, 200, 3);
    for (size_t i = 0; i < 40; i++) {
        CHECK_OK(tutti_memory_copy(memory, i, memory, 100 + i, 50, fixture.streams[2]));
        begin_on_both(&fixture);
        CHECK_OK(tutti_memory_copy(memory, 100 + i, memory, i, 50, fixture.streams[0]));
        CHECK_OK(tutti_memory_copy(memory, i, memory, 100 + i, 50, fixture.streams[1]));
        CHECK_OK(tutti_memory_copy(memory, 100 + i, memory, i, 50, fixture.streams[2]));
        CHECK_BYTES(memory, 0, 200, 3);
        GPU(cuGraphExecDestroy(end_on_both(&fixture)));
    }
    CHECK_OK(tutti_memory_free(memory));
    fixture_close(&fixture);
}

static void refusals_spare_the_capture(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *pooled;
    tutti_event *event;
    CHECK_OK(tutti_memory_allocate_async(fixture.device, 8, fixture.streams[0], &pooled));
    CHECK_OK(tutti_event_create(fixture.device, &event));
    CHECK_OK(tutti_event_record(event, fixture.streams[0]));
    begin_on_both(&fixture);
    CHECK_STATUS(tutti_memory_free_async(pooled, fixture.streams[0]), TUTTI_ERR_USAGE);
    CHECK_STATUS(tutti_stream_synchronize(fixture.device, fixture.streams[0]), TUTTI_ERR_USAGE);
    CHECK_STATUS(tutti_stream_destroy(fixture.device, fixture.streams[1]), TUTTI_ERR_USAGE);
    CHECK_STATUS(tutti_stream_wait_event(fixture.device, fixture.streams[0], event),
                 TUTTI_ERR_USAGE);
    CHECK_OK(tutti_event_record(event, fixture.streams[0]));
    CHECK_STATUS(tutti_event_query(event), TUTTI_ERR_USAGE);
    GPU(cuGraphExecDestroy(end_on_both(&fixture)));
    CHECK_OK(tutti_event_destroy(event));
    CHECK_OK(tutti_memory_free(pooled));
    fixture_close(&fixture);
}

const struct test graph_tests[] = {
    {"hazards inside a capture", inside_a_capture, 1, .flags = GPU_ONLY | NO_COMM},
    {"hazards stop at a capture's border", borders_of_captures, 1, .flags = GPU_ONLY | NO_COMM},
    {"refusals spare a capture", refusals_spare_the_capture, 1, .flags = GPU_ONLY | NO_COMM},
    {0},
};
