/* The collectives that take an ncclCollConfig_t. Its fields are hints for NCCL's kernels, all but
   the event. */
#include <cuda.h>
#include <dlfcn.h>

#include "entry.h"
#include "group.h"
#include "later.h"

/* Before the launch, as NCCL does with a CUDA that has no events for launches. */
static ncclResult_t record(cudaEvent_t event, cudaStream_t stream, const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(&cuEventRecord) function = driver ? dlsym(driver, "cuEventRecord") : NULL;
    const CUresult result = function ? function(event, stream) : CUDA_ERROR_NOT_INITIALIZED;
    if (driver)
        dlclose(driver);
    if (result != CUDA_SUCCESS)
        return FAIL(ncclUnhandledCudaError,
                    "%s: could not record launchCompletionEvent: CUDA error %d", name, (int)result);
    return ncclSuccess;
}

static ncclResult_t apply(const struct call_config *config, cudaStream_t stream, const char *name) {
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    if (config->size < offsetof(struct call_config, extensions) || config->magic != initial.magic)
        return FAIL(ncclInvalidArgument,
                    "%s: the ncclCollConfig_t must start from NCCL_COLLCONFIG_INITIALIZER", name);
    if (config->size >= sizeof *config && config->launch_event)
        return record(config->launch_event, stream, name);
    return ncclSuccess;
}

/* The arguments are those between the type and the communicator. */
#define FORWARD(plain, ...)                                                                        \
    ncclResult_t result = config ? apply(config, stream, #plain "Config") : ncclSuccess;           \
    if (result != ncclSuccess)                                                                     \
        return group_refuse(result);                                                               \
    return p##plain(sendbuff, recvbuff, count, datatype, ##__VA_ARGS__, comm, stream)

#define BUFFERS const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype
#define REST ncclComm_t comm, cudaStream_t stream, const struct call_config *config

LATER_ENTRY(ncclAllReduceConfig, BUFFERS, ncclRedOp_t op, REST) {
    FORWARD(ncclAllReduce, op);
}

LATER_ENTRY(ncclReduceConfig, BUFFERS, ncclRedOp_t op, int root, REST) {
    FORWARD(ncclReduce, op, root);
}

LATER_ENTRY(ncclReduceScatterConfig, BUFFERS, ncclRedOp_t op, REST) {
    FORWARD(ncclReduceScatter, op);
}

LATER_ENTRY(ncclBroadcastConfig, BUFFERS, int root, REST) {
    FORWARD(ncclBroadcast, root);
}

LATER_ENTRY(ncclAllGatherConfig, BUFFERS, REST) {
    FORWARD(ncclAllGather);
}

LATER_ENTRY(ncclAlltoAllConfig, BUFFERS, REST) {
    FORWARD(ncclAlltoAll);
}

LATER_ENTRY(ncclGatherConfig, BUFFERS, int root, REST) {
    FORWARD(ncclGather, root);
}

LATER_ENTRY(ncclScatterConfig, BUFFERS, int root, REST) {
    FORWARD(ncclScatter, root);
}
