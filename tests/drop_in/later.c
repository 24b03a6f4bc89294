/* The functions that came after NCCL 2.28. */
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "../../src/clients/nccl/later.h"
#include "drop_in/suite.h"
#include "support/cusim.h"

enum { COUNT = 5, ROOT = 1, BASE = 100 };

static const struct call_config usual = {sizeof usual, 0xcafebeef, 23203, .algorithms = "ring"};

/* Rank r's input starts at r * BASE. */
static void collectives(struct rank *rank) {
    const int me = rank->index;
    ncclComm_t comm = join(rank);
    cudaStream_t on = rank->stream;
    int *send = ramp_create(me * BASE, 2 * COUNT), *recv = ramp_create(-BASE, 2 * COUNT);
    NCCL(later_ncclReduceConfig(send, recv, COUNT, ncclInt, ncclSum, ROOT, comm, on, &usual));
    check_ramp(rank, recv, me == ROOT ? BASE : -BASE, me == ROOT ? 2 : 1, COUNT);
    NCCL(later_ncclAllReduceConfig(send, recv, COUNT, ncclInt, ncclMin, comm, on, NULL));
    check_ramp(rank, recv, 0, 1, COUNT);
    NCCL(later_ncclReduceScatterConfig(send, recv, COUNT, ncclInt, ncclSum, comm, on, &usual));
    check_ramp(rank, recv, BASE + me * COUNT * 2, 2, COUNT);
    NCCL(later_ncclBroadcastConfig(send, recv, COUNT, ncclInt, ROOT, comm, on, &usual));
    check_ramp(rank, recv, BASE, 1, COUNT);
    NCCL(later_ncclScatterConfig(send, recv, COUNT, ncclInt, ROOT, comm, on, &usual));
    check_ramp(rank, recv, BASE + me * COUNT, 1, COUNT);
    NCCL(later_ncclGatherConfig(send, recv, COUNT, ncclInt, ROOT, comm, on, &usual));
    check_ramp(rank, recv + COUNT, me == ROOT ? BASE : COUNT - BASE, 1, COUNT);
    NCCL(later_ncclAlltoAllConfig(send, recv, COUNT, ncclInt, comm, on, &usual));
    check_ramp(rank, recv + COUNT, BASE + me * COUNT, 1, COUNT);
    NCCL(later_ncclAllGatherConfig(send + 1, recv, COUNT, ncclInt, comm, on, &usual));
    check_ramp(rank, recv + COUNT, BASE + 1, 1, COUNT);

    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(send, send, COUNT, ncclInt, ncclSum, comm, on));
    GIVES(later_ncclAllGatherConfig(send, recv, 1, ncclInt, comm, on, &(struct call_config){0}),
          ncclInvalidArgument);
    SAYS("ncclAllGatherConfig: the ncclCollConfig_t must start from");
    GIVES(ncclGroupEnd(), ncclInvalidArgument);
    check_ramp(rank, send, me * BASE, 1, COUNT);
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(send);
    ramp_destroy(recv);
}

static void hold(void *gate) {
    sem_wait(gate);
}

/* An event that was never recorded counts as complete. */
static void the_launch_event(struct rank *rank) {
    ncclComm_t comm = join(rank);
    struct call_config config = usual;
    int *data = ramp_create(rank->index, COUNT);
    sem_t gate;
    check_works(rank, comm, rank->index, rank->size);
    CHECK(sem_init(&gate, false, 0) == 0);
    GPU(cuEventCreate(&config.launch_event, CU_EVENT_DISABLE_TIMING));
    GPU(cuLaunchHostFunc(rank->stream, hold, &gate));
    for (int has_field = 0; has_field < 2; has_field++) {
        config.size = has_field ? sizeof config : offsetof(struct call_config, launch_event);
        NCCL(later_ncclAllReduceConfig(data, data, COUNT, ncclInt, ncclSum, comm, rank->stream,
                                       &config));
        CHECK(DRIVER(cuEventQuery)(config.launch_event) ==
              (has_field ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS));
    }
    sem_post(&gate);
    check_ramp(rank, data, 2, 4, COUNT);
    CHECK(DRIVER(cuEventQuery)(config.launch_event) == CUDA_SUCCESS);
    GPU(cuEventDestroy(config.launch_event));
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(data);
}

