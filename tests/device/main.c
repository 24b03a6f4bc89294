/* The device suite: devices, streams, events and tracked memory. It takes the same options as the
   conformance suite. */
#include "device/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {
        device_tests,  stream_tests, memory_tests, hazard_tests, host_call_tests,
        program_tests, waiter_tests,
#ifdef HAVE_CUDA
        gpu_tests,     graph_tests,  cublas_tests, fault_tests,
#endif
        NULL};
    return tests_main("device", tables, argc, argv);
}
