/* The descriptions of a rank's local work. C and the kernels read this. */
#ifndef DEVICE_LOCAL_ARGS_H
#define DEVICE_LOCAL_ARGS_H

#include <tutti/types.h>

#include "device/abort_page.h"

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

struct proxy_copy {
    uint64_t to, from, bytes; /* no bytes end the kernel */
};

/* Where the kernel of core/net/proxy.h meets its thread, in pinned host memory. */
struct proxy_mailbox {
    uint64_t work;           /* set by a kernel that has started, and cleared by the thread */
    uint64_t number;         /* of its collective */
    uint64_t posted, served; /* counts of copies; there is one at a time */
    struct proxy_copy copy;
    uint64_t padding;
};

struct proxy_args {
    struct proxy_mailbox *mailbox;
    const struct abort_page *abort_page;
    const uint64_t *number;
    uint64_t work;
};

#endif
