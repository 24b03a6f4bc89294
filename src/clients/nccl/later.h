/* The functions of NCCL 2.29 to 2.32 that work here. The installed nccl.h may lack them, or have
   another release's types. So each has the prefix later_ in C, and NCCL's name as its symbol. */
#ifndef DROP_IN_LATER_H
#define DROP_IN_LATER_H

#include <stdint.h>

#include "header.h"

/* As ncclCollConfig_t. Earlier releases end before the event. */
struct call_config {
    size_t size;
    unsigned magic, version;
    void *extensions;
    int min_ctas, max_ctas, nvls_ctas, cluster_size;
    const char *algorithms;
    int forces_algorithms, cta_policy;
    uint64_t profiler_tag;
    cudaEvent_t launch_event;
};

/* As ncclCommMemStat_t. */
enum memory_stat { STAT_SUSPENDABLE, STAT_IS_SUSPENDED, STAT_PERSISTENT, STAT_TOTAL };

typedef const struct parameter *parameter_handle;

#define LATER(name, ...) ncclResult_t later_##name(__VA_ARGS__) __asm__(#name)
#define LATER_COLLECTIVE(name, ...)                                                                \
    LATER(name, const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,       \
          ##__VA_ARGS__, ncclComm_t comm, cudaStream_t stream, const struct call_config *config)

LATER_COLLECTIVE(ncclAllGatherConfig);
LATER_COLLECTIVE(ncclAllReduceConfig, ncclRedOp_t op);
LATER_COLLECTIVE(ncclAlltoAllConfig);
LATER_COLLECTIVE(ncclBroadcastConfig, int root);
LATER_COLLECTIVE(ncclGatherConfig, int root);
LATER_COLLECTIVE(ncclReduceConfig, ncclRedOp_t op, int root);
LATER_COLLECTIVE(ncclReduceScatterConfig, ncclRedOp_t op);
LATER_COLLECTIVE(ncclScatterConfig, int root);

LATER(ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId *uniqueId);
LATER(ncclCommGrow, ncclComm_t comm, int nRanks, const ncclUniqueId *uniqueId, int rank,
      ncclComm_t *newcomm, ncclConfig_t *config);
LATER(ncclCommMemStats, ncclComm_t comm, enum memory_stat stat, uint64_t *value);
LATER(ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t win, void **pointer);

LATER(ncclParamBind, parameter_handle *out, const char *key);
LATER(ncclParamGet, parameter_handle handle, void *out, int capacity, int *length);
LATER(ncclParamGetStr, parameter_handle handle, const char **out);
LATER(ncclParamGetParameter, const char *key, const char **value, int *length);
LATER(ncclParamGetAllParameterKeys, const char ***table, int *length);
void later_ncclParamDumpAll(void) __asm__("ncclParamDumpAll");

#define FOR_EACH_PARAMETER_TYPE(X)                                                                 \
    X(I8, int8_t)                                                                                  \
    X(I16, int16_t)                                                                                \
    X(I32, int32_t)                                                                                \
    X(I64, int64_t)                                                                                \
    X(U8, uint8_t)                                                                                 \
    X(U16, uint16_t)                                                                               \
    X(U32, uint32_t)                                                                               \
    X(U64, uint64_t)
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE_GETTER(suffix, type)                                                               \
    LATER(ncclParamGet##suffix, parameter_handle handle, type *out);
FOR_EACH_PARAMETER_TYPE(DECLARE_GETTER)

#endif
