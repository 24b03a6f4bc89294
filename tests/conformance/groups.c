/* A group changes neither what its calls give, nor what the peers see. */
#include <string.h>

#include "conformance/suite.h"
#include "support/reference.h"
#include "support/threads.h"
#include "support/worker.h"

enum { CALLS = 30 };

/* Rank 0 groups all, rank 1 nothing, and the others open and close nested groups at random. */
static void grouped_differently(struct rank *rank) {
    struct batch *batch =
        batch_create_random(rank, memory_plain(rank->device), CALLS, *(const size_t *)rank->data);
    int depth = 0;
    for (size_t i = 0; i < CALLS; i++) {
        if (rank->index != 1 && (random_one_in(&rank->own_random, 3) || i == 0)) {
            CHECK_OK(tutti_group_begin());
            depth++;
        }
        CHECK_OK(batch_issue(batch, i, rank->stream));
        for (; depth > (rank->index == 0) && random_one_in(&rank->own_random, 3); depth--)
            CHECK_OK(tutti_group_end());
    }
    for (; depth > 0; depth--)
        CHECK_OK(tutti_group_end());
    batch_verify(batch);
    batch_destroy(batch);
}

/* On a GPU, a group of calls that each get a channel of their own has a kernel of its own. */
static void one_rank_groups_small_calls(struct rank *rank) {
    struct call calls[] = {{ALLREDUCE, 9, .type = TUTTI_F32},
                           {ALLGATHER, 5, .type = TUTTI_U8},
                           {REDUCE_SCATTER, 3, .type = TUTTI_I64}};
    for (size_t count = 2; count <= LENGTH(calls); count++) {
        (rank->index == 0 ? batch_run_group : batch_run)(rank, calls, count);
        batch_run(rank, calls, 1);
    }
}

/* On a GPU, they run side by side if all ranks group them alike. */
static void medium_calls_in_a_group(struct rank *rank) {
    for (size_t count = 2; count <= 20; count += 6) {
        struct batch *batch =
            batch_create_random(rank, memory_plain(rank->device), count, 96 << 10);
        batch_issue_group(batch, rank->stream);
        batch_verify(batch);
        batch_destroy(batch);
    }
}

/* Rank 0's group has equal calls, but starts one call later than the others'. */
static void equal_groups_at_different_calls(struct rank *rank) {
    struct call calls[9];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = (struct call){ALLREDUCE, 2000, .type = TUTTI_I32};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    const size_t first = rank->index == 0, last = first + LENGTH(calls) - 2;
    for (size_t i = 0; i < LENGTH(calls); i++) {
        if (i == first)
            CHECK_OK(tutti_group_begin());
        CHECK_OK(batch_issue(batch, i, rank->stream));
        if (i == last)
            CHECK_OK(tutti_group_end());
    }
    batch_verify(batch);
    batch_destroy(batch);
}

static void only_the_outermost_end_runs(struct rank *rank) {
    struct memory memory = memory_create(memory_plain(rank->device), 2);
    memory_fill(&memory, 1);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_allreduce(rank->comm, memory.address, memory.address, 1, TUTTI_U8, TUTTI_SUM,
                             rank->stream));
    CHECK_OK(tutti_group_end());
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_USAGE);
    memory_fill(&memory, 2);
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(rank->comm));
    memory_download(&memory);
    CHECK(memory.image[0] == 2 * rank->size && memory.image[1] == 2);
    memory_destroy(&memory);
}

static void more_than_the_arguments_hold(struct rank *rank) {
    struct batch *batch = batch_create_random(rank, memory_plain(rank->device), 300, 256);
    batch_issue_group(batch, rank->stream);
    batch_verify(batch);
    batch_destroy(batch);
}

enum { SLOTS = 5 };

/* The call reads one slot, writes another, and may take its scalar from a third. */
static void issue_on_slots(struct rank *rank, const struct memory *slots) {
    const size_t bytes = slots->bytes / SLOTS, from = random_below(&rank->own_random, SLOTS);
    const size_t to = (from + 1 + random_below(&rank->own_random, 2)) % SLOTS;
    const unsigned char *scalar = slots->address + (from + 3) % SLOTS * bytes;
    struct call call = call_of(rank, random_below(&rank->shared_random, COLLECTIVE_COUNT),
                               bytes / sizeof(uint64_t) - (size_t)rank->size, TUTTI_U64);
    const bool scaled = random_one_in(&rank->shared_random, 3);
    call.count = random_one_in(&rank->shared_random, 2)
                     ? call.count
                     : call_random_count(&rank->shared_random, call.count);
    call.offset_seed = 0;
    if (scaled)
        CHECK_OK(tutti_op_create_scaled_sum(rank->comm, scalar, call.type, TUTTI_SCALAR_DEVICE,
                                            &call.op));
    CHECK_OK(call_issue(&call, rank, slots->address + from * bytes, slots->address + to * bytes,
                        rank->stream));
    if (scaled)
        CHECK_OK(tutti_op_destroy(rank->comm, call.op));
}

