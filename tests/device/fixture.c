/* Devices with streams, filled memory, and gates. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "device/suite.h"
#include "support/clock.h"

struct fixture fixture_open(int ordinal) {
    struct fixture fixture;
    CHECK_OK(tutti_device_open(ordinal, &fixture.device));
    for (int i = 0; i < FIXTURE_STREAMS; i++)
        CHECK_OK(tutti_stream_create(fixture.device, &fixture.streams[i]));
    return fixture;
}

void fixture_close(const struct fixture *fixture) {
    for (int i = 0; i < FIXTURE_STREAMS; i++)
        CHECK_OK(tutti_stream_destroy(fixture->device, fixture->streams[i]));
    tutti_device_close(fixture->device);
}

static tutti_memory *fill(tutti_memory *memory, int value) {
    const size_t bytes = tutti_memory_size(memory);
    char *values = malloc(bytes);
    CHECK(values);
    CHECK_OK(tutti_memory_upload(memory, 0, memset(values, value, bytes), bytes));
    free(values);
    return memory;
}

tutti_memory *filled_memory(const struct fixture *fixture, size_t bytes, int value) {
    tutti_memory *memory;
    CHECK_OK(tutti_memory_allocate(fixture->device, bytes, &memory));
    return fill(memory, value);
}

tutti_memory *filled_pinned(const struct fixture *fixture, size_t bytes, int value) {
    tutti_memory *memory;
    CHECK_OK(tutti_memory_allocate_pinned(fixture->device, bytes, &memory));
    return fill(memory, value);
}

void check_bytes(const char *file, int line, tutti_memory *memory, size_t offset, size_t bytes,
                 int value) {
    unsigned char *values = malloc(bytes);
    CHECK(values);
    check_status(file, line, "the download", tutti_memory_download(values, memory, offset, bytes),
                 TUTTI_OK);
    for (size_t i = 0; i < bytes; i++)
        if (values[i] != value)
            check_fail(file, line, "byte %zu is %d, not %d", offset + i, values[i], value);
    free(values);
}

static void wait_at_gate(void *argument) {
    struct gate *gate = argument;
    const struct timespec until = {.tv_sec = time(NULL) + options.timeout_s + 1};
    int result;
    while ((result = sem_timedwait(&gate->opened, &until)) != 0 && errno == EINTR)
        continue;
    gate->gave_way = result != 0;
    sem_post(&gate->passed);
}

void gate_close(struct gate *gate, tutti_device *device, tutti_stream stream) {
    sem_init(&gate->opened, 0, 0);
    sem_init(&gate->passed, 0, 0);
    CHECK_OK(tutti_stream_call(device, stream, wait_at_gate, gate));
}

void gate_open(const char *file, int line, struct gate *gate) {
    sem_post(&gate->opened);
    while (sem_wait(&gate->passed) != 0)
        continue;
    if (gate->gave_way)
        check_fail(file, line, "something waited for a stream that it does not depend on");
}

enum { PAUSE_MS = 5 };

static void *open_after_pause(void *gate) {
    clock_sleep_ms(2 * PAUSE_MS);
    sem_post(&((struct gate *)gate)->opened);
    return NULL;
}

void gate_open_soon(struct gate *gate) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, open_after_pause, gate) == 0);
    pthread_detach(thread);
}

bool is_held_up(tutti_device *device, tutti_stream stream) {
    clock_sleep_ms(PAUSE_MS);
    const tutti_status status = tutti_stream_query(device, stream);
    CHECK(status == TUTTI_OK || status == TUTTI_IN_PROGRESS);
    return status == TUTTI_IN_PROGRESS;
}
