/* The memory that calls read and write, and the check of what they wrote. */
#ifndef PERF_BUFFERS_H
#define PERF_BUFFERS_H

#include "backend.h"

/* --maxbytes and room for --unalign. It is a multiple of every type's size, and never 0. */
size_t buffers_area_bytes(void);

struct areas buffers_allocate(size_t bytes);
void buffers_release(struct areas areas);

/* Fills both areas with valid inputs for calls like this one, which also pages them in. */
void buffers_prime(struct areas areas, const struct call *call);

/* Points the call at the start of the areas, moved on by its offsets. */
void buffers_place(struct areas areas, struct call *call);

/* Writes the call's inputs for `round`, and makes every element of its result wrong. */
void buffers_prepare(const struct call *call, unsigned round);

/* This rank's wrong elements after the call. The first that a run finds is described on stderr. */
size_t buffers_count_wrong(const struct backend *backend, const struct call *call, unsigned round);

/* The parts of those two, for a call with more buffers. */

/* What repeats through a buffer. It is no longer than the buffer, or than DEVICE_TRANSFER_BYTES. */
struct period {
    const unsigned char *bytes;
    size_t length;
};

struct errors {
    size_t element_bytes;
    size_t wrong;
    /* The first wrong element. */
    size_t index;
    uint64_t found, expected;
};

void buffers_fill(char *memory, size_t bytes, struct period period);
void buffers_compare(struct errors *errors, const char *buffer, size_t offset, size_t bytes,
                     struct period expected);
size_t buffers_report(const struct errors *errors, const struct backend *backend,
                      const struct call *call);

#endif
