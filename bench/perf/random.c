/* Draws each case from a seed of its own, so that it can be run again alone. */
#include "random.h"

#include <math.h>

#include "buffers.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"
#include "json_report.h"
#include "pattern.h"
#include "sweep.h"
#include "timeout.h"

enum { MAX_DRAWS = 10000, ROUND_COUNT = 128, MAX_DRAWN_SEED = 1000000000 };

static int below(uint64_t *state, int limit) {
    *state = pattern_mix(*state, 0);
    return (int)(*state % (uint64_t)limit);
}

static int choose(uint64_t *state, int given, int choices) {
    return given == ALL ? below(state, choices) : given;
}

/* Every doubling of the size is as likely as any other. */
static void draw_count(uint64_t *state, struct call *call) {
    enum { STEPS = 1 << 24 };
    size_t places = options.max_bytes / call->group_size / PLACE_BYTES;
    double most = (double)places * PLACE_BYTES;
    double least = fmin(fmax((double)options.min_bytes, 1), most);
    call_fit(call, (size_t)(least * pow(most / least, (double)below(state, STEPS) / STEPS)));
    if (below(state, 2) && call->count > ROUND_COUNT)
        call->count -= call->count % ROUND_COUNT;
}

static struct call draw_call(uint64_t *state) {
    struct call call = {.collective = below(state, ALL_REDUCE_RMS_NORM)};
    const struct collective *collective = &collectives[call.collective];
    call.type = choose(state, options.type, TYPE_COUNT);
    call.op = collective->has_op ? choose(state, options.op, OP_CHOICES) : NO_OP;
    call.root = collective->has_root ? choose(state, options.root, job.size) : -1;
    call.group_size = options.calls_per_iteration;
    if (call.group_size == ALL)
        call.group_size = below(state, 3) ? 1 : 2 + below(state, RANDOM_MAX_GROUP - 1);
    draw_count(state, &call);
    call.in_place = below(state, 3) == 0 && options.in_place && !collective->lacks_in_place;
    bool is_aligned = below(state, 2);
    call.recv_offset = choose(state, options.unalign, is_aligned ? 1 : RANDOM_MAX_OFFSET + 1);
    call.send_offset = choose(state, options.unalign, is_aligned ? 1 : RANDOM_MAX_OFFSET + 1);
    if (call.in_place)
        call.send_offset = call.recv_offset;
    return call;
}

static bool peer_has(const struct backend *peer, struct call call) {
    buffers_place(peer->areas, &call);
    if (peer->adapt)
        peer->adapt(&call);
    return !call.unchecked && !peer->lacks(&call);
}

/* Draws until the call is valid, and the peer has it too. */
static bool draw_case(const struct setup *setup, int64_t seed, struct call *call) {
    uint64_t state = pattern_mix(pattern_mix(0, seed), job.size);
    for (int draw = 0; draw < MAX_DRAWS; draw++) {
        *call = draw_call(&state);
        if (call->collective != BARRIER && call->count > 0 && type_has_op(call->type, call->op) &&
            (setup->count == 1 || peer_has(&setup->backends[1], *call)))
            return true;
    }
    return false;
}

const char *random_obstacle(const struct setup *setup) {
    return draw_case(setup, 0, &(struct call){0}) ? NULL : "no case fits these flags and the peer";
}

static void print_header(const struct setup *setup, int64_t seed) {
    report_title("random");
    job_print("# %d cases from seed %lld, of %zu to %zu bytes\n", options.cases, (long long)seed,
              options.min_bytes, options.max_bytes);
    report_peers(setup);
    job_print("# %8s  %-15s  %8s  %7s  %4s  %10s  %10s  %7s  %5s  %5s  %7s  %6s  %6s  %6s", "seed",
              "collective", "type", "redop", "root", "size", "count", "offsets", "place", "group",
              "time", "algbw", "busbw", "#wrong");
    if (setup->count > 1)
        job_print("  %9s  %6s", setup->backends[1].name, "ratio");
    job_print("\n");
}

static void print_case(int64_t seed, const struct call *call, const struct result *tutti) {
    job_print("%10lld  %-15s  %8s  %7s  %4d  %10zu  %10zu  %3d %3d  %5s  %5d", (long long)seed,
              collectives[call->collective].name, types[call->type].name, op_name(call->op),
              call->root, call_bytes(call), call->count, call->send_offset, call->recv_offset,
              call->in_place ? "in" : "out", call->group_size);
    report_result(call, tutti);
}

struct ratios {
    double log_total, lowest;
    int64_t lowest_seed;
    size_t peer_wrong;
};

static void run_case(const struct setup *setup, int64_t seed, struct ratios *ratios) {
    struct row row = {0};
    if (!draw_case(setup, seed, &row.call))
        fail("seed %lld gives no case that fits these flags and the peer", (long long)seed);
    struct result *tutti = &row.tutti[row.call.in_place], *peer = &row.peer[row.call.in_place];
    sweep_prime(setup, &row.call);
    sweep_measure(setup->backends, setup->count, &row.call, tutti, peer);
    json_report_row(&row);
    print_case(seed, &row.call, tutti);
    if (peer->backend) {
        double ratio = peer->seconds / tutti->seconds;
        job_print("  %9.2f  %6.2f  %s", peer->seconds * 1e6, ratio, peer->backend->setting);
        ratios->log_total += log(ratio);
        ratios->peer_wrong += peer->check.wrong;
        if (ratio < ratios->lowest) {
            ratios->lowest = ratio;
            ratios->lowest_seed = seed;
        }
    }
    job_print("\n");
}

bool random_run(const struct setup *setup) {
    int64_t seed =
        options.seed == ALL ? (int64_t)(pattern_mix(0, clock_ns()) % MAX_DRAWN_SEED) : options.seed;
    job_broadcast(&seed, sizeof seed);
    print_header(setup, seed);
    struct ratios ratios = {.lowest = INFINITY};
    for (int index = 0; index < options.cases; index++)
        run_case(setup, seed + index, &ratios);
    timeout_stop();
    if (setup->count == 1)
        return true;
    job_print("# Ratio : geometric mean %.3f, lowest %.3f at seed %lld\n",
              exp(ratios.log_total / options.cases), ratios.lowest, (long long)ratios.lowest_seed);
    return ratios_report_wrong(&setup->backends[1], ratios.peer_wrong);
}
