/* The 13 columns and the two footer lines of nccl-tests. Every other line starts with '#'. */
#include "report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "options.h"
#include "split.h"
#include "touch.h"

static _Thread_local struct {
    size_t results;
    size_t wrong;
    double busbw;
} totals;

static bool starts_with_word(const char *line, const char *word) {
    size_t length = strlen(word);
    return strncmp(line, word, length) == 0 && line[length] == ' ';
}

static void print_description(const tutti_comm *comm, const char *call_name) {
    size_t capacity = tutti_comm_describe(comm, NULL, 0) + 1;
    char *text = allocate(capacity, 1), *rest;
    tutti_comm_describe(comm, text, capacity);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (starts_with_word(line, "rank") || starts_with_word(line, call_name))
            job_print("# %s\n", line);
    free(text);
}

static void print_settings(void) {
    bool by_factor = options.step_factor > 1;
    job_print("# minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %d iters: %d "
              "agg iters: %d validation: %d graph: %d unalign: %d\n",
              options.min_bytes, options.max_bytes,
              by_factor ? (size_t)options.step_factor : options.step_bytes,
              by_factor ? "factor" : "bytes", options.warmup_iterations, options.iterations,
              options.calls_per_iteration, options.checks, options.graph_launches, options.unalign);
    job_print("# blocking: %d average: %d repeat: %d min time: %g ms\n", options.blocking,
              measure_average(), options.repeats, options.min_milliseconds);
}

/* What differs from a process for each rank, on plain memory. */
static void print_arrangement(const struct backend *tutti) {
    if (options.threads * options.ranks_per_thread > 1)
        job_print("# Threads per process : %d, ranks per thread : %d\n", options.threads,
                  options.ranks_per_thread);
    if (options.sharing != PLAIN)
        job_print("# Buffers : %s%s\n", options.sharing == OWNED ? "owned" : "registered",
                  tutti->is_staged ? ", but peers cannot map them, so Tutti stages them" : "");
    if (options.buffer_calls)
        job_print("# Calls : tutti_buffer_allreduce, on views\n");
    if (options.blocks)
        job_print("# Blocks : at most %d\n", options.blocks);
    if (options.matmul_side)
        job_print("# Beside each iteration, a product of BF16 matrices of side %d\n",
                  options.matmul_side);
    if (touch_is_on())
        job_print("# Times include writing each call's input and reading its result\n");
    if (options.queued)
        job_print("# Calls : queued on a host stream, and then waited for\n");
    if (options.kernel_between)
        job_print("# Times include a small kernel on every rank before each iteration\n");
}

static void print_costs(const struct setup *setup) {
    const struct backend *tutti = &setup->backends[0], *peer = &setup->backends[1];
    job_print("# Memory per rank : %.3f MiB GPU, %.3f MiB host\n",
              (double)setup->gpu_bytes / (1 << 20), (double)setup->host_bytes / (1 << 20));
    job_print("# Creation and first allreduce : tutti %.3f ms", tutti->startup_seconds * 1e3);
    if (peer->startup_seconds > 0)
        job_print(", %s %.3f ms, ratio %.2f", peer->name, peer->startup_seconds * 1e3,
                  peer->startup_seconds / tutti->startup_seconds);
    job_print("\n");
}

void report_title(const char *mode) {
    memset(&totals, 0, sizeof totals);
    job_print("# tutti-perf %s: %s, %d rank%s, %s memory\n", tutti_version(), mode,
              job_world()->size, job_world()->size == 1 ? "" : "s", device.is_gpu ? "GPU" : "host");
}

void report_peers(const struct setup *setup) {
    for (int i = 1; i < setup->count; i++)
        job_print("# Against %s %s%s\n", setup->backends[i].version, setup->backends[i].setting,
                  setup->backends[i].is_staged ? " (it declined to register the buffers)" : "");
}

