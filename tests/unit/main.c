/* Runs every group of unit tests. */
#include "unit/suite.h"

int main(void) {
    return test_count_sketch() + test_flow() + test_call_log() + test_profile() + test_quota() +
               test_settings() + test_system() >
           0;
}
