/* The conformance suite: what every transport must do. `conformance --help` lists the options. */
#include "conformance/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {arithmetic_tests,
                                                size_tests,
                                                program_tests,
                                                mixture_tests,
                                                transfer_tests,
                                                group_tests,
                                                norm_tests,
                                                mixed_tests,
                                                experts_tests,
                                                split_tests,
                                                machine_tests,
#ifdef HAVE_CUDA
                                                stream_tests,
                                                graph_tests,
                                                memory_tests,
#endif
                                                NULL};
    return tests_main("conformance", tables, argc, argv);
}
