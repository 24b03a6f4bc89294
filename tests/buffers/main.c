/* The buffers suite: communicator buffers and local communicators. It takes the same options as the
   conformance suite. */
#include "buffers/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {collective_tests,
                                                memory_tests,
                                                order_tests,
                                                refusal_tests,
                                                lifetime_tests,
                                                local_tests,
#ifdef HAVE_CUDA
                                                gpu_tests,
#endif
#ifdef HAVE_SIM
                                                shortage_tests,
#endif
                                                NULL};
    return tests_main("buffers", tables, argc, argv);
}
