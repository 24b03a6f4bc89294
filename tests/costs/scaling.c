/* Ten times the buffers, or the queued calls, run about ten times the code. */
#include <semaphore.h>
#include <stdlib.h>

#include "costs/suite.h"

/* The trees add their logarithm. Anything quadratic would come near 100. */
enum { FEW = 1000, MANY = 10 * FEW, MAX_RATIO = 14 };

struct load {
    void (*run)(tutti_comm *comm, tutti_buffer **buffers, size_t count);
    size_t count;
    uint64_t blocks;
};

static void destroy_all(tutti_buffer **buffers, size_t count) {
    for (size_t i = 0; i < count; i++)
        tutti_buffer_destroy(buffers[i]);
}

static void buffers_around_holes(tutti_comm *comm, tutti_buffer **buffers, size_t count) {
    for (size_t i = 0; i < count; i++)
        REQUIRE_OK(tutti_buffer_create(comm, 16, TUTTI_I32, &buffers[i]));
    for (size_t i = (size_t)tutti_comm_rank(comm); i < count; i += 2)
        tutti_buffer_destroy(buffers[i]);
    for (size_t i = (size_t)tutti_comm_rank(comm); i < count; i += 2)
        REQUIRE_OK(tutti_buffer_create(comm, 16, TUTTI_I32, &buffers[i]));
    destroy_all(buffers, count);
}

static void imported_buffers(tutti_comm *comm, tutti_buffer **buffers, size_t count) {
    int32_t *values = calloc(count, sizeof *values);
    REQUIRE(values);
    for (size_t i = 0; i < count; i++)
        REQUIRE_OK(tutti_buffer_import(comm, &(void *){&values[i]}, &(size_t){1}, 1, TUTTI_I32,
                                       &buffers[i]));
    destroy_all(buffers, count);
    free(values);
}

static void hold_stream(void *semaphore) {
    sem_wait(semaphore);
}

/* The streams are held, so that every call is still pending when the last is queued. */
static void queue_on_views(tutti_comm *comm, tutti_buffer **views, size_t count, size_t length,
                           bool has_reader) {
    const int rank = tutti_comm_rank(comm);
    tutti_buffer *whole;
    tutti_stream writer, reader;
    sem_t start;
    REQUIRE(sem_init(&start, 0, 0) == 0);
    REQUIRE_OK(tutti_buffer_create(comm, count + length, TUTTI_U8, &whole));
    tutti_device *device = tutti_buffer_device(whole, rank);
    tutti_memory *memory = tutti_buffer_memory(whole, rank);
    REQUIRE_OK(tutti_stream_create(device, &writer));
    REQUIRE_OK(tutti_stream_create(device, &reader));
    REQUIRE_OK(tutti_stream_call(device, writer, hold_stream, &start));
    for (size_t i = 0; i < count; i++) {
        REQUIRE_OK(tutti_buffer_view(whole, i, length, &views[i]));
        REQUIRE_OK(tutti_buffer_allreduce(comm, views[i], views[i], TUTTI_MAX, &writer));
        if (has_reader) {
            REQUIRE_OK(tutti_memory_acquire(memory, TUTTI_READ, reader));
            REQUIRE_OK(tutti_memory_release(memory, TUTTI_READ, reader));
        }
    }
    sem_post(&start);
    destroy_all(views, count);
    REQUIRE_OK(tutti_stream_destroy(device, writer));
    REQUIRE_OK(tutti_stream_destroy(device, reader));
    tutti_buffer_destroy(whole);
    sem_destroy(&start);
}

static void separate_views(tutti_comm *comm, tutti_buffer **views, size_t count) {
    queue_on_views(comm, views, count, 1, false);
}

static void overlapping_views(tutti_comm *comm, tutti_buffer **views, size_t count) {
    queue_on_views(comm, views, count, count, false);
}

static void views_and_a_reader_of_all(tutti_comm *comm, tutti_buffer **views, size_t count) {
    queue_on_views(comm, views, count, 1, true);
}

static void run_load(tutti_comm *comm, void *data) {
    struct load *load = data;
    tutti_buffer **buffers = calloc(load->count, sizeof(tutti_buffer *));
    const uint64_t before = blocks_run;
    REQUIRE(buffers);
    load->run(comm, buffers, load->count);
    if (tutti_comm_rank(comm) == 0)
        load->blocks = blocks_run - before;
    free(buffers);
}

static void it_grows_in_proportion(void **state) {
    struct load few = *(const struct load *)*state, many = few;
    few.count = FEW;
    many.count = MANY;
    on_two_ranks(run_load, &few);
    on_two_ranks(run_load, &many);
    assert_in_range(many.blocks, few.blocks + 1, MAX_RATIO * few.blocks);
}

#define SCALING_TEST(function)                                                                     \
    {                                                                                              \
#function, it_grows_in_proportion, .initial_state = &(struct load) {                       \
            .run = (function)                                                                      \
        }                                                                                          \
    }

int test_scaling(void) {
    const struct CMUnitTest tests[] = {SCALING_TEST(buffers_around_holes),
                                       SCALING_TEST(imported_buffers), SCALING_TEST(separate_views),
                                       SCALING_TEST(overlapping_views),
                                       SCALING_TEST(views_and_a_reader_of_all)};
    return cmocka_run_group_tests_name("scaling", tests, NULL, NULL);
}
