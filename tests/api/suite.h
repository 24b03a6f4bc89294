/* The tables of the API suite. */
#ifndef API_SUITE_H
#define API_SUITE_H

#include "support/batch.h"
#include "support/test.h"

extern const struct test query_tests[], argument_tests[], creation_tests[], setting_tests[],
    lifetime_tests[], group_tests[], nonblocking_tests[], cost_tests[], multicast_tests[],
    profile_tests[], wrapper_tests[], request_tests[];

/* Only in a build with the simulated driver. */
extern const struct test node_tests[];

#endif
