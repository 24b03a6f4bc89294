/* The timing loop and the checked call. */
#include "measure.h"

#include <unistd.h>

#include "buffers.h"
#include "clock.h"
#include "options.h"
#include "pattern.h"
#include "quit.h"
#include "team.h"

/* One rank comes twice this late to a checked barrier, which leaves room for clocks that drift. */
enum { LATE_US = 10000 };

/* Each call uses the memory that follows the last one's, as far as --maxbytes reaches. */
struct loop {
    const struct backend *backend;
    struct call first; /* at the start of the buffers */
    int calls;         /* in an iteration */
    size_t stride;
    size_t offset;
};

static struct loop open_loop(const struct backend *backend, struct call call) {
    buffers_place(&call);
    if (backend->adapt)
        backend->adapt(&call);
    if (call.op == MULSUM) {
        uint64_t scalar = pattern_scalar(call.type);
        call.scaled_sum = backend->create_scaled_sum(backend->comm, &scalar, call.type);
    }
    return (struct loop){backend, call, options.calls_per_iteration, .stride = call_bytes(&call)};
}

static void close_loop(const struct loop *loop) {
    if (loop->first.op == MULSUM)
        loop->backend->destroy_scaled_sum(loop->backend->comm, loop->first.scaled_sum);
}

/* Points `call` at the next call's memory. */
static void advance(struct loop *loop, struct call *call) {
    if (loop->offset + loop->stride > options.max_bytes)
        loop->offset = 0;
    call->send = loop->first.send + loop->offset;
    call->recv = loop->first.recv + loop->offset;
    loop->offset += loop->stride;
}

static void issue_iterations(struct loop *loop, int iterations) {
    const struct backend *backend = loop->backend;
    bool grouped = options.calls_per_iteration > 1 && backend->begin_group;
    struct call call = loop->first;
    for (int iteration = 0; iteration < iterations; iteration++) {
        if (grouped)
            backend->begin_group();
        for (int i = 0; i < loop->calls; i++) {
            advance(loop, &call);
            backend->issue(backend->comm, &call);
        }
        if (grouped)
            backend->end_group();
    }
}

static int64_t time_batch(struct loop *loop, int iterations) {
    int64_t start = team_start_together();
    issue_iterations(loop, iterations);
    device.wait();
    return clock_ns() - start;
}

static int64_t time_singly(struct loop *loop, int iterations) {
    int64_t start = team_start_together();
    for (int i = 0; i < iterations; i++) {
        issue_iterations(loop, 1);
        device.wait();
        if (options.blocking == TIMED_BARRIER)
            team.barrier();
    }
    return clock_ns() - start;
}

static void capture(struct loop *loop, int iterations) {
    device.begin_graph();
    issue_iterations(loop, iterations);
    device.end_graph();
}

static int64_t time_graph(struct loop *loop, int iterations) {
    capture(loop, iterations);
    team.barrier();
    device.launch_graph(); /* the first launch also uploads the graph */
    device.wait();
    int64_t start = team_start_together();
    for (int launch = 0; launch < options.graph_launches; launch++)
        device.launch_graph();
    device.wait();
    int64_t elapsed = clock_ns() - start;
    device.destroy_graph();
    return elapsed / options.graph_launches;
}

static int64_t time_iterations(struct loop *loop, int iterations) {
    if (options.graph_launches)
        return time_graph(loop, iterations);
    if (options.blocking == NOT_BLOCKING)
        return time_batch(loop, iterations);
    if (options.blocking != UNTIMED_BARRIER)
        return time_singly(loop, iterations);
    int64_t elapsed = 0;
    for (int i = 0; i < iterations; i++)
        elapsed += time_batch(loop, 1);
    return elapsed;
}

double measure_time(const struct backend *backend, struct call call, int iterations) {
    /* On a GPU each timing starts where the last one stopped, so that even short ones pass through
       more memory than its cache holds. */
    static size_t resume_offset;
    struct loop loop = open_loop(backend, call);
    if (device.is_gpu && loop.stride)
        loop.offset = (resume_offset + loop.stride - 1) / loop.stride * loop.stride;

    set_deadline(options.timeout_seconds);
    team.barrier();
    issue_iterations(&loop, options.warmup_iterations);
    backend_wait(backend);
    int64_t elapsed = time_iterations(&loop, iterations);
    backend_wait(backend);
    resume_offset = loop.offset;
    close_loop(&loop);

    double calls = (double)iterations * options.calls_per_iteration;
    return team_combine((double)elapsed / NS_PER_SECOND / calls, options.average);
}

static void run_once(struct loop loop) {
    if (options.graph_launches) {
        capture(&loop, 1);
        device.launch_graph();
    } else {
        issue_iterations(&loop, 1);
    }
    backend_wait(loop.backend);
    if (options.graph_launches)
        device.destroy_graph();
}

/* Checks as many of an iteration's calls as have memory of their own. */
static size_t check_data(struct loop loop) {
    static unsigned round; /* new inputs for every call, so that stale data never passes */
    if (loop.stride && options.max_bytes / loop.stride < (size_t)loop.calls)
        loop.calls = (int)(options.max_bytes / loop.stride);
    struct call call = loop.first;
    struct loop cursor = loop;
    for (int i = 1; i <= loop.calls; i++) {
        advance(&cursor, &call);
        buffers_prepare(&call, round + i);
    }
    team.barrier();
    run_once(loop);
    size_t wrong = 0;
    for (int i = 0; i < loop.calls; i++) {
        advance(&loop, &call);
        wrong += buffers_count_wrong(loop.backend, &call, ++round);
    }
    return wrong;
}

/* Whether this rank left the barrier before the late one can have reached it. It starts its clock
   before that rank starts to sleep, so the hosts' clocks need not agree. */
static bool leaves_early(struct loop loop, int late_rank) {
    int64_t start = clock_ns();
    team.barrier();
    if (team.rank == late_rank)
        usleep(2 * LATE_US);
    run_once(loop);
    return clock_ns() - start < LATE_US * 1000;
}

struct check measure_wrong(const struct backend *backend, struct call call) {
    struct loop loop = open_loop(backend, call);
    int checks = loop.first.unchecked ? 0 : options.checks;
    size_t wrong = 0;
    for (int check = 0; check < checks; check++) {
        set_deadline(options.timeout_seconds);
        if (call.collective == BARRIER)
            wrong += leaves_early(loop, team.size - 1 - check % team.size);
        else
            wrong += check_data(loop);
    }
    close_loop(&loop);
    return (struct check){checks > 0, (size_t)team_combine((double)wrong, TOTAL)};
}
