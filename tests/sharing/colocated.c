/* Ranks of one process on one GPU. */
#include <stdatomic.h>
#include <string.h>

#include "sharing/suite.h"
#include "support/clock.h"
#include "support/cusim.h"
#include "support/graph.h"
#include "support/threads.h"

/* If a peer's kernel were waiting for this rank's, the first of these would never end. */
static void run_between_synchronisations(struct rank *rank, struct batch *batch, int late) {
    if (rank->index == late)
        clock_sleep_ms(5);
    GPU(cuCtxSynchronize());
    batch_issue_group(batch, rank->stream);
    GPU(cuCtxSynchronize());
    batch_verify(batch);
    batch_destroy(batch);
}

static void synchronising_collectives(struct rank *rank) {
    rank_join(rank);
    for (int round = 0; round < 12; round++)
        run_between_synchronisations(
            rank, batch_create_random(rank, &gpu_plain_memory, 1 + round % 3, 20000),
            round % rank->size);
}

/* The last rank takes no part, so a joint launch must not wait for it. */
static void synchronising_pairs(struct rank *rank) {
    rank_join(rank);
    for (int round = 0; round < 4; round++) {
        const struct call call = {rank->index == round % 2 ? SEND : RECV, 30001, TUTTI_I16,
                                  .root = !rank->index};
        run_between_synchronisations(
            rank, batch_create(rank, &gpu_plain_memory, &call, rank->index < 2), round / 2);
    }
}

/* More work than a launch's arguments hold, though no rank's alone is. */
static void a_large_group(struct rank *rank) {
    rank_join(rank);
    run_between_synchronisations(rank, batch_create_random(rank, &gpu_plain_memory, 110, 256), 0);
}

static void different_groups(struct rank *rank) {
    rank_join(rank);
    for (int round = 0; round < 6; round++) {
        struct batch *batch = batch_create_random(rank, &gpu_plain_memory, 4, 20000);
        ((round + 1) >> rank->index & 1 ? batch_issue_group : batch_issue_all)(batch, rank->stream);
        batch_verify(batch);
        batch_destroy(batch);
    }
}

