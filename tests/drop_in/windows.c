/* ncclMemAlloc and registration. The simulated driver counts the stores to scratch memory. */
#include <string.h>

#include "drop_in/suite.h"
#include "support/cusim.h"
#include "support/threads.h"

enum { COUNT = 3 << 12, BYTES = COUNT * sizeof(int) };

static bool is_staged(struct rank *rank, ncclComm_t comm, int *data) {
    ramp_fill(data, rank->index, COUNT);
    rank_barrier(rank);
    const long before = CUSIM(cusim_scratch_stores)();
    rank_barrier(rank);
    NCCL(ncclAllReduce(data, data, COUNT, ncclInt, ncclSum, comm, rank->stream));
    check_ramp(rank, data, 1, 2, COUNT);
    return rank_any(rank, CUSIM(cusim_scratch_stores)() > before);
}

static void only_windows_are_zcopy(struct rank *rank) {
    ncclComm_t comm = join(rank);
    ncclWindow_t window;
    void *data, *local;
    NCCL(ncclMemAlloc(&data, BYTES));
    if (rank->index == 0) {
        NCCL(ncclCommRegister(comm, data, BYTES, &local));
        CHECK(local);
    }
    CHECK(is_staged(rank, comm, data));
    if (rank->index == 0)
        NCCL(ncclCommDeregister(comm, local));
    NCCL(ncclCommWindowRegister(comm, data, BYTES, &window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK(!is_staged(rank, comm, data));
    /* With a call still queued. */
    NCCL(ncclAllReduce(data, data, COUNT, ncclInt, ncclSum, comm, rank->stream));
    NCCL(ncclCommWindowDeregister(comm, window));
    check_ramp(rank, data, 2, 4, COUNT);
    GIVES(ncclCommWindowDeregister(comm, window), ncclInvalidArgument);
    CHECK(is_staged(rank, comm, data));
    NCCL(ncclCommDestroy(comm));
    rank_barrier(rank);
    NCCL(ncclMemFree(data));
}

static void between_threads(struct rank *process) {
    threads_run(process, 2, only_windows_are_zcopy);
}

static void one_thread_registers_two_ranks(struct rank *rank) {
    ncclComm_t comms[2];
    ncclWindow_t windows[2][2];
    void *data[2][2];
    NCCL(ncclCommInitAll(comms, 2, (int[]){0, 0}));
    NCCL(ncclGroupStart());
    for (int i = 0; i < 4; i++) {
        NCCL(ncclMemAlloc(&data[i / 2][i % 2], BYTES));
        ramp_fill(data[i / 2][i % 2], i, COUNT);
        NCCL(ncclCommWindowRegister(comms[i / 2], data[i / 2][i % 2], BYTES, &windows[i / 2][i % 2],
                                    0));
    }
    NCCL(ncclGroupEnd());
    NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        NCCL(
            ncclAllReduce(data[i][0], data[i][1], COUNT, ncclInt, ncclSum, comms[i], rank->stream));
    NCCL(ncclGroupEnd());
    /* The windows go with their communicators. */
    for (int i = 0; i < 2; i++) {
        check_ramp(rank, data[i][1], 2, 2, COUNT);
        NCCL(ncclCommDestroy(comms[i]));
    }
    for (int i = 0; i < 4; i++)
        NCCL(ncclMemFree(data[i / 2][i % 2]));
}

static void bad_memory(struct rank *rank) {
    ncclComm_t comm = join(rank);
    ncclWindow_t window;
    void *data;
    int pageable[4];
    NCCL(ncclMemAlloc(&data, 0));
    NCCL(ncclMemFree(data));
    CHECK(ncclMemAlloc(&data, SIZE_MAX / 4) != ncclSuccess && !data);
    GIVES(ncclMemFree(pageable), ncclInvalidArgument);
    NCCL(ncclMemAlloc(&data, sizeof pageable));
    GIVES(ncclCommWindowRegister(comm, rank->index ? pageable : data, sizeof pageable, &window, 0),
          ncclInvalidArgument);
    SAYS("rank 1: ");
    CHECK(!window);
    NCCL(ncclMemFree(data));
    GIVES(ncclMemFree(data), ncclInvalidArgument);
    check_works(rank, comm, rank->index, 2);
    NCCL(ncclCommDestroy(comm));
}

#define NO_ONE_SHOT "TUTTI_ONE_SHOT_LIMIT=0"

const struct test window_tests[] = {
    {"windows: they alone are zero-copy", only_windows_are_zcopy, 2, BASE_FLAGS | SIM_ONLY,
     .settings = NO_ONE_SHOT},
    {"windows: the same between threads on two GPUs", between_threads, 1,
     BASE_FLAGS | SIM_ONLY | OWN_PROCESSES, .settings = NO_ONE_SHOT},
    {"windows: one thread registers two ranks", one_thread_registers_two_ranks, 1,
     .flags = BASE_FLAGS},
    {"windows: bad memory is refused on all ranks", bad_memory, 2, .flags = BASE_FLAGS},
    {0},
};
