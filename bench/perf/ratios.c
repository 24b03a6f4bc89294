/* Tutti's times beside the peer's. A ratio above 1 means that Tutti is faster. */
#include <math.h>
#include <stdlib.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "options.h"
#include "report.h"

static const char *const placement_names[PLACEMENTS] = {"out-of-place", "in-place"};

static _Thread_local struct row *rows;
static _Thread_local size_t row_count;

void ratios_add(const struct row *row) {
    rows = reallocarray(rows, row_count + 1, sizeof *rows);
    if (!rows)
        fail("out of memory");
    rows[row_count++] = *row;
}

static double ratio(const struct row *row, int placement) {
    return row->peer[placement].seconds / row->tutti[placement].seconds;
}

static void print_table(const struct backend *backend) {
    const char *peer = backend->name;
    const bool has_settings = *backend->setting;
    job_print("# Against %s: times in us, ratio = %s / tutti\n", peer, peer);
    job_print("# %62s  %25s\n", placement_names[report_first_placement()],
              options.in_place == BOTH_PLACEMENTS ? placement_names[IN_PLACE] : "");
    job_print("# %10s  %8s  %6s  %6s", "bytes", "type", "redop", "root");
    FOR_EACH_PLACEMENT (placement)
        job_print("  %9s  %9s  %6s", "tutti", peer, "ratio");
    job_print(has_settings ? "  best settings\n" : "\n");

    for (const struct row *row = rows; row < rows + row_count; row++) {
        job_print("# %10zu  %8s  %6s  %6d", call_bytes(&row->call), types[row->call.type].name,
                  op_name(row->call.op), row->call.root);
        FOR_EACH_PLACEMENT (placement)
            job_print("  %9.2f  %9.2f  %6.2f", row->tutti[placement].seconds * 1e6,
                      row->peer[placement].seconds * 1e6, ratio(row, placement));
        FOR_EACH_PLACEMENT (placement)
            if (has_settings)
                job_print("%s %s", placement == report_first_placement() ? " " : "",
                          row->peer[placement].backend->setting);
        job_print("\n");
    }
}

static void print_summary(int placement) {
    double log_total = 0;
    const struct row *lowest = rows;
    for (const struct row *row = rows; row < rows + row_count; row++) {
        log_total += log(ratio(row, placement));
        if (ratio(row, placement) < ratio(lowest, placement))
            lowest = row;
    }
    job_print("# Ratio %-14s : geometric mean %.3f, lowest %.3f at %zu bytes\n",
              placement_names[placement], exp(log_total / (double)row_count),
              ratio(lowest, placement), call_bytes(&lowest->call));
}

bool ratios_report_wrong(const struct backend *peer, size_t wrong) {
    if (!peer->only_copies && options.checks)
        job_print("# Wrong values of %-4s : %zu %s\n", peer->name, wrong, wrong ? "FAILED" : "OK");
    return wrong == 0;
}

bool ratios_footer(void) {
    if (row_count == 0)
        return true;
    const struct backend *peer = rows->peer[report_first_placement()].backend;
    size_t wrong = 0;
    print_table(peer);
    FOR_EACH_PLACEMENT (placement) {
        print_summary(placement);
        for (size_t i = 0; i < row_count; i++)
            wrong += rows[i].peer[placement].check.wrong;
    }
    if (!peer->only_copies && rows->tutti[IN_PLACE].check.done && !rows->peer[IN_PLACE].check.done)
        job_print("# %s has no in-place form: it ran on one buffer, unchecked\n", peer->name);
    bool passed = ratios_report_wrong(peer, wrong);
    job_print("#\n");
    free(rows);
    rows = NULL;
    row_count = 0;
    return passed;
}
