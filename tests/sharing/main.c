/* Ranks that share their memory, or a GPU. It takes the same options as the conformance suite. */
#include "sharing/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {copy_free_tests,
#ifdef HAVE_CUDA
                                                household_tests, turn_tests,
#endif
                                                NULL};
    return tests_main("sharing", tables, argc, argv);
}
