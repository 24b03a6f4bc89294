/* The refusals that take the place of whatever this build lacks. */
#include "lineup.h"
#include "quit.h"
#include "team.h"

#ifndef HAVE_MPI
void team_join_mpi(void) {
    refuse("this build has no MPI: start it without mpirun and --against mpi, as tutti-perf "
           "--ranks N, or install MPI and build again");
}

struct backend backend_open_mpi(void) {
    refuse("this build has no MPI");
}
#endif

#ifndef HAVE_CUDA
const char *device_probe_cuda(void) {
    return "this build has no CUDA: install the CUDA toolkit and build again";
}

void device_open_cuda(int place) {
    refuse("cannot use a GPU: %s", device_probe_cuda());
}
#endif

#ifndef HAVE_NCCL
void backend_load_nccl(void) {
    lineup_close();
    refuse("this build has no NCCL: install nccl.h and build again");
}

struct backend backend_open_nccl(int ctas) {
    refuse("this build has no NCCL");
}
#endif
