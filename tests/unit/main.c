/* Runs every group of unit tests, or the tests whose names match the one argument. */
#include "unit/suite.h"

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return test_count_sketch() + test_flow() + test_call_log() + test_profile() + test_quota() +
               test_settings() + test_system() + test_listener() + test_conn() + test_boot() +
               test_links() + test_heartbeat() + test_topology() >
           0;
}
