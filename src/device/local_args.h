/* The descriptions of a rank's local work. C and the kernels read this. */
#ifndef DEVICE_LOCAL_ARGS_H
#define DEVICE_LOCAL_ARGS_H

#include <tutti/types.h>

enum { LOCAL_THREADS = 256, WRITE_BYTES = 2048 };

/* An ordered reduction. Input i starts at inputs + i * stride, except input `own`. `out` may be
   exactly one of them. */
struct reduce_args {
    char *out;
    const char *inputs, *own_input;
    const uint64_t *scalars; /* of a scaled sum, one for each input */
    size_t stride, bytes;
    int count, own;
    int divisor; /* of an average, whose inputs may be sums already */
    tutti_type type;
    tutti_op op;
};

struct write_args {
    char *to;
    size_t bytes;
    char data[WRITE_BYTES];
};

#endif
