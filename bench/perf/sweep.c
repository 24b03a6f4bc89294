/* Walks through the rows, and interleaves the backends within each. */
#include "sweep.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "buffers.h"
#include "measure.h"
#include "quit.h"
#include "record.h"
#include "team.h"

static int compare_times(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median(double *times, int count) {
    qsort(times, count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

/* Every backend runs the same number, so that each passes through the same amount of memory. */
static int choose_iterations(const struct backend *tutti, const struct call *call) {
    if (options.min_milliseconds == 0)
        return options.iterations;
    double calls = (double)options.calls_per_iteration * fmax(options.graph_launches, 1);
    int iterations = options.iterations;
    /* A short trial overstates the time of a call, so it takes a few to get there. */
    for (;;) {
        double iteration_ms = measure_time(tutti, *call, iterations).calls * calls * 1e3;
        double wanted = fmin(options.min_milliseconds / iteration_ms, INT_MAX);
        if (wanted < 2.0 * iterations)
            return (int)fmax(wanted, iterations);
        iterations = (int)wanted;
    }
}

/* Taking turns spreads any drift in the machine's speed over all the backends. Each repeat starts
   with the next one, since a backend inherits the caches and clocks that the last one left. */
int sweep_time(const struct backend *backends, int count, const struct call *call,
               struct timing *medians) {
    int iterations = choose_iterations(&backends[0], call), repeats = options.repeats;
    double *calls = allocate((size_t)count * repeats, sizeof *calls);
    double *products = allocate((size_t)count * repeats, sizeof *products);
    for (int repeat = 0; repeat < repeats; repeat++)
        for (int turn = 0; turn < count; turn++) {
            int i = (repeat + turn) % count;
            struct timing timing = measure_time(&backends[i], *call, iterations);
            calls[i * repeats + repeat] = timing.calls;
            products[i * repeats + repeat] = timing.products;
        }
    for (int i = 0; i < count; i++)
        medians[i] = (struct timing){median(&calls[i * repeats], repeats),
                                     median(&products[i * repeats], repeats)};
    free(calls);
    free(products);
    return iterations;
}

static void measure_in_turn(const struct backend *backends, int count, const struct call *call,
                            struct result *results) {
    struct timing medians[1 + MAX_PEERS];
    int iterations = sweep_time(backends, count, call, medians);
    for (int i = 0; i < count; i++)
        results[i] = (struct result){medians[i].calls, medians[i].products,
                                     measure_wrong(&backends[i], *call), iterations, &backends[i]};
}

static void run_row(const struct backend *backends, int count, struct call call) {
    struct row row = {.call = call};
    for (int placement = 0; placement < report_placements(); placement++) {
        struct result results[1 + MAX_PEERS] = {0}, *peer = &row.peer[placement];
        call.in_place = placement == IN_PLACE;
        measure_in_turn(backends, count, &call, results);
        row.tutti[placement] = results[0];
        for (int i = 1; i < count; i++) {
            peer->check.done = results[i].check.done;
            peer->check.wrong += results[i].check.wrong;
            if (!peer->backend || results[i].seconds < peer->seconds) {
                peer->seconds = results[i].seconds;
                peer->product_seconds = results[i].product_seconds;
                peer->backend = results[i].backend;
            }
        }
    }
    if (options.output_file)
        row.bytes_in_use = (size_t)team_combine((double)device.bytes_in_use(), GREATEST);
    record_row(&row);
    report_row(&row);
    if (count > 1)
        ratios_add(&row);
}

/* Returns false after the last size. */
static bool next_size(size_t *bytes) {
    for (int i = 0; i < options.size_count; i++)
        if (options.sizes[i] > *bytes) {
            *bytes = options.sizes[i];
            return true;
        }
    if (options.size_count)
        return false;
    if (options.step_factor == 1)
        *bytes += options.step_bytes;
    else if (*bytes == 0)
        *bytes = 1;
    else if (__builtin_mul_overflow(*bytes, options.step_factor, bytes))
        return false;
    return *bytes <= options.max_bytes;
}

static const char *peer_lacks(const struct lineup *lineup, struct call call) {
    call_fit(&call, options.max_bytes);
    return lineup->count > 1 ? lineup->backends[1].lacks(&call) : NULL;
}

static void run_sizes(const struct lineup *lineup, struct call call) {
    const char *lacking = peer_lacks(lineup, call);
    if (lacking)
        report_print("# No ratios for %s, op %s: %s lacks %s\n", types[call.type].name,
                     op_name(call.op), lineup->backends[1].name, lacking);
    for (int i = 0; i < lineup->count; i++)
        if (i == 0 || lineup->backends[i].areas.send != lineup->backends[i - 1].areas.send)
            buffers_prime(lineup->backends[i].areas, &call);
    for (int64_t cycle = 0; options.cycles == 0 || cycle < options.cycles; cycle++) {
        size_t bytes = options.min_bytes;
        do {
            call_fit(&call, bytes);
            run_row(lineup->backends, lacking ? 1 : lineup->count, call);
        } while (next_size(&bytes));
    }
}

struct range {
    int first, count;
};

/* -1 is both NO_OP and the root that the table shows for a collective without one. */
static struct range range_of(bool applies, int choice, int choices) {
    if (!applies)
        return (struct range){-1, 1};
    return choice == ALL ? (struct range){0, choices} : (struct range){choice, 1};
}

/* Gives the valid combinations of type, operation and root, one by one; `*cursor` starts at 0. */
static bool next_case(int *cursor, struct call *call) {
    const struct collective *collective = &collectives[options.collective];
    struct range type = range_of(true, options.type, TYPE_COUNT);
    struct range op = range_of(collective->has_op, options.op, OP_COUNT);
    struct range root = range_of(collective->has_root, options.root, team.size);
    while (*cursor < type.count * op.count * root.count) {
        int index = (*cursor)++;
        *call = (struct call){
            .collective = options.collective,
            .type = type.first + index / root.count / op.count,
            .op = op.first + index / root.count % op.count,
            .root = root.first + index % root.count,
        };
        if (type_has_op(call->type, call->op))
            return true;
    }
    return false;
}

const char *sweep_peer_obstacle(const struct lineup *lineup) {
    static _Thread_local char reason[256];
    struct call call, refused = {0};
    for (int cursor = 0; next_case(&cursor, &call); refused = call)
        if (!peer_lacks(lineup, call))
            return NULL;
    snprintf(reason, sizeof reason, "cannot compare %s, op %s: %s lacks %s",
             types[refused.type].name, op_name(refused.op), lineup->backends[1].name,
             peer_lacks(lineup, refused));
    return reason;
}

void sweep_run(const struct lineup *lineup) {
    struct call call;
    for (int cursor = 0; next_case(&cursor, &call);)
        run_sizes(lineup, call);
    lift_deadline();
}
