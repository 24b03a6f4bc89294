/* The process suite. It takes the conformance suite's options. */
#include "process/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {context_tests, fork_tests, stdio_and_exit_tests,
                                                shortage_tests, NULL};
    return tests_main("process", tables, argc, argv);
}
