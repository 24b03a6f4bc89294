/* A library that knows only nccl.h. */
#include "framework.h"

#include <nccl.h>
#include <stdio.h>
#include <unistd.h>

int framework_nccl_version(void) {
    int version = 0;
    ncclGetVersion(&version);
    return version;
}

int framework_init_rank(int rank) {
    ncclUniqueId id;
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclResult_t result = ncclGetUniqueId(&id);
    if ((rank ? read(STDIN_FILENO, &id, sizeof id) : write(STDOUT_FILENO, &id, sizeof id)) !=
        sizeof id)
        result = ncclSystemError;
    if (result == ncclSuccess &&
        (result = ncclCommInitRankConfig(&comm, 2, id, rank, &config)) == ncclSuccess)
        result = ncclCommDestroy(comm);
    if (result != ncclSuccess)
        fprintf(stderr, "%s\n", ncclGetLastError(NULL));
    return result != ncclSuccess;
}
