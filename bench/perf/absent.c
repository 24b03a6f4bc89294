/* The refusals that take the place of whatever this build lacks. */
#include "clients/common/fail.h"
#include "setup.h"

#ifndef HAVE_MPI
struct backend backend_open_mpi(bool second_way) {
    refuse("this build has no MPI");
}
#endif

#ifndef HAVE_CUDA
const char *device_probe_cuda(void) {
    return "this build has no CUDA: install the CUDA toolkit and build again";
}

void device_open_cuda(int local_rank) {
    refuse("cannot use a GPU: %s", device_probe_cuda());
}
#endif

#ifndef HAVE_NCCL
void backend_load_nccl(void) {
    setup_close();
    refuse("this build has no NCCL: install nccl.h and build again");
}

struct backend backend_open_nccl(int ctas) {
    refuse("this build has no NCCL");
}
#endif
