/* Everything on stdout. All ranks call these functions, and rank 0 prints. */
#ifndef PERF_REPORT_H
#define PERF_REPORT_H

#include "lineup.h"
#include "measure.h"

enum { OUT_OF_PLACE, IN_PLACE, PLACEMENTS };

struct result {
    double seconds;
    struct check check;
    int iterations;
    const struct backend *backend; /* NULL: not measured */
};

struct row {
    struct call call;
    struct result tutti[PLACEMENTS];
    struct result peer[PLACEMENTS]; /* the best setting's time, and all settings' wrong values */
};

void report_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* nccl-tests' table. The footer returns whether Tutti passed. */
void report_header(const struct lineup *lineup);
void report_row(const struct row *row);
bool report_footer(void);

/* The table of ratios, on comment lines. The footer returns whether the peer's values were right.
 */
void ratios_add(const struct row *row);
bool ratios_footer(void);

#endif
