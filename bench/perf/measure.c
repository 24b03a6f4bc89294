/* The timing loop and the checked call. */
#include "measure.h"

#include "buffers.h"
#include "clock.h"
#include "options.h"
#include "quit.h"
#include "team.h"

/* Each call uses the memory that follows the last one's, as far as --maxbytes reaches. */
struct loop {
    const struct backend *backend;
    struct call first; /* at the start of the buffers */
    size_t stride;
    size_t offset;
};

static void issue_calls(struct loop *loop, int64_t calls) {
    backend_call *issue = loop->backend->issue[loop->first.collective];
    void *comm = loop->backend->comm;
    struct call call = loop->first;
    size_t last_offset = options.max_bytes - loop->stride;
    for (int64_t i = 0; i < calls; i++) {
        if (loop->offset > last_offset)
            loop->offset = 0;
        call.send = loop->first.send + loop->offset;
        call.recv = loop->first.recv + loop->offset;
        issue(comm, &call);
        loop->offset += loop->stride;
    }
}

/* Ranks leave a barrier far apart if some fell asleep in it, and close together the next time. */
static int64_t start_together(void) {
    team.barrier();
    team.barrier();
    return clock_ns();
}

static int64_t time_batch(struct loop *loop, int64_t calls) {
    int64_t start = start_together();
    issue_calls(loop, calls);
    device.wait();
    return clock_ns() - start;
}

static int64_t time_singly(struct loop *loop, int64_t calls) {
    int64_t start = start_together();
    for (int64_t i = 0; i < calls; i++) {
        issue_calls(loop, 1);
        device.wait();
        if (options.blocking == BARRIER_AFTER_CALL)
            team.barrier();
    }
    return clock_ns() - start;
}

static void capture_calls(struct loop *loop, int64_t calls) {
    device.begin_graph();
    issue_calls(loop, calls);
    device.end_graph();
}

static int64_t time_graph(struct loop *loop, int64_t calls) {
    capture_calls(loop, calls);
    team.barrier();
    device.launch_graph(); /* the first launch also uploads the graph */
    device.wait();
    int64_t start = start_together();
    for (int launch = 0; launch < options.graph_launches; launch++)
        device.launch_graph();
    device.wait();
    int64_t elapsed = clock_ns() - start;
    device.destroy_graph();
    return elapsed / options.graph_launches;
}

static int64_t time_iterations(struct loop *loop, int iterations) {
    int64_t calls = (int64_t)iterations * options.calls_per_iteration;
    if (options.graph_launches)
        return time_graph(loop, calls);
    if (options.blocking == NOT_BLOCKING)
        return time_batch(loop, calls);
    if (options.blocking != BARRIER_AFTER_ITERATION)
        return time_singly(loop, calls);
    int64_t elapsed = 0;
    for (int i = 0; i < iterations; i++)
        elapsed += time_batch(loop, options.calls_per_iteration);
    return elapsed;
}

double measure_time(const struct backend *backend, struct call call, int iterations) {
    /* On a GPU each timing starts where the last one stopped, so that even short ones pass through
       more memory than its cache holds. */
    static size_t resume_offset;
    buffers_place(&call);
    struct loop loop = {backend, call, .stride = call_bytes(&call)};
    if (device.is_gpu && loop.stride)
        loop.offset = (resume_offset + loop.stride - 1) / loop.stride * loop.stride;

    set_deadline(options.timeout_seconds);
    team.barrier();
    issue_calls(&loop, options.warmup_calls);
    backend_wait(backend);
    int64_t elapsed = time_iterations(&loop, iterations);
    backend_wait(backend);
    resume_offset = loop.offset;

    double calls = (double)iterations * options.calls_per_iteration;
    return team_combine((double)elapsed / NS_PER_SECOND / calls, options.average);
}

static void run_once(const struct backend *backend, const struct call *call) {
    struct loop loop = {.backend = backend, .first = *call};
    team.barrier();
    if (options.graph_launches) {
        capture_calls(&loop, 1);
        device.launch_graph();
    } else {
        issue_calls(&loop, 1);
    }
    backend_wait(backend);
    if (options.graph_launches)
        device.destroy_graph();
}

size_t measure_wrong(const struct backend *backend, struct call call) {
    static unsigned round; /* new inputs every time, so that stale data never passes */
    size_t wrong = 0;
    buffers_place(&call);
    for (int check = 0; check < options.checks; check++) {
        set_deadline(options.timeout_seconds);
        buffers_prepare(&call, ++round);
        run_once(backend, &call);
        wrong += buffers_count_wrong(backend, &call, round);
    }
    return (size_t)team_combine((double)wrong, TOTAL);
}
