/* The conformance suite: what every transport must do. `conformance --help` lists the options. */
#include "conformance/suite.h"

int main(int argc, char **argv) {
    static const struct trial *const tables[] = {arithmetic_trials,
                                                 size_trials,
                                                 program_trials,
                                                 mixture_trials,
                                                 transfer_trials,
                                                 group_trials,
                                                 split_trials,
                                                 machine_trials,
#ifdef HAVE_CUDA
                                                 stream_trials,
                                                 graph_trials,
                                                 memory_trials,
#endif
                                                 NULL};
    return trials_main("conformance", tables, argc, argv);
}
