/* The allreduces that `tutti tune` checks and times. */
#include "allreduce_timer.h"

#include "clients/common/timing.h"
#include "command.h"

enum { PERIOD = 251 };

static const double TIMING_SECONDS = 2e-3;

void allreduce_timer_open(struct allreduce_timer *timer, int device, size_t bytes, int repeats) {
    *timer = (struct allreduce_timer){.bytes = bytes, .repeats = repeats};
    require(tutti_device_open(device, &timer->device));
    timer->stream = tutti_device_stream(timer->device);
    require(tutti_memory_allocate(timer->device, bytes, &timer->send));
    require(tutti_memory_allocate(timer->device, bytes, &timer->recv));
    float *values = allocate(bytes, 1);
    require(tutti_memory_upload(timer->recv, 0, values, bytes));
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        values[i] = (float)(i % PERIOD + 1);
    require(tutti_memory_upload(timer->send, 0, values, bytes));
    free(values);
}

void allreduce_timer_close(struct allreduce_timer *timer) {
    require(tutti_memory_free(timer->send));
    require(tutti_memory_free(timer->recv));
    tutti_device_close(timer->device);
}

static void run_calls(struct allreduce_timer *timer, tutti_comm *comm, size_t bytes, int calls) {
    char *send = tutti_memory_pointer(timer->send), *recv = tutti_memory_pointer(timer->recv);
    for (int call = 0; call < calls; call++) {
        if (timer->offset + bytes > timer->bytes)
            timer->offset = 0;
        require(tutti_allreduce(comm, send + timer->offset, recv + timer->offset,
                                bytes / sizeof(float), TUTTI_F32, TUTTI_SUM, timer->stream));
        timer->offset += bytes;
    }
    require(tutti_stream_synchronize(timer->device, timer->stream));
    require(tutti_comm_status(comm));
}

static void check_call(struct allreduce_timer *timer, tutti_comm *comm, size_t bytes) {
    float *values = allocate(bytes, 1);
    require(tutti_memory_upload(timer->recv, 0, values, bytes));
    timer->offset = 0;
    run_calls(timer, comm, bytes, 1);
    require(tutti_memory_download(values, timer->recv, 0, bytes));
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        if (values[i] != (float)((i % PERIOD + 1) * job.size))
            fail("an allreduce of %zu bytes is wrong at element %zu", bytes, i);
    free(values);
}

struct timed_calls {
    struct allreduce_timer *timer;
    tutti_comm *const *comms;
    size_t bytes;
};

static struct timing time_calls(void *context, int candidate, int calls) {
    const struct timed_calls *timed = context;
    tutti_comm *comm = timed->comms[candidate];
    run_calls(timed->timer, comm, sizeof(float), 1); /* a warm-up */
    const int64_t start = job_start_together();
    run_calls(timed->timer, comm, timed->bytes, calls);
    const double seconds = (double)(clock_ns() - start) / NS_PER_SECOND;
    return (struct timing){.calls = job_reduce(seconds / calls, JOB_MAX)};
}

void allreduce_timer_compare(struct allreduce_timer *timer, tutti_comm *const *comms, int count,
                             size_t bytes, double *seconds) {
    const struct timing_plan plan = {
        .time = time_calls,
        .context = &(struct timed_calls){timer, comms, bytes},
        .candidates = count,
        .repeats = timer->repeats,
        .iterations = 1,
        .min_seconds = TIMING_SECONDS,
        .calls_per_iteration = 1,
    };
    struct timing medians[MAX_CANDIDATES];
    for (int i = 0; i < count; i++)
        check_call(timer, comms[i], bytes);
    timing_compare(&plan, medians);
    for (int i = 0; i < count; i++)
        seconds[i] = medians[i].calls;
}
