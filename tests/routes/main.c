/* The tests of public transports. It takes the conformance suite's options. */
#include "routes/spy.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {registry_tests, adapter_tests,
#ifdef HAVE_CUDA
                                                staging_tests,
#endif
                                                NULL};
    return tests_main("plugins", tables, argc, argv);
}
