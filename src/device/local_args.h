/* The descriptions of a rank's local work. C and the kernels read this. */
#ifndef DEVICE_LOCAL_ARGS_H
#define DEVICE_LOCAL_ARGS_H

#include <tutti/types.h>

enum { LOCAL_THREADS = 256, WRITE_BYTES = 2048, RECORD_WORDS = 8 };

/* An ordered reduction. Input i starts at inputs + i * stride, except input `own`. `out` may be
   exactly one of them. */
struct fold {
    char *out;
    const char *inputs, *own_input;
    const uint64_t *scalars; /* of a scaled sum, one for each input */
    size_t stride, bytes;
    int count, own;
    int divisor; /* of an average, whose inputs may be sums already */
    tutti_type type;
    tutti_op op;
};

struct write {
    char *to;
    size_t bytes;
    char data[WRITE_BYTES];
};

/* The first pair of records that differed. It lies in host memory. */
struct finding {
    uint64_t found; /* stored last, with release order */
    uint64_t ours[RECORD_WORDS], theirs[RECORD_WORDS];
};

/* Of two arrays of records, by the first `words` of each. */
struct comparison {
    const uint64_t *ours, *theirs;
    size_t records;
    int words;
    struct finding *finding;
    uint32_t *failed; /* set to 1 with a finding */
};

/* Holds a stream while `failed` is set and `is_open` is not. Both lie in host memory. */
struct gate {
    const uint32_t *failed, *is_open;
};

#endif
