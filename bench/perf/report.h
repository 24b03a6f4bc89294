/* Everything on stdout. All ranks call these functions, and rank 0 prints. */
#ifndef PERF_REPORT_H
#define PERF_REPORT_H

#include "measure.h"
#include "setup.h"

enum { OUT_OF_PLACE, IN_PLACE, PLACEMENTS };

struct result {
    double seconds;
    double matmul_seconds; /* with --matmul */
    struct check check;
    int iterations;
    const struct backend *backend; /* NULL: not measured */
};

struct row {
    struct call call;
    struct result tutti[PLACEMENTS];
    struct result peer[PLACEMENTS]; /* the best setting's time, and all settings' wrong values */
};

static inline int report_first_placement(void) {
    return options.in_place == ONLY_IN_PLACE ? IN_PLACE : OUT_OF_PLACE;
}

/* Those that are measured. */
#define FOR_EACH_PLACEMENT(placement)                                                              \
    for (int placement = report_first_placement();                                                 \
         placement < (options.in_place == ONLY_OUT_OF_PLACE ? IN_PLACE : PLACEMENTS);              \
         (placement)++)

/* Of Tutti's rows so far. */
struct summary {
    size_t wrong;
    double busbw;
    bool fast_enough;
};

/* In GB/s. */
double result_algbw(const struct call *call, const struct result *result);
double result_busbw(const struct call *call, const struct result *result);

/* It starts a new summary. */
void report_title(const char *mode);
void report_peers(const struct setup *setup);

/* Prints four cells of one of Tutti's results, and adds it to the summary. */
void report_result(const struct call *call, const struct result *result);

/* Its costs, its ranks, and the routes of the call that Tutti names `call_name`. */
void report_communicator(const struct setup *setup, const char *call_name);

/* nccl-tests' table. The footer returns whether Tutti passed. */
void report_header(const struct setup *setup);
void report_row(const struct row *row);
struct summary report_summary(void);
bool report_footer(void);

/* The table of ratios, on comment lines. The footer returns whether the peer's values were right.
 */
void ratios_add(const struct row *row);
bool ratios_footer(void);
bool ratios_report_wrong(const struct backend *peer, size_t wrong);

#endif