/* Rank 0 replays a graph where the others make eager calls. */
static void a_graph_of_its_own(struct rank *rank) {
    CUgraphExec executable = NULL;
    rank_join(rank);
    struct batch *batch = batch_create_random(rank, &gpu_plain_memory, 3, 20000);
    if (rank->index == 0) {
        GPU(cuStreamBeginCapture(rank->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        batch_issue_all(batch, rank->stream);
        executable = end_capture(rank->stream);
    }
    for (int round = 0; round < 3; round++) {
        batch_load(batch);
        if (executable)
            GPU(cuGraphLaunch(executable, rank->stream));
        else
            batch_issue_all(batch, rank->stream);
        GPU(cuStreamSynchronize(rank->stream));
        batch_verify(batch);
    }
    if (executable)
        GPU(cuGraphExecDestroy(executable));
    batch_destroy(batch);
}

static void different_calls(struct rank *rank) {
    rank_join(rank);
    struct memory memory = memory_create(&gpu_plain_memory, 64);
    rank_barrier(rank);
    tutti_status status =
        tutti_allreduce(rank->comm, memory.address, memory.address, 7 + (rank->index == 1),
                        TUTTI_F32, TUTTI_SUM, rank->stream);
    CHECK_STATUS(status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status, TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("allreduce(8 x f32, sum)");
    rank_barrier(rank);
    memory_destroy(&memory);
}

/* Its peer is still waiting on the host, or has yet to call. */
static void a_rank_leaves(struct rank *rank) {
    rank_join(rank);
    if (rank->index == 1) {
        clock_sleep_ms(10);
        return;
    }
    tutti_status status = tutti_barrier(rank->comm, rank->stream);
    CHECK_STATUS(status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status, TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("rank 1 ");
}

/* Ranks 0 and 2 share a GPU. Rank 2's stream gets to its second receive only once rank 0's group
   has reached rank 1, so one kernel for both would never start. */
static void an_indirect_dependency(struct rank *rank) {
    const struct call calls[][2] = {{{SEND, 99, .root = 1}, {SEND, 99, .root = 2}},
                                    {{RECV, 99, .root = 0}, {SEND, 99, .root = 2}},
                                    {{RECV, 99, .root = 1}, {RECV, 99, .root = 0}}};
    rank_join(rank);
    struct batch *batch = batch_create(rank, &gpu_plain_memory, calls[rank->index], 2);
    (rank->index == 0 ? batch_issue_group : batch_issue_all)(batch, rank->stream);
    batch_verify(batch);
    batch_destroy(batch);
}

static atomic_int warnings;

static void count_warning(void *unused, tutti_log_level level, const char *text) {
    warnings += strstr(text, "which is late") != NULL;
}

/* As under a lock of the program's own. Each warning stands for a wait of 5 seconds. */
static void one_at_a_time(struct rank *rank) {
    CHECK_OK(tutti_log_set_callback(count_warning, NULL));
    rank_join(rank);
    for (int call = 0; call < 6 * rank->size; call++) {
        if (call % rank->size == rank->index)
            CHECK_OK(tutti_barrier(rank->comm, rank->stream));
        rank_barrier(rank);
    }
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK_THAT(warnings == 3, "there were %d warnings", warnings);
}

static tutti_comm *local_comm(const int *devices, int size) {
    const tutti_config config = rank_config();
    tutti_comm *comm;
    CHECK_OK(tutti_comm_create_local(devices, size, &config, &comm));
    return comm;
}

static void finish(tutti_comm *comm) {
    CHECK_OK(tutti_comm_wait(comm));
    tutti_comm_destroy(comm);
}

/* The ranks that share a default stream are not neighbours, and no pipe holds a whole transfer. */
static void a_ring_on_default_streams(struct rank *process) {
    enum { RANKS = 4, BYTES = 40000 };
    static unsigned char values[BYTES];
    tutti_comm *comm = local_comm((int[]){0, 1, 0, 1}, RANKS);
    tutti_buffer *send, *recv;
    CHECK_OK(tutti_buffer_create(comm, BYTES, TUTTI_U8, &send));
    CHECK_OK(tutti_buffer_create(comm, BYTES, TUTTI_U8, &recv));
    for (int rank = 0; rank < RANKS; rank++)
        CHECK_OK(tutti_buffer_upload(send, rank, memset(values, rank + 1, BYTES), BYTES));
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < RANKS; rank++) {
        tutti_comm *member = tutti_comm_member(comm, rank);
        CHECK_OK(tutti_send(member, tutti_buffer_pointer(send, rank), BYTES, TUTTI_U8,
                            (rank + 1) % RANKS, NULL));
        CHECK_OK(tutti_recv(member, tutti_buffer_pointer(recv, rank), BYTES, TUTTI_U8,
                            (rank + RANKS - 1) % RANKS, NULL));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(comm));
    for (int rank = 0; rank < RANKS; rank++) {
        CHECK_OK(tutti_buffer_download(recv, (rank + 1) % RANKS, values, BYTES));
        CHECK(memory_first_other(values, BYTES, (unsigned char)(rank + 1)) == BYTES);
    }
    tutti_buffer_destroy(send);
    tutti_buffer_destroy(recv);
    finish(comm);
}

/* Rank 0 launches with rank 1, whose stream must still get the pair's call first, as rank 2's
   does. */
static void two_communicators_in_a_group(struct rank *process) {
    tutti_comm *all = local_comm((int[]){0, 0, 1}, 3), *pair = local_comm((int[]){0, 1}, 2);
    const tutti_stream streams[] = {process->stream, gpu_stream_create(), NULL};
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < 3; rank++) {
        if (rank > 0)
            CHECK_OK(tutti_barrier(tutti_comm_member(pair, rank - 1), streams[rank]));
        CHECK_OK(tutti_barrier(tutti_comm_member(all, rank), streams[rank]));
    }
    CHECK_OK(tutti_group_end());
    finish(all);
    finish(pair);
    gpu_stream_destroy(streams[1]);
}

/* Both end with two calls made, but a kernel for both would wait for rank 1's first. */
static void a_rank_is_a_call_ahead(struct rank *process) {
    tutti_comm *comm = local_comm((int[]){0, 0}, 2);
    const tutti_stream streams[] = {process->stream, gpu_stream_create()};
    CHECK_OK(tutti_barrier(tutti_comm_member(comm, 1), streams[1]));
    CHECK_OK(tutti_group_begin());
    for (int call = 0; call < 3; call++)
        CHECK_OK(tutti_barrier(tutti_comm_member(comm, call % 2), streams[call % 2]));
    CHECK_OK(tutti_group_end());
    finish(comm);
    gpu_stream_destroy(streams[1]);
}

enum { LONG_CALLS = 4, LONG_BYTES = 128 << 10 };
#define SHORT_QUEUES                                                                               \
    "TUTTI_LOG=off TUTTI_COPY_ENGINE_LIMIT=1K TUTTI_CHUNK_SIZE=8K "                                \
    "CUSIM_MACHINE=no-peers CUSIM_QUEUE_DEPTH=64"

/* One rank's copies would fill its streams before the other's are queued. */
static void a_group_of_long_calls(struct rank *process) {
    static unsigned char values[LONG_BYTES];
    tutti_comm *comm = local_comm((int[]){0, 1}, 2);
    tutti_buffer *buffer;
    CHECK_OK(tutti_buffer_create(comm, LONG_BYTES, TUTTI_U8, &buffer));
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(tutti_buffer_upload(buffer, rank, memset(values, 1, LONG_BYTES), LONG_BYTES));
    CHECK_OK(tutti_group_begin());
    for (int call = 0; call < 2 * LONG_CALLS; call++) {
        void *data = tutti_buffer_pointer(buffer, call % 2);
        CHECK_OK(tutti_allreduce(tutti_comm_member(comm, call % 2), data, data, LONG_BYTES,
                                 TUTTI_U8, TUTTI_SUM, NULL));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(comm));
    CHECK_OK(tutti_buffer_download(buffer, 1, values, LONG_BYTES));
    CHECK(memory_first_other(values, LONG_BYTES, 1 << LONG_CALLS) == LONG_BYTES);
    tutti_buffer_destroy(buffer);
    finish(comm);
}

/* The first communicator fills its streams before the second's calls are queued. */
static void long_calls_of_two_communicators(struct rank *rank) {
    const tutti_stream streams[] = {rank->stream, gpu_stream_create()};
    struct memory memory = memory_create(&gpu_plain_memory, 2 * LONG_BYTES);
    tutti_comm *comms[] = {rank->comm, NULL};
    CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &comms[1]));
    CHECK_OK(tutti_group_begin());
    for (int call = 0; call < 2 * LONG_CALLS; call++) {
        const int which = call % 2;
        char *data = (char *)memory.address + which * LONG_BYTES;
        CHECK_OK(tutti_allreduce(comms[which], data, data, LONG_BYTES, TUTTI_U8, TUTTI_SUM,
                                 streams[which]));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(rank->comm));
    finish(comms[1]);
    memory_destroy(&memory);
    gpu_stream_destroy(streams[1]);
}

