/* The API suite: bad input, failures, and a communicator's life. It takes the same options as the
   conformance suite. */
#include "api/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {
        query_tests,   argument_tests, creation_tests,    setting_tests,
        profile_tests, group_tests,    nonblocking_tests, lifetime_tests,
        cost_tests,    wrapper_tests,  multicast_tests,   request_tests,
#ifdef HAVE_SIM
        node_tests,
#endif
        NULL};
    return tests_main("api", tables, argc, argv);
}
