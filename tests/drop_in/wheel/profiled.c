/* A second name for the version. The linker gives a name one kind of slot, and both are tested. */
#include <nccl.h>

ncclResult_t pncclGetVersion(int *version) {
    *version = VERSION;
    return ncclSuccess;
}
