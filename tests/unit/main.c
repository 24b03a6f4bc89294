/* Runs every group of unit tests. */
#include "unit/suite.h"

int main(void) {
    return test_count_sketch() + test_door() + test_nodes() + test_flow() + test_journal() +
               test_profile() + test_quota() + test_rendezvous() + test_settings() + test_system() >
           0;
}
