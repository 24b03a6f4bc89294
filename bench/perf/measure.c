/* The timing loop and the checked call. */
#include "measure.h"

#include <unistd.h>

#include "buffers.h"
#include "clock.h"
#include "loop.h"
#include "options.h"
#include "products.h"
#include "quit.h"
#include "team.h"

/* One rank comes twice this late to a checked barrier, which leaves room for clocks that drift. */
enum { LATE_US = 10000 };

static int64_t time_batch(const struct bank *bank, int iterations) {
    int64_t start = team_start_together();
    bank_issue(bank, iterations);
    bank_wait(bank);
    return clock_ns() - start;
}

/* Polls, since either stream may finish first. */
static int64_t time_beside_products(const struct bank *bank, int iterations, int64_t *products) {
    int64_t start = team_start_together(), calls = 0;
    bank_issue(bank, iterations);
    while (!calls || !*products) {
        if (!calls && products_calls_are_done())
            calls = clock_ns() - start;
        if (!*products && products_are_done())
            *products = clock_ns() - start;
    }
    return calls;
}

static int64_t time_singly(const struct bank *bank, int iterations) {
    int64_t start = team_start_together();
    for (int i = 0; i < iterations; i++) {
        bank_issue(bank, 1);
        bank_wait(bank);
        if (options.blocking == TIMED_BARRIER)
            team.barrier();
    }
    return clock_ns() - start;
}

static int64_t time_graph(const struct bank *bank, int iterations) {
    bank_capture(bank, iterations);
    team.barrier();
    bank_launch_graph(bank); /* the first launch also uploads the graph */
    bank_wait(bank);
    int64_t start = team_start_together();
    for (int launch = 0; launch < options.graph_launches; launch++)
        bank_launch_graph(bank);
    bank_wait(bank);
    int64_t elapsed = clock_ns() - start;
    bank_destroy_graph(bank);
    return elapsed / options.graph_launches;
}

static int64_t time_iterations(const struct bank *bank, int iterations) {
    if (options.graph_launches)
        return time_graph(bank, iterations);
    if (options.blocking == NOT_BLOCKING)
        return time_batch(bank, iterations);
    if (options.blocking != UNTIMED_BARRIER)
        return time_singly(bank, iterations);
    int64_t elapsed = 0;
    for (int i = 0; i < iterations; i++)
        elapsed += time_batch(bank, 1);
    return elapsed;
}

struct timing measure_time(const struct backend *backend, struct call call, int iterations) {
    /* On a GPU each timing starts where the last one stopped, so that even short ones pass through
       more memory than its cache holds. */
    static _Thread_local size_t resume_offset;
    struct bank bank;
    struct loop loop = loop_open(backend, call);
    if (device.is_gpu && loop.stride)
        loop.offset = (resume_offset + loop.stride - 1) / loop.stride * loop.stride;

    set_deadline(options.timeout_seconds, backend->name, backend->setting);
    team.barrier();
    bank_open(&bank, &loop);
    bank_issue(&bank, options.warmup_iterations);
    bank_confirm(&bank);
    int64_t products = 0;
    int64_t elapsed = options.matmul_side ? time_beside_products(&bank, iterations, &products)
                                          : time_iterations(&bank, iterations);
    bank_confirm(&bank);
    elapsed = bank_close(&bank, elapsed);
    resume_offset = loop.offset;
    loop_close(&loop);

    double calls = (double)iterations * options.calls_per_iteration;
    /* One rank copies for all that share its GPU. */
    enum combination how = backend->is_limit && device.is_gpu ? GREATEST : options.average;
    struct timing timing = {team_combine((double)elapsed / NS_PER_SECOND / calls, how), 0};
    if (options.matmul_side)
        timing.products = team_combine((double)products / NS_PER_SECOND / calls, how);
    return timing;
}

static void run_once(struct loop loop) {
    struct bank bank;
    bank_open(&bank, &loop);
    if (options.graph_launches) {
        bank_capture(&bank, 1);
        bank_launch_graph(&bank);
    } else {
        bank_issue(&bank, 1);
    }
    bank_confirm(&bank);
    if (options.graph_launches)
        bank_destroy_graph(&bank);
    bank_close(&bank, 0);
}

/* Checks as many of an iteration's calls as have memory of their own. */
static size_t check_data(struct loop loop) {
    /* New inputs for every call, so that stale data never passes. */
    static _Thread_local unsigned round;
    if (loop.stride && options.max_bytes / loop.stride < (size_t)loop.calls)
        loop.calls = (int)(options.max_bytes / loop.stride);
    struct loop cursor = loop;
    for (int i = 1; i <= loop.calls; i++)
        buffers_prepare(loop_advance(&cursor), round + i);
    team.barrier();
    run_once(loop);
    size_t wrong = 0;
    for (int i = 0; i < loop.calls; i++)
        wrong += buffers_count_wrong(loop.backend, loop_advance(&loop), ++round);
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
    struct loop loop = loop_open(backend, call);
    /* Where one thread issues every rank's barrier, none can come late. */
    bool has_no_late_rank =
        call.collective == BARRIER && team.size > 1 && options.ranks_per_thread == team.size;
    int checks = loop.first.unchecked || has_no_late_rank ? 0 : options.checks;
    size_t wrong = 0;
    for (int check = 0; check < checks; check++) {
        set_deadline(options.timeout_seconds, backend->name, backend->setting);
        if (call.collective == BARRIER)
            wrong += leaves_early(loop, team.size - 1 - check % team.size);
        else
            wrong += check_data(loop);
    }
    loop_close(&loop);
    return (struct check){checks > 0, (size_t)team_combine((double)wrong, TOTAL)};
}
