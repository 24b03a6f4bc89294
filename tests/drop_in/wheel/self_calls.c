/* As NCCL does, these reach their library's own exported names through the loader. */
#include <nccl.h>

int version_by_call(void), version_by_pointer(void);

int version_by_call(void) {
    int version = 0;
    ncclGetVersion(&version);
    return version;
}

int version_by_pointer(void) {
    ncclResult_t (*volatile function)(int *) = pncclGetVersion;
    int version = 0;
    function(&version);
    return version;
}
