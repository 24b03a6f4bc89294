/* The buffers suite: communicator buffers and local communicators. It takes the same options as the
   conformance suite. */
#include "buffers/suite.h"

int main(int argc, char **argv) {
    static const struct trial *const tables[] = {collective_trials,
                                                 memory_trials,
                                                 order_trials,
                                                 refusal_trials,
                                                 lifetime_trials,
                                                 local_trials,
                                                 late_peer_trials,
#ifdef HAVE_CUDA
                                                 gpu_trials,
#endif
#ifdef HAVE_SIM
                                                 shortage_trials,
#endif
                                                 NULL};
    return trials_main("buffers", tables, argc, argv);
}