/* The rank is a copy, so that a second run draws the same. */
static struct memory run_on_slots(struct rank rank, bool grouped) {
    struct memory slots =
        memory_create(memory_plain(rank.device), SLOTS * *(const size_t *)rank.data);
    for (size_t i = 0; i < slots.bytes; i += sizeof(uint64_t))
        memcpy(slots.image + i, &(uint64_t){random_next(&rank.own_random)}, sizeof(uint64_t));
    memory_upload(&slots);
    if (grouped)
        CHECK_OK(tutti_group_begin());
    for (int i = 0; i < CALLS; i++)
        issue_on_slots(&rank, &slots);
    if (grouped)
        CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(rank.comm));
    memory_download(&slots);
    return slots;
}

/* Calls read and overwrite each other's inputs and results. One by one is the reference. */
static void dependent_collectives(struct rank *rank) {
    struct memory expected = run_on_slots(*rank, false), actual = run_on_slots(*rank, true);
    const size_t bad =
        reference_first_difference(TUTTI_U8, expected.image, actual.image, actual.bytes);
    CHECK_THAT(bad == actual.bytes, "byte %zu differs from that of ungrouped calls", bad);
    memory_destroy(&expected);
    memory_destroy(&actual);
}

static void two_communicators(struct rank *rank) {
    struct rank duplicate = rank_duplicate(rank);
    struct batch *first =
        batch_create_random(rank, memory_plain(rank->device), CALLS / 2, 64 << 10);
    struct batch *second =
        batch_create_random(&duplicate, memory_plain(rank->device), CALLS / 2, 64 << 10);
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < CALLS / 2; i++) {
        CHECK_OK(batch_issue(first, i, rank->stream));
        CHECK_OK(batch_issue(second, i, rank->index % 2 ? rank->stream : duplicate.stream));
    }
    CHECK_OK(tutti_group_end());
    batch_verify(first);
    batch_verify(second);
    batch_destroy(first);
    batch_destroy(second);
    rank_destroy_duplicate(&duplicate);
}

struct driven {
    struct rank *rank;
    struct batch *batch;
};

static void create_all(const struct driven *all, int size) {
    const tutti_config config = rank_config();
    tutti_id id;
    CHECK_OK(tutti_id_create(&id));
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < size; i++)
        CHECK(tutti_comm_create(&id, i, size, all[i].rank->device, &config, &all[i].rank->comm) ==
              TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_group_end());
}

static void issue_all(const struct driven *all, int size) {
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < size; i++)
        batch_issue_all(all[i].batch, all[i].rank->stream);
    CHECK_OK(tutti_group_end());
}

/* Rank 0's thread makes every rank's calls. The other threads only fill and check buffers. */
static void driven_rank(struct rank *rank) {
    struct call calls[CALLS] = {
        {RECV, 70001, TUTTI_F32, .root = (rank->index + 1) % rank->size},
        {SEND, 70001, TUTTI_F32, .root = (rank->index + rank->size - 1) % rank->size}};
    for (size_t i = 2; i < CALLS; i++)
        calls[i] = call_random(rank, 256 << 10);
    struct driven own = {rank, batch_create(rank, memory_plain(rank->device), calls, CALLS)};
    struct driven all[TUTTI_MAX_NODE_RANKS];
    rank_allgather(rank, &own, all, sizeof own);
    if (rank->index == 0) {
        create_all(all, rank->size);
        issue_all(all, rank->size);
    }
    rank_barrier(rank);
    rank_adopt(rank);
    batch_verify(own.batch);
    batch_destroy(own.batch);
}

static void one_thread_drives_all(struct rank *rank) {
    if (options.on_nccl && options.platform == PLATFORM_CUDA)
        worker_skip("NCCL does not start for ranks of one process that share a GPU");
    else
        threads_run(rank, 3, driven_rank);
}

static const size_t tiny = 1 << 10, some_steps = 24 << 10, large = 512 << 10;

const struct test group_tests[] = {
    {"ranks group differently, mixed", grouped_differently, .settings = MIXED, .data = &some_steps},
    {"dependent collectives in a group, mixed", dependent_collectives, .settings = MIXED,
     .data = &some_steps},
    {"ranks group differently, tiny", grouped_differently, .flags = LIGHT, .data = &tiny},
    {"dependent collectives in a group, tiny", dependent_collectives, .data = &tiny},
    {"one rank groups small calls", one_rank_groups_small_calls, .ranks = 3},
    {"medium calls in a group", medium_calls_in_a_group, .flags = LIGHT},
    {"equal groups at different calls", equal_groups_at_different_calls, .ranks = 3},
    {"only the outermost end runs a group", only_the_outermost_end_runs, .ranks = 3},
    {"ranks group differently, large", grouped_differently, 3, .data = &large},
    {"dependent collectives in a group, large", dependent_collectives, 3, .data = &large},
    {"300 collectives in a group", more_than_the_arguments_hold, .ranks = 3},
    {"two communicators in a group", two_communicators, .ranks = 3},
    {"one thread drives all ranks", one_thread_drives_all, 1, NO_COMM | OWN_PROCESSES,
     .settings = INDEPENDENT_STREAMS},
    {0},
};
