/* Groups that span communicators, whose first transfers wait on the host. */
#include "nccl/suite.h"
#include "support/clock.h"
#include "support/gpu_driver.h"

static void dawdle(void *unused) {
    clock_sleep_ms(200);
}

/* As two stages of a pipeline do, each rank sends on one communicator and then receives on the
   other. The second of the two calls is made by another thread. */
static void crossed(struct rank *rank, tutti_stream second) {
    const int peer = !rank->index;
    uint64_t *host = NULL;
    CUdeviceptr out = 0;
    rank_join(rank);
    struct rank duplicate = rank_duplicate(rank);
    second = second ? second : duplicate.stream;
    GPU(cuMemHostAlloc((void **)&host, 2 * sizeof *host, 0));
    GPU(cuMemAlloc(&out, 2 * sizeof *host));
    const CUdeviceptr in = out + sizeof *host;
    host[0] = 7 + (unsigned)rank->index;
    host[1] = 0;
    GPU(cuMemcpyAsync(out, (CUdeviceptr)&host[0], sizeof *host, rank->stream));
    GPU(cuLaunchHostFunc(second, dawdle, NULL));
    GPU(cuMemcpyAsync(in, (CUdeviceptr)&host[1], sizeof *host, second));
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_send(peer ? rank->comm : duplicate.comm, (void *)out, 1, TUTTI_U64, peer,
                        rank->stream));
    CHECK_OK(
        tutti_recv(peer ? duplicate.comm : rank->comm, (void *)in, 1, TUTTI_U64, peer, second));
    CHECK_OK(tutti_group_end());
    GPU(cuMemcpyAsync((CUdeviceptr)&host[1], in, sizeof *host, second));
    GPU(cuStreamSynchronize(second));
    GPU(cuStreamSynchronize(rank->stream));
    CHECK(host[1] == 7 + (unsigned)peer);
    rank_destroy_duplicate(&duplicate);
    GPU(cuMemFree(out));
    GPU(cuMemFreeHost(host));
}

static void on_own_streams(struct rank *rank) {
    crossed(rank, NULL);
}

static void on_the_per_thread_stream(struct rank *rank) {
    crossed(rank, CU_STREAM_PER_THREAD);
}

const struct test group_tests[] = {
    {"two communicators in opposite orders", on_own_streams, 2, ANY_NCCL,
     .settings = FORCED " " INDEPENDENT_STREAMS},
    {"the per-thread stream in such a group", on_the_per_thread_stream, 2, ANY_NCCL,
     .settings = FORCED " " INDEPENDENT_STREAMS},
    {0},
};
