/* The faults suite: whom a failure names, in words and as data. It takes the same options as the
   conformance suite. */
#include "faults/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {mismatch_tests, lateness_tests,
#ifdef HAVE_CUDA
                                                stream_tests,
#endif
                                                NULL};
    return tests_main("faults", tables, argc, argv);
}
