/* The file of --output_file. All ranks call these functions, and rank 0 writes. Without the flag
   they do nothing. */
#ifndef PERF_RECORD_H
#define PERF_RECORD_H

#include "report.h"

/* Creates the file and writes all that precedes the rows. Returns why it could not, or NULL. */
const char *record_open(const struct lineup *lineup);

void record_row(const struct row *row);

/* Returns whether all of the file was written. */
bool record_close(void);

#endif
