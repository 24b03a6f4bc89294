/* What shows a job. It takes the same options as the conformance suite. */
#include "observe/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {status_tests, job_tests, trace_tests, log_tests,
#ifdef HAVE_CUDA
                                                gpu_tests,
#endif
                                                NULL};
    return tests_main("observe", tables, argc, argv);
}