/* Part of the call is on other streams by then. */
static void a_long_call_fails_midway(struct rank *rank) {
    static unsigned char values[LONG_BYTES];
    struct memory memory = memory_create(&gpu_plain_memory, LONG_BYTES);
    CUSIM(cusim_fail_call)(rank->index == 0 ? 30 : 0);
    const tutti_status status = tutti_allreduce(rank->comm, memory.address, memory.address,
                                                LONG_BYTES, TUTTI_U8, TUTTI_SUM, rank->stream);
    CHECK(tutti_status_is_fatal(rank->index == 0 ? status : tutti_comm_wait(rank->comm)));
    GPU(cuStreamSynchronize(rank->stream));
    memset(values, 7, LONG_BYTES);
    GPU(cuMemcpyAsync((CUdeviceptr)memory.address, (CUdeviceptr)values, LONG_BYTES, rank->stream));
    GPU(cuCtxSynchronize());
    GPU(cuMemcpyAsync((CUdeviceptr)values, (CUdeviceptr)memory.address, LONG_BYTES, rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    CHECK(memory_first_other(values, LONG_BYTES, 7) == LONG_BYTES);
    memory_destroy(&memory);
}

struct plan {
    void (*body)(struct rank *rank);
    int threads;
};

static void on_threads(struct rank *process) {
    const struct plan *plan = process->data;
    threads_run(process, plan->threads, plan->body);
}

#define COLOCATED(name, body, threads, gpus)                                                       \
    {                                                                                              \
        name, on_threads, 1, GPU_ONLY | NO_COMM | OWN_PROCESSES | LIGHT,                           \
            MIXED " TUTTI_LOG=off CUSIM_DEVICES=" #gpus " " INDEPENDENT_STREAMS,                   \
            .data = &(const struct plan) {                                                         \
            body, threads                                                                          \
        }                                                                                          \
    }

#define ONE_THREAD(name, body, flags)                                                              \
    {                                                                                              \
        name, body, 1, SIM_ONLY | NO_COMM | OWN_PROCESSES | (flags),                               \
            .settings = MIXED " TUTTI_LOG=off CUSIM_DEVICES=2"                                     \
    }

const struct test colocated_tests[] = {
    COLOCATED("threads synchronise the GPU around collectives", synchronising_collectives, 3, 1),
    COLOCATED("threads synchronise the GPU around a send", synchronising_pairs, 3, 1),
    COLOCATED("threads make a large group", a_large_group, 3, 1),
    COLOCATED("threads group their calls differently", different_groups, 3, 1),
    COLOCATED("threads on two simulated GPUs, two on each", different_groups, 4, 2),
    COLOCATED("a thread has a graph of its own", a_graph_of_its_own, 2, 1),
    COLOCATED("threads make different calls", different_calls, 3, 1),
    COLOCATED("a thread leaves while it is needed", a_rank_leaves, 2, 1),
    COLOCATED("a thread's group is needed by way of another GPU", an_indirect_dependency, 3, 2),
    {"threads call one at a time", on_threads, 1, SIM_ONLY | NO_COMM | OWN_PROCESSES | LONG,
     MIXED " TUTTI_LOG=warn CUSIM_DEVICES=1", .data = &(const struct plan){one_at_a_time, 3}},
    ONE_THREAD("one thread makes a ring on default streams", a_ring_on_default_streams, 0),
    ONE_THREAD("one thread groups two communicators", two_communicators_in_a_group, 0),
    ONE_THREAD("one thread has a rank a call ahead", a_rank_is_a_call_ahead, LONG),
    {"long calls: one thread groups them for two GPUs", a_group_of_long_calls, 1,
     SIM_ONLY | NO_COMM | OWN_PROCESSES, .settings = SHORT_QUEUES},
    {"long calls: two communicators in a group", long_calls_of_two_communicators, 2,
     SIM_ONLY | OWN_PROCESSES, .settings = SHORT_QUEUES},
    {"long calls: a launch fails midway", a_long_call_fails_midway, 2, SIM_ONLY | OWN_PROCESSES,
     .settings = SHORT_QUEUES " CUSIM_FAIL_FUNCTION=cuLaunchKernelEx"},
    {0},
};
