/* What only GPU calls have: times from the GPU, replays and NVTX ranges. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "observe/suite.h"
#include "support/graph.h"

enum { HOLD_MS = 300 };

static void wait_for_release(void *released) {
    while (!__atomic_load_n((bool *)released, __ATOMIC_ACQUIRE))
        clock_sleep_ms(1);
}

/* Both launch at once, but rank 1's stream is held. The times are only bounded from below. */
static void a_straggler_on_the_gpu(struct rank *rank) {
    static bool released;
    char row[64];
    trace_start(rank, NULL);
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    CHECK_OK(tutti_comm_wait(rank->comm));
    if (rank->index == 1)
        GPU(cuLaunchHostFunc(rank->stream, wait_for_release, &released));
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    clock_sleep_ms(HOLD_MS);
    __atomic_store_n(&released, true, __ATOMIC_RELEASE);
    CHECK_OK(tutti_comm_wait(rank->comm));
    batch_run(rank, &(struct call){rank->index ? SEND : RECV, 7, TUTTI_U8, .root = !rank->index},
              1);
    trace_finish(rank);
    /* Half of it, since a busy machine blurs the offset between the two clocks. */
    const double held_until = trace_find("rank 1 launches", "\"number\":2").end + HOLD_MS * 500;
    const struct span late = trace_find("rank 1 on GPU", "\"number\":2");
    CHECK(late.begin > held_until);
    CHECK(late.end > late.begin);
    CHECK(trace_find("rank 0 on GPU", "\"number\":2").end > held_until);
    snprintf(row, sizeof row, "rank %d on GPU %d, row 2", rank->index, rank->device);
    CHECK(trace_find(row, "(7 x u8, peer ").begin > held_until);
}

/* The thread of the trace goes on asking the driver while the capture is open. */
static void a_replay(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    trace_start(rank, NULL);
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    begin_capture(rank->stream);
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    clock_sleep_ms(HOLD_MS);
    CUgraphExec replay = end_capture(rank->stream);
    for (int round = 0; round < 2; round++) {
        if (rank->index == 1 && round == 1) {
            const char *shown = await_status(pid, " s for rank 1 in call 3, barrier()\n");
            CHECK(strstr(shown, "last captured barrier()") && strstr(shown, "barrier: 2 calls"));
        }
        GPU(cuGraphLaunch(replay, rank->stream));
        GPU(cuStreamSynchronize(rank->stream));
    }
    GPU(cuGraphExecDestroy(replay));
    trace_finish(rank);
    CHECK(trace_find("rank 0 launches", "\"captured\":true").begin >
          trace_find("rank 0 launches", "\"number\":1").begin);
}

#ifdef HAVE_NVTX
static void ranges_reach_a_tool(struct rank *rank) {
    char path[PATH_MAX] = "";
    CHECK(readlink("/proc/self/exe", path, sizeof path - sizeof "/nvtx_tool.so") > 0);
    memcpy(strrchr(path, '/'), "/nvtx_tool.so", sizeof "/nvtx_tool.so");
    CHECK(setenv("NVTX_INJECTION64_PATH", path, 1) == 0);
    rank_join(rank);
    batch_run(rank, &(struct call){ALLREDUCE, 8, .type = TUTTI_F32}, 1);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    CHECK_OK(tutti_group_end());
    void *tool = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    CHECK(tool);
    const char *seen = dlsym(tool, "nvtx_tool_seen");
    CHECK_THAT(strcmp(seen, "[allreduce(8 x f32, sum)][group of 2: barrier(), barrier()]") == 0,
               "the tool saw %s", seen);
    dlclose(tool);
}
#endif

const struct test gpu_tests[] = {
    {"trace of a straggler on the GPU", a_straggler_on_the_gpu, 2,
     GPU_ONLY | NO_COMM | OWN_PROCESSES, .settings = INDEPENDENT_STREAMS},
    {"status and trace of a graph", a_replay, 2, .flags = GPU_ONLY | NO_COMM},
#ifdef HAVE_NVTX
    {"NVTX ranges", ranges_reach_a_tool, 2, .flags = GPU_ONLY | NO_COMM | OWN_PROCESSES},
#endif
    {0},
};
