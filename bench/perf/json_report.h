/* The file of --output_file. All ranks call these functions, and rank 0 writes. Without the flag
   they do nothing. */
#ifndef PERF_JSON_REPORT_H
#define PERF_JSON_REPORT_H

#include "report.h"

/* Creates the file and writes all that precedes the rows. Returns why it could not, or NULL. */
const char *json_report_open(const struct setup *setup);

void json_report_row(const struct row *row);

/* Returns whether all of the file was written. */
bool json_report_close(void);

#endif
