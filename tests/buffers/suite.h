/* The tables of the buffers suite. */
#ifndef BUFFERS_SUITE_H
#define BUFFERS_SUITE_H

#include "buffers/values.h"

extern const struct test collective_tests[], memory_tests[], order_tests[], refusal_tests[],
    lifetime_tests[], local_tests[], gpu_tests[], shortage_tests[];

#endif
