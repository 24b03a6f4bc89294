/* What a communicator takes from its user: memory and thread blocks. */
#include "api/suite.h"
#include "support/clock.h"
#include "support/gpu.h"

#define MIB ((size_t)1 << 20)

static void memory_limits(struct rank *rank) {
    size_t on_gpu = SIZE_MAX, on_host = SIZE_MAX, later = 0;
    CHECK_OK(tutti_comm_memory(rank->comm, &on_gpu, &on_host));
    CHECK(on_host > 0 && (on_gpu > 0) == (rank->device != TUTTI_HOST));
    CHECK_THAT(rank->size == 1 ? on_gpu + on_host < MIB : on_gpu <= 64 * MIB && on_host <= 16 * MIB,
               "it holds %zu bytes on the GPU and %zu on the host", on_gpu, on_host);
    batch_run_sample(rank);
    CHECK_OK(tutti_comm_memory(rank->comm, &later, NULL));
    CHECK(later == on_gpu);
    CHECK_OK(tutti_comm_memory(rank->comm, NULL, &later));
    CHECK(later == on_host);
}

/* The simulated driver counts each process apart. */
static size_t sharers_of_gpu(struct rank *rank) {
    return options.platform == PLATFORM_SIM ? 1 : (size_t)rank_subset(rank, rank->device, 0).size;
}

static size_t free_bytes_at_rest(const struct rank *rank) {
    rank_barrier(rank);
    const size_t bytes = gpu_free_bytes();
    rank_barrier(rank);
    return bytes;
}

/* The rank's first communicator has already loaded the kernels. The driver hands out memory in
   granules, so small communicators are measured many at a time. */
static void memory_by_the_driver(struct rank *rank) {
    struct rank children[16];
    const size_t count = rank->size == 1 ? LENGTH(children) : 1, granule = 2 * MIB;
    const size_t sharers = sharers_of_gpu(rank), before = free_bytes_at_rest(rank);
    size_t claimed = 0;
    for (size_t i = 0; i < count; i++)
        children[i] = rank_split(rank, 0, 0);
    const size_t taken = (before - free_bytes_at_rest(rank)) / sharers;
    CHECK_OK(tutti_comm_memory(children[0].comm, &claimed, NULL));
    claimed *= count;
    CHECK_THAT(taken <= claimed + 2 * granule && claimed <= taken + 2 * granule,
               "the driver gave a rank %zu bytes, but it claims %zu", taken, claimed);
    for (size_t i = 0; i < count; i++)
        rank_leave(&children[i]);
}

enum { MAX_BLOCKS = 2, COMMS = 4 };

/* Rank 0 queues a call on each communicator, and rank 1 answers the last first. That one finds room
   on rank 0's GPU only if each of the others has kept to its cap. */
static void fill_the_gpu(struct rank *rank, struct rank *duplicates, const struct call *call) {
    struct batch *batches[COMMS];
    for (int i = 0; i < COMMS; i++)
        batches[i] = batch_create(&duplicates[i], memory_plain(rank->device), call, 1);
    for (int i = 0; i < COMMS && rank->index == 0; i++) {
        batch_issue_all(batches[i], duplicates[i].stream);
        clock_sleep_ms(20);
    }
    rank_barrier(rank);
    for (int i = COMMS - 1; i >= 0; i--) {
        if (rank->index == 1)
            batch_issue_all(batches[i], duplicates[i].stream);
        batch_verify(batches[i]);
    }
    for (int i = 0; i < COMMS; i++)
        batch_destroy(batches[i]);
}

static void blocks_are_capped(struct rank *rank) {
    const struct call calls[] = {
        {ALLREDUCE, 8000, .type = TUTTI_I32},
        {ALLREDUCE, 600001, .type = TUTTI_I32},
        {ALLTOALLV, 100001, .type = TUTTI_I32},
        {rank->index == 0 ? RECV : SEND, 600001, TUTTI_I32, .root = !rank->index}};
    struct rank duplicates[COMMS];
    tutti_config config = rank_config();
    config.max_blocks = MAX_BLOCKS;
    CHECK_OK(rank_try_join(rank, &config));
    for (int i = 0; i < COMMS; i++) {
        duplicates[i] = rank_split(rank, 0, 0);
        duplicates[i].stream = gpu_stream_create();
    }
    for (size_t i = 0; i < LENGTH(calls); i++)
        fill_the_gpu(rank, duplicates, &calls[i]);
    for (int i = 0; i < COMMS; i++)
        rank_destroy_duplicate(&duplicates[i]);
}

const struct test cost_tests[] = {
    {"memory limits", memory_limits, .ranks = 1},
    {"memory as the driver counts it", memory_by_the_driver, 1, .flags = GPU_ONLY},
    {"memory limits", memory_limits, .ranks = 8},
    {"memory as the driver counts it", memory_by_the_driver, 8, .flags = GPU_ONLY},
    {"memory limits on large GPUs", memory_limits, 8, SIM_ONLY | OWN_PROCESSES,
     .settings = "CUSIM_SMS=132 CUSIM_DEVICES=8"},
    {"memory limits on one large GPU", memory_limits, 8, SIM_ONLY | OWN_PROCESSES,
     .settings = "CUSIM_SMS=132 CUSIM_DEVICES=1"},
    /* Four SMs hold eight blocks, of which a communicator would take four. */
    {"max_blocks caps the grid", blocks_are_capped, 2, SIM_ONLY | NO_COMM | OWN_PROCESSES,
     .settings = "CUSIM_SMS=4 CUSIM_DEVICES=2"},
    {0},
};
