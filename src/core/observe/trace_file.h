/* A file in the Trace Event format's array form, to which any number of processes append.

   Each line is one record, with the "[" or "," before it. The format lets the last "]" be missing,
   so the file is whole after every line. */
#ifndef CORE_OBSERVE_TRACE_FILE_H
#define CORE_OBSERVE_TRACE_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include <tutti/status.h>

#include "base/text.h"

enum { RECORD_SIZE = 2048, TRACE_BATCH_BYTES = 64 << 10 };

struct trace_file {
    int descriptor; /* -1 once it is closed, or could not be written */
    int64_t shift;  /* from clock_monotonic to the file's time */
    size_t held;
    char lines[TRACE_BATCH_BYTES], padded[2 * TRACE_BATCH_BYTES];
};

/* Refuses a file that holds anything but a trace. trace_file_close follows, whatever this gives. */
tutti_status trace_file_open(struct trace_file *file, const char *path);
void trace_file_close(struct trace_file *file);

/* `record` is a JSON object that fitted its text of RECORD_SIZE. */
void trace_file_add(struct trace_file *file, const struct text *record);
void trace_file_flush(struct trace_file *file);

#endif
