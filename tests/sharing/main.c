/* Ranks that share their memory, or a GPU. It takes the same options as the conformance suite. */
#include "sharing/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {zcopy_tests,
#ifdef HAVE_CUDA
                                                arrival_tests, colocated_tests,
                                                launch_tests,  time_slice_tests,
#endif
                                                NULL};
    return tests_main("sharing", tables, argc, argv);
}
