/* The tables of the sharing suite. */
#ifndef SHARING_SUITE_H
#define SHARING_SUITE_H

#include "support/batch.h"
#include "support/test.h"

extern const struct test zcopy_tests[], arrival_tests[], colocated_tests[], launch_tests[],
    time_slice_tests[];

#endif
