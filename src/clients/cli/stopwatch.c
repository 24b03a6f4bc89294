/* The timing loop of `tutti tune`. */
#include "stopwatch.h"

#include <time.h>

#include "command.h"

enum { MOST_CALLS = 500, PERIOD = 251 };

static const double TIMING_SECONDS = 2e-3;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double greatest(const struct job *job, double mine) {
    double *all = allocate(job->size, sizeof *all);
    job->gather(&mine, all, sizeof mine);
    for (int rank = 0; job->rank == 0 && rank < job->size; rank++)
        mine = all[rank] > mine ? all[rank] : mine;
    job->broadcast(&mine, sizeof mine);
    free(all);
    return mine;
}

void stopwatch_open(struct stopwatch *watch, const struct job *job, int device, size_t bytes,
                    int repeats) {
    *watch = (struct stopwatch){.job = job, .bytes = bytes, .repeats = repeats};
    require(tutti_device_open(device, &watch->device));
    watch->stream = tutti_device_stream(watch->device);
    require(tutti_memory_allocate(watch->device, bytes, &watch->send));
    require(tutti_memory_allocate(watch->device, bytes, &watch->recv));
    float *values = allocate(bytes, 1);
    require(tutti_memory_upload(watch->recv, 0, values, bytes));
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        values[i] = (float)(i % PERIOD + 1);
    require(tutti_memory_upload(watch->send, 0, values, bytes));
    free(values);
}

void stopwatch_close(struct stopwatch *watch) {
    require(tutti_memory_free(watch->send));
    require(tutti_memory_free(watch->recv));
    tutti_device_close(watch->device);
}

static void run_calls(struct stopwatch *watch, tutti_comm *comm, size_t bytes, int calls) {
    char *send = tutti_memory_pointer(watch->send), *recv = tutti_memory_pointer(watch->recv);
    for (int call = 0; call < calls; call++) {
        if (watch->offset + bytes > watch->bytes)
            watch->offset = 0;
        require(tutti_allreduce(comm, send + watch->offset, recv + watch->offset,
                                bytes / sizeof(float), TUTTI_F32, TUTTI_SUM, watch->stream));
        watch->offset += bytes;
    }
    require(tutti_stream_synchronize(watch->device, watch->stream));
    require(tutti_comm_status(comm));
}

static void check_call(struct stopwatch *watch, tutti_comm *comm, size_t bytes) {
    float *values = allocate(bytes, 1);
    require(tutti_memory_upload(watch->recv, 0, values, bytes));
    watch->offset = 0;
    run_calls(watch, comm, bytes, 1);
    require(tutti_memory_download(values, watch->recv, 0, bytes));
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        if (values[i] != (float)((i % PERIOD + 1) * watch->job->size)) {
            fprintf(stderr, "tutti: rank %d: an allreduce of %zu bytes is wrong at element %zu\n",
                    watch->job->rank, bytes, i);
            exit(EXIT_FAILURE);
        }
    free(values);
}

static double time_calls(struct stopwatch *watch, tutti_comm *comm, size_t bytes, int calls) {
    run_calls(watch, comm, sizeof(float), 1); /* the ranks leave it together */
    const double start = now();
    run_calls(watch, comm, bytes, calls);
    return greatest(watch->job, now() - start) / calls;
}

static int compare_times(const void *a, const void *b) {
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

void stopwatch_race(struct stopwatch *watch, tutti_comm *const *comms, int count, size_t bytes,
                    double *seconds) {
    const int repeats = watch->repeats;
    double *times = allocate((size_t)count * repeats, sizeof *times);
    for (int i = 0; i < count; i++)
        check_call(watch, comms[i], bytes);
    const double wanted = TIMING_SECONDS / time_calls(watch, comms[0], bytes, 2);
    const int calls = wanted < MOST_CALLS ? (int)wanted + 1 : MOST_CALLS;
    /* Taking turns spreads any drift in the machine's speed over them all. */
    for (int repeat = 0; repeat < repeats; repeat++)
        for (int turn = 0; turn < count; turn++) {
            const int i = (repeat + turn) % count;
            times[i * repeats + repeat] = time_calls(watch, comms[i], bytes, calls);
        }
    for (int i = 0; i < count; i++) {
        qsort(&times[i * repeats], repeats, sizeof *times, compare_times);
        seconds[i] = times[i * repeats + repeats / 2];
    }
    free(times);
}
