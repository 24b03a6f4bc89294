/* `nccl --help` lists the options. */
#include "nccl/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {start_tests, exit_tests, group_tests, fusion_tests,
                                                NULL};
    return tests_main("nccl", tables, argc, argv);
}