static void memory_queries(struct rank *rank) {
    ncclComm_t comm = join(rank);
    ncclWindow_t window;
    uint64_t stats[STAT_TOTAL + 1];
    void *data, *found = NULL;
    for (enum memory_stat stat = 0; stat <= STAT_TOTAL; stat++)
        NCCL(later_ncclCommMemStats(comm, stat, &stats[stat]));
    CHECK(stats[STAT_TOTAL] > 0 && stats[STAT_PERSISTENT] == stats[STAT_TOTAL]);
    CHECK(stats[STAT_SUSPENDABLE] == 0 && stats[STAT_IS_SUSPENDED] == 0);
    GIVES(later_ncclCommMemStats(comm, STAT_TOTAL + 1, stats), ncclInvalidArgument);
    GIVES(later_ncclCommMemStats(comm, STAT_TOTAL, NULL), ncclInvalidArgument);
    GIVES(later_ncclCommMemStats(NULL, STAT_TOTAL, stats), ncclInvalidArgument);

    NCCL(ncclMemAlloc(&data, 4096));
    NCCL(ncclCommWindowRegister(comm, data, 4096, &window, NCCL_WIN_DEFAULT));
    NCCL(later_ncclWinGetUserPtr(comm, window, &found));
    CHECK(found == data);
    NCCL(ncclCommWindowDeregister(comm, window));
    GIVES(later_ncclWinGetUserPtr(comm, window, &found), ncclInvalidArgument);
    NCCL(ncclCommDestroy(comm));
    rank_barrier(rank);
    NCCL(ncclMemFree(data));
}

static void parameters(struct rank *rank) {
    parameter_handle handle;
    const char **keys, *text, *again;
    int count, length, level;
    uint64_t subsystems;
    NCCL(later_ncclParamGetAllParameterKeys(&keys, &count));
    CHECK(count == 7);
    for (int i = 0; i < count; i++) {
        NCCL(later_ncclParamGetParameter(keys[i], &text, &length));
        NCCL(later_ncclParamBind(&handle, keys[i]));
        NCCL(later_ncclParamGetStr(handle, &again));
        CHECK(strcmp(text, again) == 0 && length == (int)strlen(text));
    }
    NCCL(later_ncclParamBind(&handle, "NCCL_DEBUG"));
    NCCL(later_ncclParamGetStr(handle, &text));
    NCCL(later_ncclParamGet(handle, &level, sizeof level, &length));
    CHECK(strcmp(text, "VERSION") == 0 && level == 1 && length == sizeof level);
    GIVES(later_ncclParamGet(handle, &level, 1, &length), ncclInvalidArgument);
    GIVES(later_ncclParamGetU64(handle, &subsystems), ncclInvalidArgument);
    NCCL(later_ncclParamBind(&handle, "NCCL_DEBUG_SUBSYS"));
    NCCL(later_ncclParamGetU64(handle, &subsystems));
    CHECK(subsystems == UINT64_MAX);
    GIVES(later_ncclParamGetStr(NULL, &text), ncclInvalidArgument);
    GIVES(later_ncclParamGetParameter("NCCL_FOO", &text, &length), ncclInvalidArgument);
    SAYS("there is no parameter \"NCCL_FOO\"");
}

const struct test later_tests[] = {
    {"later: collectives with a config", collectives, 2, .flags = BASE_FLAGS},
    {"later: the launch event", the_launch_event, 2, .flags = BASE_FLAGS},
    {"later: queries of memory", memory_queries, 2, .flags = BASE_FLAGS},
    {"later: parameters", parameters, 1, BASE_FLAGS, .settings = "NCCL_DEBUG=version"},
    {0},
};
