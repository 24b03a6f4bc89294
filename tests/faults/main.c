/* The faults suite: whom a failure names, in words and as data. It takes the same options as the
   conformance suite. */
#include "faults/suite.h"

int main(int argc, char **argv) {
    static const struct trial *const tables[] = {mismatch_trials, lateness_trials,
#ifdef HAVE_CUDA
                                                 stream_trials,
#endif
                                                 NULL};
    return trials_main("faults", tables, argc, argv);
}
