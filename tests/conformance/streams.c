/* Calls run in the order issued on any streams, and leave the caller's context alone. */
#include "conformance/chain.h"
#include "conformance/suite.h"
#include "support/clock.h"

enum { LINKS = 6 };

static const size_t counts[] = {19, 40009};

/* The other ranks' calls then pile up on their streams. */
static void lag(const struct rank *rank) {
    if (rank->index == rank->size - 1)
        clock_sleep_ms(10);
}

static void run_chains(struct rank *rank, const CUstream *streams, int stream_count) {
    for (size_t i = 0; i < LENGTH(counts); i++) {
        struct chain chain = chain_create(rank, counts[i], LINKS);
        lag(rank);
        for (int link = 0; link < LINKS; link++)
            chain_issue(&chain, link, streams[link % stream_count]);
        chain_verify(&chain, streams[(LINKS - 1) % stream_count]);
        chain_destroy(&chain);
    }
}

static void alternating_streams(struct rank *rank) {
    const CUstream streams[] = {rank->stream, gpu_stream_create()};
    run_chains(rank, streams, 1);
    run_chains(rank, streams, 2);
    gpu_stream_destroy(streams[1]);
}

static void default_streams(struct rank *rank) {
    const CUstream streams[] = {NULL, rank->stream, CU_STREAM_PER_THREAD, CU_STREAM_LEGACY};
    run_chains(rank, streams, 1);
    run_chains(rank, streams, LENGTH(streams));
}

/* The driver may hand out a destroyed stream's handle again, for a different stream. */
static void destroyed_streams(struct rank *rank) {
    for (size_t i = 0; i < LENGTH(counts); i++) {
        struct chain chain = chain_create(rank, counts[i], LINKS);
        lag(rank);
        for (int link = 0; link < LINKS - 1; link++) {
            CUstream stream = gpu_stream_create();
            chain_issue(&chain, link, stream);
            gpu_stream_destroy(stream);
        }
        chain_issue(&chain, LINKS - 1, rank->stream);
        chain_verify(&chain, rank->stream);
        chain_destroy(&chain);
    }
}

static void a_group_on_three_streams(struct rank *rank) {
    const CUstream streams[] = {rank->stream, gpu_stream_create(), gpu_stream_create()};
    for (size_t i = 0; i < 2 * LENGTH(counts); i++) {
        struct chain chain = chain_create(rank, counts[i / 2], LENGTH(streams));
        lag(rank);
        chain_issue_group(&chain, streams);
        chain_verify(&chain, streams[2]);
        chain_destroy(&chain);
    }
    gpu_stream_destroy(streams[1]);
    gpu_stream_destroy(streams[2]);
}

static void hold_the_stream(void *unused) {
    clock_sleep_ms(20);
}

/* The first call comes twice, so that it depends on itself. */
static void issue_dependent_group(const struct batch *batch, CUstream stream) {
    CHECK_OK(tutti_group_begin());
    batch_issue_all(batch, stream);
    CHECK_OK(batch_issue(batch, 0, stream));
    CHECK_OK(tutti_group_end());
}

/* Both ranks keep the order of issue, but each has a different stream held up, so the two groups
   must fit on a GPU together. Which blocks would be left out is chance, hence the rounds. The data
   is the number of calls, of which all but the first are transfers. */
static void two_groups_in_opposite_orders(struct rank *rank) {
    const struct call calls[] = {{ALLREDUCE, 300001, .type = TUTTI_F32},
                                 {SEND, 100001, TUTTI_F32, .root = !rank->index},
                                 {RECV, 100001, TUTTI_F32, .root = !rank->index}};
    const size_t count = *(const size_t *)rank->data;
    struct rank duplicates[] = {rank_duplicate(rank), rank_duplicate(rank)};
    struct batch *batches[LENGTH(duplicates)];
    for (int round = 0; round < 12; round++) {
        for (size_t i = 0; i < LENGTH(duplicates); i++)
            batches[i] = batch_create(&duplicates[i], &gpu_plain_memory, calls, count);
        GPU(cuLaunchHostFunc(duplicates[rank->index].stream, hold_the_stream, NULL));
        for (size_t i = 0; i < LENGTH(duplicates); i++)
            issue_dependent_group(batches[i], duplicates[i].stream);
        for (size_t i = 0; i < LENGTH(duplicates); i++)
            batch_verify(batches[i]);
        for (size_t i = 0; i < LENGTH(duplicates); i++)
            batch_destroy(batches[i]);
    }
    for (size_t i = 0; i < LENGTH(duplicates); i++)
        rank_destroy_duplicate(&duplicates[i]);
}

