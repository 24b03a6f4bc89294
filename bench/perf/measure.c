/* The timing loop and the checked call. */
#include "measure.h"

#include <unistd.h>

#include "buffers.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"
#include "experts.h"
#include "loop.h"
#include "matmul.h"
#include "norm.h"
#include "options.h"
#include "split.h"
#include "timeout.h"

/* One rank comes twice this late to a checked barrier, which leaves room for clocks that drift. */
enum { LATE_US = 10000 };

static int64_t time_batch(const struct loop_set *set, int iterations) {
    int64_t start = job_start_together();
    loop_set_run(set, iterations);
    loop_set_wait(set);
    return clock_ns() - start;
}

/* Polls, since either stream may finish first. */
static int64_t time_beside_matmul(const struct loop_set *set, int iterations, int64_t *matmul) {
    int64_t start = job_start_together(), calls = 0;
    loop_set_issue(set, iterations);
    while (!calls || !*matmul) {
        if (!calls && matmul_calls_are_done())
            calls = clock_ns() - start;
        if (!*matmul && matmul_is_done())
            *matmul = clock_ns() - start;
    }
    return calls;
}

static int64_t time_singly(const struct loop_set *set, int iterations) {
    int64_t start = job_start_together();
    for (int i = 0; i < iterations; i++) {
        loop_set_run(set, 1);
        loop_set_wait(set);
        if (options.blocking == TIMED_BARRIER)
            job.barrier();
    }
    return clock_ns() - start;
}

static int64_t time_graph(const struct loop_set *set, int iterations) {
    loop_set_capture(set, iterations);
    job.barrier();
    loop_set_launch_graph(set); /* the first launch also uploads the graph */
    loop_set_wait(set);
    int64_t start = job_start_together();
    for (int launch = 0; launch < options.graph_launches; launch++)
        loop_set_launch_graph(set);
    loop_set_wait(set);
    int64_t elapsed = clock_ns() - start;
    loop_set_destroy_graph(set);
    return elapsed / options.graph_launches;
}

static int64_t time_iterations(const struct loop_set *set, int iterations) {
    if (options.graph_launches)
        return time_graph(set, iterations);
    if (options.blocking == NOT_BLOCKING)
        return time_batch(set, iterations);
    if (options.blocking != UNTIMED_BARRIER)
        return time_singly(set, iterations);
    int64_t elapsed = 0;
    for (int i = 0; i < iterations; i++)
        elapsed += time_batch(set, 1);
    return elapsed;
}

/* NCCL connects in the first call that needs a connection. Under MPS, more calls queued behind that
   one can keep the peers' kernels from starting, for good. So it runs alone, even with -w 0. */
static void warm_up(const struct loop_set *set, const struct backend *backend) {
    int iterations = options.warmup_iterations;
    if (backend->nccl_version || (device.is_gpu && iterations > 1)) {
        loop_set_issue(set, 1);
        loop_set_check(set);
        job.barrier();
        iterations--;
    }
    loop_set_run(set, iterations);
    loop_set_check(set);
}

/* A rank that only sends may run ahead, so a mean would hide how long the others take. */
enum job_op measure_average(void) {
    if (options.average != ALL)
        return options.average;
    return touch_is_on() ? JOB_MAX : JOB_MEAN;
}

struct timing measure_time(const struct backend *backend, struct call call, int iterations) {
    /* On a GPU each timing starts where the last one stopped, so that even short ones pass through
       more memory than its cache holds. */
    static _Thread_local size_t resume_offset;
    struct loop_set set;
    struct loop loop = loop_open(backend, call);
    if (device.is_gpu && loop.stride)
        loop.offset = (resume_offset + loop.stride - 1) / loop.stride * loop.stride;

    timeout_start(backend->name, backend->setting);
    job.barrier();
    loop_set_open(&set, &loop);
    warm_up(&set, backend);
    int64_t matmul = 0;
    int64_t elapsed = options.matmul_side ? time_beside_matmul(&set, iterations, &matmul)
                                          : time_iterations(&set, iterations);
    loop_set_check(&set);
    elapsed = loop_set_close(&set, elapsed);
    resume_offset = loop.offset;
    loop_close(&loop);

    double calls = (double)iterations * call.group_size;
    /* One rank copies for all that share its GPU. */
    enum job_op how = backend->only_copies && device.is_gpu ? JOB_MAX : measure_average();
    struct timing timing = {job_reduce((double)elapsed / NS_PER_SECOND / calls, how), 0};
    if (options.matmul_side)
        timing.matmul = job_reduce((double)matmul / NS_PER_SECOND / calls, how);
    return timing;
}

static void run_once(struct loop loop) {
    struct loop_set set;
    loop_set_open(&set, &loop);
    if (options.graph_launches) {
        loop_set_capture(&set, 1);
        loop_set_launch_graph(&set);
    } else {
        loop_set_issue(&set, 1);
    }
    loop_set_check(&set);
    if (options.graph_launches)
        loop_set_destroy_graph(&set);
    loop_set_close(&set, 0);
}

/* Checks as many of an iteration's calls as have memory of their own. */
static size_t check_data(struct loop loop) {
    /* New inputs for every call, so that stale data never passes. */
    static _Thread_local unsigned round;
    if (loop.stride && options.max_bytes / loop.stride < (size_t)loop.calls)
        loop.calls = (int)(options.max_bytes / loop.stride);
    struct loop cursor = loop;
    for (int i = 1; i <= loop.calls; i++)
        (loop.first.norm      ? norm_prepare
         : loop.first.experts ? experts_prepare
                              : buffers_prepare)(loop_advance(&cursor), round + i);
    job.barrier();
    run_once(loop);
    size_t wrong = 0;
    for (int i = 0; i < loop.calls; i++)
        wrong += (loop.first.norm ? norm_count_wrong
                  : loop.first.experts
                      ? experts_count_wrong
                      : buffers_count_wrong)(loop.backend, loop_advance(&loop), ++round);
    return wrong;
}

/* Whether this rank left the barrier before the late one can have reached it. It starts its clock
   before that rank starts to sleep, so the hosts' clocks need not agree. */
static bool leaves_early(struct loop loop, int late_rank) {
    int64_t start = clock_ns();
    job.barrier();
    if (job.rank == late_rank)
        usleep(2 * LATE_US);
    run_once(loop);
    return clock_ns() - start < LATE_US * 1000;
}

struct check measure_wrong(const struct backend *backend, struct call call) {
    struct loop loop = loop_open(backend, call);
    /* Where one thread issues every rank's barrier, none can come late. */
    bool has_no_late_rank = call.collective == BARRIER && options.ranks_per_thread > 1 &&
                            options.ranks_per_thread == split_smallest_group();
    int checks = loop.first.unchecked || has_no_late_rank ? 0 : options.checks;
    size_t wrong = 0;
    for (int check = 0; check < checks; check++) {
        timeout_start(backend->name, backend->setting);
        if (call.collective == BARRIER)
            wrong += leaves_early(loop, job.size - 1 - check % job.size);
        else
            wrong += check_data(loop);
    }
    loop_close(&loop);
    return (struct check){checks > 0, (size_t)job_reduce((double)wrong, JOB_SUM)};
}
