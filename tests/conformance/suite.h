/* The tables of the conformance suite. */
#ifndef CONFORMANCE_SUITE_H
#define CONFORMANCE_SUITE_H

#include "support/batch.h"
#include "support/random.h"
#include "support/test.h"

extern const struct test arithmetic_tests[], size_tests[], program_tests[], machine_tests[],
    transfer_tests[], group_tests[], split_tests[], mixture_tests[], norm_tests[], mixed_tests[],
    experts_tests[];

/* Only in a build with CUDA. */
extern const struct test stream_tests[], graph_tests[], memory_tests[];

#endif
