/* The API suite: bad input, failures, and a communicator's life. It takes the same options as the
   conformance suite. */
#include "api/suite.h"

int main(int argc, char **argv) {
    static const struct trial *const tables[] = {
        query_trials, argument_trials,    creation_trials,  setting_trials, profile_trials,
        group_trials, nonblocking_trials, mismatch_trials,  failure_trials, lifetime_trials,
        cost_trials,  wrapper_trials,     multicast_trials, request_trials,
#ifdef HAVE_SIM
        node_trials,
#endif
        NULL};
    return trials_main("api", tables, argc, argv);
}
