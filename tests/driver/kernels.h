/* The argument that all of the test kernels take. */
#ifndef DRIVER_KERNELS_H
#define DRIVER_KERNELS_H

#include <stdint.h>

enum { TEST_THREADS = 128, TEST_BLOCKS_PER_SM = 2 };

struct test_args {
    uint64_t *words, *other;
    uint64_t value, timeout_ns;
};

#endif
