/* GPU memory over a transport of host memory. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "routes/spy.h"
#include "support/batch.h"
#include "support/clock.h"
#include "support/graph.h"

static void one_warning(struct rank *rank) {
    const tutti_transport transport = spy_transport();
    const int log = memfd_create("log", 0), saved = dup(STDERR_FILENO);
    char text[4096] = "";
    int warnings = 0;
    CHECK(log >= 0 && saved >= 0 && dup2(log, STDERR_FILENO) >= 0);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(spy_join(rank, &transport, "spy"));
        struct rank child = rank_split(rank, 0, -rank->index);
        rank_leave(&child);
        rank_leave(rank);
    }
    CHECK(dup2(saved, STDERR_FILENO) >= 0 && pread(log, text, sizeof text - 1, 0) >= 0);
    for (const char *rest = text; (rest = strstr(rest, "through host staging")); rest++)
        warnings++;
    CHECK_THAT(warnings == (rank->index == 0), "the log is: %s", text);
    close(log);
    close(saved);
}

/* Rank 1 calls only once rank 0 has come back from both its call and its replay. */
static void calls_are_queued(struct rank *rank) {
    const tutti_transport transport = spy_transport();
    const struct call sum = {ALLREDUCE, 100000, .type = TUTTI_I32};
    CHECK_OK(spy_join(rank, &transport, "spy"));
    struct batch *called = batch_create(rank, memory_plain(rank->device), &sum, 1),
                 *replayed = batch_create(rank, memory_plain(rank->device), &sum, 1);
    CUgraphExec graph = capture(replayed, rank->stream);
    for (int turn = 0; turn < rank->size; turn++) {
        if (turn == rank->index) {
            batch_issue_all(called, rank->stream);
            GPU(cuGraphLaunch(graph, rank->stream));
            CHECK(turn > 0 || !tutti_comm_is_idle(rank->comm));
        }
        rank_barrier(rank);
    }
    batch_verify(called);
    batch_verify(replayed);
    CHECK(spy.on_other_threads > 0);
    GPU(cuGraphExecDestroy(graph));
    batch_destroy(called);
    batch_destroy(replayed);
}

/* Only rank 1's transport needs the calling thread, which makes all ranks block. */
static void capture_is_refused(struct rank *rank) {
    tutti_transport transport = spy_transport();
    CUgraph graph;
    transport.flags |= rank->index == 1 ? TUTTI_TRANSPORT_CALLING_THREAD : 0;
    CHECK_OK(spy_join(rank, &transport, "spy"));
    if (rank->index == 0) {
        GPU(cuStreamBeginCapture(rank->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK_STATUS(tutti_barrier(rank->comm, rank->stream), TUTTI_ERR_UNSUPPORTED);
        CHECK_ERROR_SAYS("a graph cannot capture");
        GPU(cuStreamEndCapture(rank->stream, &graph));
        GPU(cuGraphDestroy(graph));
    }
    batch_run_sample(rank);
    CHECK(spy.on_other_threads == 0);
}

/* Each rank has more pieces under way than there are slots. */
static void more_than_the_slots_hold(struct rank *rank) {
    const tutti_transport transport = spy_transport();
    struct call calls[2 * TUTTI_MAX_NODE_RANKS];
    size_t count = 0;
    CHECK_OK(spy_join(rank, &transport, "spy"));
    for (int peer = 0; peer < rank->size; peer++) {
        calls[count++] = (struct call){SEND, 1600000, TUTTI_U8, .root = peer};
        calls[count++] = (struct call){RECV, 1600000, TUTTI_U8, .root = peer};
    }
    batch_run_group(rank, calls, count);
}

/* Rank 1 is late, so both of rank 0's calls start. The first then goes on while the second waits,
   and must find its own GPU current. */
static void a_group_on_two_gpus(struct rank *rank) {
    enum { COUNT = 100000 };
    static int32_t values[COUNT];
    tutti_transport transport = spy_transport();
    struct rank on_gpu[] = {*rank, *rank};
    tutti_buffer *buffers[LENGTH(on_gpu)];
    transport.flags = TUTTI_TRANSPORT_CALLING_THREAD;
    on_gpu[1].device = !rank->device;
    values[COUNT - 1] = 1 + rank->index;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(spy_join(&on_gpu[i], &transport, "spy"));
        CHECK_OK(tutti_buffer_create(on_gpu[i].comm, COUNT, TUTTI_I32, &buffers[i]));
        CHECK_OK(tutti_buffer_upload(buffers[i], rank->index, values, COUNT));
    }
    if (rank->index == 0)
        CHECK_OK(tutti_group_begin());
    else
        clock_sleep_ms(200);
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_buffer_allreduce(on_gpu[i].comm, buffers[i], buffers[i], TUTTI_SUM, NULL));
    if (rank->index == 0)
        CHECK_OK(tutti_group_end());
    for (int i = 0; i < 2; i++) {
        CHECK_OK(tutti_buffer_download(buffers[i], rank->index, values, COUNT));
        CHECK(values[COUNT - 1] == 3);
        tutti_buffer_destroy(buffers[i]);
        rank_leave(&on_gpu[i]);
    }
    CHECK(spy.on_other_threads == 0);
}

enum { FLAGS = SPY_FLAGS | GPU_ONLY };

const struct test staging_tests[] = {
    {"staging warns once", one_warning, 2, .flags = FLAGS},
    {"staged calls are queued", calls_are_queued, 2, FLAGS, .settings = "TUTTI_LOG=off"},
    {"staging on the calling thread refuses a capture", capture_is_refused, 2, FLAGS,
     .settings = "TUTTI_LOG=off"},
    {"more staging than the slots hold", more_than_the_slots_hold, 5, SPY_FLAGS,
     .settings = "TUTTI_LOG=off"},
    {"a staged group on two GPUs", a_group_on_two_gpus, 2, SPY_FLAGS | SIM_ONLY,
     .settings = "TUTTI_LOG=off CUSIM_DEVICES=2"},
    {0},
};