static void random_calls_on_random_streams(struct rank *rank) {
    enum { CALLS = 30 };
    const CUstream streams[] = {rank->stream, gpu_stream_create(), NULL};
    struct batch *batch = batch_create_random(rank, &gpu_plain_memory, CALLS, 1 << 20);
    lag(rank);
    for (size_t i = 0; i < CALLS; i++)
        CHECK_OK(batch_issue(batch, i, streams[random_below(&rank->own_random, LENGTH(streams))]));
    gpu_stream_destroy(streams[1]);
    batch_verify(batch);
    batch_destroy(batch);
}

/* The last rank does not call until the others have returned. */
static void calls_do_not_wait_for_peers(struct rank *rank) {
    const bool last = rank->index == rank->size - 1;
    struct batch *batch = batch_create_random(rank, &gpu_plain_memory, 8, 1 << 20);
    if (last)
        rank_barrier(rank);
    batch_issue_all(batch, rank->stream);
    if (!last)
        rank_barrier(rank);
    batch_verify(batch);
    batch_destroy(batch);
}

static void check_current(CUcontext expected) {
    CUcontext current = NULL;
    GPU(cuCtxGetCurrent(&current));
    CHECK(current == expected);
}

static void life_under_context(struct rank *rank, CUcontext context) {
    struct batch *batch = batch_create_random(rank, &gpu_plain_memory, 6, 1 << 20);
    GPU(cuCtxSetCurrent(context));
    rank_join(rank);
    check_current(context);
    for (size_t i = 0; i < 6; i++) {
        CHECK_OK(batch_issue(batch, i, i & 1 ? NULL : rank->stream));
        check_current(context);
    }
    CHECK_OK(tutti_comm_wait(rank->comm));
    check_current(context);

    GPU(cuCtxSetCurrent(gpu.context));
    batch_verify(batch);
    batch_destroy(batch);

    GPU(cuCtxSetCurrent(context));
    rank_leave(rank);
    check_current(context);
    GPU(cuCtxSetCurrent(gpu.context));
}

static void own_context_or_none(struct rank *rank) {
    life_under_context(rank, rank->index & 1 ? gpu.context : NULL);
}

static void another_gpus_context(struct rank *rank) {
    CUdevice other = 0;
    CUcontext context = NULL;
    int count = 1;
    GPU(cuDeviceGetCount(&count));
    GPU(cuDeviceGet(&other, (rank->device + 1) % count));
    GPU(cuDevicePrimaryCtxRetain(&context, other));
    life_under_context(rank, context);
    GPU(cuDevicePrimaryCtxRelease(other));
}

static void another_gpus_stream(struct rank *rank) {
    CUdevice other = 0;
    CUcontext context = NULL, own = NULL;
    GPU(cuDeviceGet(&other, !rank->device));
    GPU(cuDevicePrimaryCtxRetain(&context, other));
    GPU(cuCtxGetCurrent(&own));
    GPU(cuCtxSetCurrent(context));
    CUstream stream = gpu_stream_create();
    CHECK_STATUS(tutti_barrier(rank->comm, stream), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("primary context");
    CHECK_OK(tutti_group_begin());
    CHECK_STATUS(tutti_barrier(rank->comm, stream), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("primary context");
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ARGUMENT);
    gpu_stream_destroy(stream);
    GPU(cuCtxSetCurrent(own));
    GPU(cuDevicePrimaryCtxRelease(other));
    batch_run_sample(rank);
}

static const size_t collectives_alone = 1, with_transfers = 3;

const struct test stream_tests[] = {
    {"alternating streams", alternating_streams, .flags = GPU_ONLY | LIGHT},
    {"default streams", default_streams, .flags = GPU_ONLY},
    {"streams destroyed between calls", destroyed_streams, .flags = GPU_ONLY},
    {"random calls on random streams", random_calls_on_random_streams, .flags = GPU_ONLY},
    {"a group on three streams", a_group_on_three_streams, 3, .flags = GPU_ONLY},
    {"calls do not wait for peers", calls_do_not_wait_for_peers, .flags = GPU_ONLY | BEYOND_NCCL},
    {"two groups start in opposite orders", two_groups_in_opposite_orders, 2, GPU_ONLY | NO_COMM,
     .data = &collectives_alone},
    {"two groups with transfers start in opposite orders", two_groups_in_opposite_orders, 2,
     GPU_ONLY | NO_COMM, .data = &with_transfers},
    {"the current context, or none, is kept", own_context_or_none, 2, .flags = GPU_ONLY | NO_COMM},
    {"another GPU's stream is refused", another_gpus_stream, 2, SIM_ONLY | OWN_PROCESSES,
     .settings = "CUSIM_DEVICES=2"},
    {"another GPU's context is kept", another_gpus_context, 2, .settings = "CUSIM_DEVICES=2",
     .flags = SIM_ONLY | NO_COMM | OWN_PROCESSES},
    {0},
};
