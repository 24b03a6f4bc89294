/* Walks through the rows, and interleaves the backends within each. */
#include "sweep.h"

#include <math.h>
#include <stdio.h>

#include "buffers.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "experts.h"
#include "json_report.h"
#include "measure.h"
#include "norm.h"
#include "split.h"
#include "timeout.h"

struct timed_call {
    const struct backend *backends;
    struct call call;
};

static struct timing time_backend(void *context, int backend, int iterations) {
    const struct timed_call *timed = context;
    return measure_time(&timed->backends[backend], timed->call, iterations);
}

int sweep_time(const struct backend *backends, int count, const struct call *call,
               struct timing *medians) {
    const struct timing_plan plan = {
        .time = time_backend,
        .context = &(struct timed_call){backends, *call},
        .candidates = count,
        .repeats = options.repeats,
        .iterations = options.iterations,
        .min_seconds = options.min_milliseconds / 1e3,
        .calls_per_iteration = call->group_size * fmax(options.graph_launches, 1),
    };
    return timing_compare(&plan, medians);
}

void sweep_measure(const struct backend *backends, int count, const struct call *call,
                   struct result *tutti, struct result *peer) {
    struct timing medians[1 + MAX_PEERS];
    int iterations = sweep_time(backends, count, call, medians);
    size_t peer_wrong = 0;
    for (int i = 0; i < count; i++) {
        struct result result = {medians[i].calls, medians[i].matmul,
                                measure_wrong(&backends[i], *call), iterations, &backends[i]};
        if (i == 0) {
            *tutti = result;
            continue;
        }
        if (i == 1 || result.seconds < peer->seconds)
            *peer = result;
        peer->check.wrong = peer_wrong += result.check.wrong;
    }
}

static void run_row(const struct backend *backends, int count, struct call call) {
    struct row row = {.call = call};
    row.call.in_place = options.in_place == ONLY_IN_PLACE;
    FOR_EACH_PLACEMENT (placement) {
        call.in_place = placement == IN_PLACE;
        sweep_measure(backends, count, &call, &row.tutti[placement], &row.peer[placement]);
    }
    json_report_row(&row);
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

static const char *peer_lacks(const struct setup *setup, struct call call) {
    call_fit(&call, options.max_bytes);
    if (setup->count == 1)
        return NULL;
    const char *lacking = setup->backends[1].lacks(&call);
    const bool some_group_lacks = job_reduce(lacking != NULL, JOB_MAX) > 0;
    return some_group_lacks && !lacking ? "it for the size of another group" : lacking;
}

void sweep_prime(const struct setup *setup, const struct call *call) {
    for (int i = 0; i < setup->count; i++)
        if (i == 0 || setup->backends[i].areas.send != setup->backends[i - 1].areas.send)
            buffers_prime(setup->backends[i].areas, call);
}

static void run_sizes(const struct setup *setup, struct call call) {
    const char *lacking = peer_lacks(setup, call);
    if (lacking)
        job_print("# No ratios for %s, op %s: %s lacks %s\n", types[call.type].name,
                  op_name(call.op), setup->backends[1].name, lacking);
    if (call.collective == ALL_REDUCE_RMS_NORM)
        call.norm = norm_open(call.type);
    if (call.collective == EXPERTS_ROUND_TRIP)
        call.experts = experts_open(call.type);
    sweep_prime(setup, &call);
    for (int64_t cycle = 0; options.cycles == 0 || cycle < options.cycles; cycle++) {
        size_t bytes = options.min_bytes;
        do {
            call_fit(&call, bytes);
            run_row(setup->backends, lacking ? 1 : setup->count, call);
        } while (next_size(&bytes));
    }
    if (call.norm)
        norm_close(call.norm);
    if (call.experts)
        experts_close(call.experts);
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
    struct range op = range_of(collective->has_op, options.op, OP_CHOICES);
    struct range root = range_of(collective->has_root, options.root, split_smallest_group());
    while (*cursor < type.count * op.count * root.count) {
        int index = (*cursor)++;
        *call = (struct call){
            .collective = options.collective,
            .type = type.first + index / root.count / op.count,
            .op = op.first + index / root.count % op.count,
            .root = root.first + index % root.count,
            .group_size = options.calls_per_iteration,
            .send_offset = options.unalign,
            .recv_offset = options.unalign,
        };
        if (type_has_op(call->type, call->op) &&
            (!has_rows(call->collective) || norm_takes(call->type)))
            return true;
    }
    return false;
}

const char *sweep_peer_obstacle(const struct setup *setup) {
    static _Thread_local char reason[256];
    struct call call, refused = {0};
    for (int cursor = 0; next_case(&cursor, &call); refused = call)
        if (!peer_lacks(setup, call))
            return NULL;
    snprintf(reason, sizeof reason, "cannot compare %s, op %s: %s lacks %s",
             types[refused.type].name, op_name(refused.op), setup->backends[1].name,
             peer_lacks(setup, refused));
    return reason;
}

void sweep_run(const struct setup *setup) {
    struct call call;
    for (int cursor = 0; next_case(&cursor, &call);)
        run_sizes(setup, call);
    timeout_stop();
}
