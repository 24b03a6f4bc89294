/* Processes that share a GPU without MPS. */
#include "sharing/suite.h"
#include "support/clock.h"
#include "support/cusim.h"
#include "support/gpu_driver.h"

/* The simulated driver, like the real one, loads a module only once no kernel is running. */
static void await_idle_gpu(void) {
    CUmodule module;
    CHECK(DRIVER(cuModuleLoadData)(&module, "") == CUDA_SUCCESS);
    CHECK(DRIVER(cuModuleUnload)(module) == CUDA_SUCCESS);
}

/* One rank after another is late, and calls only after the others have seen their GPU idle. */
static void no_kernel_waits(struct rank *rank) {
    const int next = (rank->index + 1) % rank->size;
    const int previous = (rank->index + rank->size - 1) % rank->size;
    const struct call calls[] = {
        {ALLREDUCE, 10, .type = TUTTI_F32},
        {ALLREDUCE, 5001, TUTTI_F32, .scaling = DEVICE_SCALARS},
        {ALLTOALLV, 2000, .type = TUTTI_U16},
        {SEND, 9000, TUTTI_I32, .root = next},
        {RECV, 9000, TUTTI_I32, .root = previous},
    };
    static const size_t starts[] = {0, 1, 2, 3, 0}, counts[] = {1, 1, 1, 2, LENGTH(calls)};
    for (size_t i = 0; i < LENGTH(starts); i++) {
        struct batch *batch = batch_create(rank, &gpu_plain_memory, calls + starts[i], counts[i]);
        const bool late = rank->index == (int)i % rank->size;
        if (!late) {
            batch_issue_group(batch, rank->stream);
            clock_sleep_ms(30); /* for the kernel to start; a pass does not depend on it */
            await_idle_gpu();
        }
        rank_barrier(rank);
        if (late)
            batch_issue_group(batch, rank->stream);
        batch_verify(batch);
        batch_destroy(batch);
    }
}

static void random_calls(struct rank *rank) {
    for (int round = 0; round < 4; round++) {
        struct batch *batch = batch_create_random(rank, &gpu_plain_memory, 5, 20000);
        /* Ranks group alike or not, by chance. */
        (rank->own_random >> round & 1 ? batch_issue_group : batch_issue_all)(batch, rank->stream);
        batch_verify(batch);
        batch_destroy(batch);
    }
}

#define TIME_SLICED MIXED " CUSIM_MPS=0"

const struct test time_slice_tests[] = {
    {"no kernel waits for a late process", no_kernel_waits, 2, SIM_ONLY | OWN_PROCESSES,
     .settings = TIME_SLICED " CUSIM_DEVICES=1"},
    {"two processes on each of two GPUs", random_calls, 4, SIM_ONLY | OWN_PROCESSES,
     .settings = TIME_SLICED " CUSIM_DEVICES=2"},
    {0},
};