void report_communicator(const struct setup *setup, const char *call_name) {
    print_arrangement(&setup->backends[0]);
    print_costs(setup);
    job_print("#\n");
    print_description(setup->backends[0].comm, call_name);
    job_print("#\n");
}

void report_header(const struct setup *setup) {
    const struct collective *collective = &collectives[options.collective];
    report_title(collective->name);
    print_settings();
    split_report();
    report_peers(setup);
    report_communicator(setup, options.collective == SENDRECV ? "send" : collective->alias);
    job_print("# %72s  %29s\n", "out-of-place", "in-place");
    job_print("# %10s  %12s  %8s  %6s  %6s", "size", "count", "type", "redop", "root");
    for (int placement = 0; placement < PLACEMENTS; placement++)
        job_print("  %7s  %6s  %6s  %6s", "time", "algbw", "busbw", "#wrong");
    job_print("\n# %10s  %12s  %24s", "(B)", "(elements)", "");
    job_print("  %7s  %6s  %6s  %6s  %7s  %6s  %6s\n", "(us)", "(GB/s)", "(GB/s)", "", "(us)",
              "(GB/s)", "(GB/s)");
}

/* With as many decimals as fit, up to two. */
static void print_cell(double value, int width) {
    int decimals = 2;
    while (decimals > 0 && snprintf(NULL, 0, "%.*f", decimals, value) > width)
        decimals--;
    job_print("  %*.*f", width, decimals, value);
}

double result_algbw(const struct call *call, const struct result *result) {
    return (double)call_bytes(call) / result->seconds / 1e9;
}

double result_busbw(const struct call *call, const struct result *result) {
    return result_algbw(call, result) * collectives[call->collective].bus_factor(job.size);
}

void report_result(const struct call *call, const struct result *result) {
    if (!result->backend) {
        job_print("  %7s  %6s  %6s  %6s", "N/A", "N/A", "N/A", "N/A");
        return;
    }
    double busbw = result_busbw(call, result);
    print_cell(result->seconds * 1e6, 7);
    print_cell(result_algbw(call, result), 6);
    print_cell(busbw, 6);
    if (result->check.done)
        job_print("  %6zu", result->check.wrong);
    else
        job_print("  %6s", "N/A");
    totals.results++;
    totals.wrong += result->check.wrong;
    totals.busbw += busbw;
}

static void print_matmul(const struct row *row) {
    FOR_EACH_PLACEMENT (placement) {
        const struct result *ours = &row->tutti[placement], *peer = &row->peer[placement];
        job_print("# Products, %s : %.2f us beside tutti",
                  placement == IN_PLACE ? "in-place" : "out-of-place", ours->matmul_seconds * 1e6);
        if (peer->backend)
            job_print(", %.2f us beside %s, ratio %.2f", peer->matmul_seconds * 1e6,
                      peer->backend->name, peer->matmul_seconds / ours->matmul_seconds);
        job_print("\n");
    }
}

void report_row(const struct row *row) {
    const struct call *call = &row->call;
    job_print("%12zu  %12zu  %8s  %6s  %6d", call_bytes(call), call->count, types[call->type].name,
              op_name(call->op), call->root);
    for (int placement = 0; placement < PLACEMENTS; placement++)
        report_result(call, &row->tutti[placement]);
    job_print("\n");
    if (options.matmul_side)
        print_matmul(row);
}

static const char *outcome(bool passed) {
    return passed ? "OK" : "FAILED";
}

struct summary report_summary(void) {
    double busbw = totals.busbw / (double)totals.results;
    return (struct summary){totals.wrong, busbw, busbw >= options.min_busbw};
}

bool report_footer(void) {
    struct summary summary = report_summary();
    job_print("# Out of bounds values : %zu %s\n", summary.wrong, outcome(summary.wrong == 0));
    job_print("# Avg bus bandwidth    : %g %s\n#\n", summary.busbw,
              options.min_busbw > 0 ? outcome(summary.fast_enough) : "");
    return summary.wrong == 0 && summary.fast_enough;
}
