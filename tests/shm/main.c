/* What is particular to the shm transport. It takes the same options as the conformance suite. */
#include "shm/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {run_ahead_tests, single_copy_tests, streaming_tests,
                                                NULL};
    return tests_main("shm", tables, argc, argv);
}
