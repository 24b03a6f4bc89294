/* `drop-in --help` lists the options. */
#include <stdlib.h>
#include <string.h>

#include "drop_in/suite.h"
#include "support/clock.h"

void check_result(const char *file, int line, const char *call, ncclResult_t result,
                  ncclResult_t expected) {
    if (result != expected)
        check_fail(file, line, "%s gave %d, not %d; ncclGetLastError says: %s", call, result,
                   expected, ncclGetLastError(NULL));
}

ncclUniqueId share_id(const struct rank *rank) {
    ncclUniqueId own, all[TUTTI_MAX_NODE_RANKS];
    NCCL(ncclGetUniqueId(&own));
    rank_allgather(rank, &own, all, sizeof own);
    return all[0];
}

ncclComm_t join(const struct rank *rank) {
    ncclComm_t comm;
    NCCL(ncclCommInitRank(&comm, rank->size, share_id(rank), rank->index));
    return comm;
}

ncclComm_t join_nonblocking(const struct rank *rank) {
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    GIVES(ncclCommInitRankConfig(&comm, rank->size, share_id(rank), rank->index, &config),
          ncclInProgress);
    NCCL(await_completion(comm));
    return comm;
}

static ncclResult_t poll_while(ncclComm_t comm, ncclResult_t unwanted) {
    for (ncclResult_t state;; clock_sleep_ms(1)) {
        NCCL(ncclCommGetAsyncError(comm, &state));
        if (state != unwanted)
            return state;
    }
}

ncclResult_t await_completion(ncclComm_t comm) {
    return poll_while(comm, ncclInProgress);
}

ncclResult_t await_failure(ncclComm_t comm) {
    return poll_while(comm, ncclSuccess);
}

void ramp_fill(int *memory, int first, size_t count) {
    int *values = malloc(count * sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = first + (int)i;
    gpu_copy(memory, values, count * sizeof *values);
    free(values);
}

int *ramp_create(int first, size_t count) {
    int *memory = gpu_plain_memory.allocate(count * sizeof *memory);
    ramp_fill(memory, first, count);
    return memory;
}

void ramp_destroy(int *memory) {
    GPU(cuMemFree((CUdeviceptr)memory));
}

void check_ramp(const struct rank *rank, const int *memory, int first, int step, size_t count) {
    int *values = malloc(count * sizeof *values);
    CHECK(values);
    GPU(cuStreamSynchronize(rank->stream));
    gpu_copy(values, memory, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        CHECK_THAT(values[i] == first + (int)i * step, "element %zu is %d, not %d", i, values[i],
                   first + (int)i * step);
    free(values);
}

void check_works(const struct rank *rank, ncclComm_t comm, int index, int size) {
    int answers[3], *values = ramp_create(index, 8);
    NCCL(ncclCommUserRank(comm, &answers[0]));
    NCCL(ncclCommCount(comm, &answers[1]));
    NCCL(ncclCommCuDevice(comm, &answers[2]));
    CHECK(answers[0] == index && answers[1] == size && answers[2] == rank->device);
    NCCL(ncclAllReduce(values, values, 8, ncclInt32, ncclSum, comm, rank->stream));
    check_ramp(rank, values, size * (size - 1) / 2, size, 8);
    ramp_destroy(values);
}

int main(int argc, char **argv) {
    static const struct test *const tables[] = {
        call_tests,   creation_tests, window_tests, destroy_tests, underlying_nccl_tests,
        stream_tests, process_tests,  later_tests,  grow_tests,    NULL};
    /* The drop-in's own is a day. */
    setenv("TUTTI_TIMEOUT_MS", "60000", false);
    return tests_main("drop-in", tables, argc, argv);
}
