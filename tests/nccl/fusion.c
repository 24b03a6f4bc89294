/* Groups that go to NCCL whole. The double runs a group in reverse, and hangs if ranks differ. */
#include "nccl/suite.h"
#include "support/graph.h"

enum { CALLS = 40, PER_LAUNCH = 32 };

static int launches_of(struct rank *rank, const struct call *calls, size_t count) {
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, count);
    const int before = nccl_double()->launches;
    batch_issue_group(batch, rank->stream);
    const int launches = nccl_double()->launches - before;
    batch_verify(batch);
    batch_load(batch);
    begin_capture(rank->stream);
    batch_issue_group(batch, rank->stream);
    CUgraphExec graph = end_capture(rank->stream);
    GPU(cuGraphLaunch(graph, rank->stream));
    batch_verify(batch);
    GPU(cuGraphExecDestroy(graph));
    batch_destroy(batch);
    return launches;
}

static void a_group_is_one_launch(struct rank *rank) {
    static const struct call unrooted[] = {{ALLREDUCE, 100, .type = TUTTI_I32},
                                           {ALLGATHER, 7, .type = TUTTI_F16},
                                           {ALLTOALL, 9, TUTTI_U8, .in_place = true},
                                           {REDUCE_SCATTER, 5000, .type = TUTTI_U64},
                                           {ALLTOALL, 9000, .type = TUTTI_F32}};
    struct call calls[CALLS];
    rank_join(rank);
    CHECK(launches_of(rank, unrooted, LENGTH(unrooted)) == 1);
    for (int i = 0; i < CALLS; i++)
        calls[i] = (struct call){ALLREDUCE, 1 + (size_t)i, .type = TUTTI_I32};
    CHECK(launches_of(rank, calls, PER_LAUNCH) == 1);
    CHECK(launches_of(rank, calls, CALLS) == 2);
    for (int reduces = 0; reduces < 2; reduces++) {
        for (int i = 0; i < CALLS; i++)
            calls[i] = (struct call){reduces ? REDUCE : BROADCAST, 1 + (size_t)i, TUTTI_I32,
                                     .root = i % rank->size};
        CHECK(launches_of(rank, calls, (size_t)rank->size) == 1);
        CHECK(launches_of(rank, calls, 2 * (size_t)rank->size) == 2);
    }
}

static void one_by_one_by_default(struct rank *rank) {
    static const struct call sum = {ALLREDUCE, 100, .type = TUTTI_I32};
    rank_join(rank);
    CHECK(launches_of(rank, (struct call[]){sum, sum, sum}, 3) == 3);
}

/* All begin as 1. */
static int32_t *make_values(size_t count) {
    CUdeviceptr values = 0;
    GPU(cuMemAlloc(&values, count * sizeof(int32_t)));
    for (size_t i = 0; i < count; i++)
        gpu_copy((int32_t *)values + i, &(int32_t){1}, sizeof(int32_t));
    return (int32_t *)values;
}

static void add(const struct rank *rank, const int32_t *from, int32_t *to) {
    CHECK_OK(tutti_allreduce(rank->comm, from, to, 1, TUTTI_I32, TUTTI_SUM, rank->stream));
}

/* Only the root sees that the last two overlap. */
static void overlapping_calls_keep_their_order(struct rank *rank) {
    static const int32_t expected[] = {1, 4, 4, 2, 16, 16};
    int32_t got[LENGTH(expected) + 1];
    rank_join(rank);
    int32_t *values = make_values(LENGTH(got)), *at_root = rank->index == 0 ? values + 6 : NULL;
    CHECK_OK(tutti_group_begin());
    add(rank, values, values + 1);
    add(rank, values, values + 3);
    add(rank, values + 1, values + 2);
    add(rank, values + 3, values + 1);
    add(rank, values + 2, values + 4);
    add(rank, values + 4, values + 4);
    CHECK_OK(
        tutti_reduce(rank->comm, values + 1, at_root, 1, TUTTI_I32, TUTTI_SUM, 0, rank->stream));
    CHECK_OK(
        tutti_reduce(rank->comm, values + 4, at_root, 1, TUTTI_I32, TUTTI_MAX, 0, rank->stream));
    CHECK_OK(tutti_broadcast(rank->comm, at_root, values + 5, 1, TUTTI_I32, 0, rank->stream));
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(rank->comm));
    gpu_copy(got, values, sizeof got);
    for (size_t i = 0; i < LENGTH(expected); i++)
        CHECK_THAT(got[i] == expected[i], "value %zu is %d", i, got[i]);
    GPU(cuMemFree((CUdeviceptr)values));
}

/* The root sends one value twice, in place. That writes nothing, so plain NCCL runs it. */
static void a_root_repeats_its_buffer(struct rank *rank) {
    int32_t got[2];
    rank_join(rank);
    int32_t *values = make_values(LENGTH(got));
    if (rank->index == 0)
        gpu_copy(values, &(int32_t){7}, sizeof(int32_t));
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < LENGTH(got); i++) {
        int32_t *own = rank->index == 0 ? values : values + i;
        CHECK_OK(tutti_broadcast(rank->comm, own, own, 1, TUTTI_I32, 0, rank->stream));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(rank->comm));
    gpu_copy(got, values, sizeof got);
    CHECK(got[0] == 7 && got[1] == (rank->index == 0 ? 1 : 7));
    GPU(cuMemFree((CUdeviceptr)values));
}

/* What rank 1 does otherwise, in the third call of four. */
struct oddity {
    enum { COUNT, TYPE, GROUP, NO_GROUP, OVERLAP } in;
    bool replays;
    const char *words;
};

static void issue(const struct rank *rank, int32_t *values, const struct oddity *odd) {
    const bool groups = !odd || odd->in != NO_GROUP;
    CHECK_OK(groups ? tutti_group_begin() : TUTTI_OK);
    for (size_t i = 0; i < 4; i++) {
        const int in = odd && i == 2 ? (int)odd->in : -1;
        int32_t *own = in == OVERLAP ? values : values + 2 * i;
        if (in == GROUP)
            CHECK(tutti_group_end() == TUTTI_OK && tutti_group_begin() == TUTTI_OK);
        CHECK_OK(tutti_allgather(rank->comm, values + 8 + i, own + 12, in == COUNT ? 2 : 1,
                                 in == TYPE ? TUTTI_U8 : TUTTI_I8, rank->stream));
    }
    CHECK_OK(groups ? tutti_group_end() : TUTTI_OK);
}

static void a_difference_is_named(struct rank *rank) {
    const struct oddity *odd = rank->data;
    CUgraphExec graph = NULL;
    rank_join(rank);
    int32_t *values = make_values(20);
    issue(rank, values, NULL);
    CHECK_OK(tutti_comm_wait(rank->comm));
    if (odd->replays)
        begin_capture(rank->stream);
    issue(rank, values, rank->index == 1 ? odd : NULL);
    if (odd->replays) {
        graph = end_capture(rank->stream);
        GPU(cuGraphLaunch(graph, rank->stream));
    }
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_MISMATCH);
    expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(1));
    CHECK_ERROR_SAYS("%s", odd->words);
    GPU(cuStreamSynchronize(rank->stream));
    if (graph)
        GPU(cuGraphExecDestroy(graph));
    GPU(cuMemFree((CUdeviceptr)values));
}

#define FUSED FORCED " TUTTI_FUSE_GROUPS=on"
#define DIFFERENCE(name, ...)                                                                      \
    {                                                                                              \
        "fusion: " name " is named", a_difference_is_named, 3, ANY_NCCL,                           \
            .settings = FUSED, .data = &(const struct oddity) {                                    \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

const struct test fusion_tests[] = {
    {"fusion: a group is one launch", a_group_is_one_launch, 3, ALONE, .settings = FUSED},
    {"fusion: it is off by default", one_by_one_by_default, 2, ALONE, .settings = FORCED},
    {"fusion: overlapping calls keep their order", overlapping_calls_keep_their_order, 2, ANY_NCCL,
     .settings = FUSED},
    {"fusion: a root repeats its buffer", a_root_repeats_its_buffer, 2, ANY_NCCL,
     .settings = FUSED},
    DIFFERENCE("another count", COUNT, false,
               "call 7: rank 1 called allgather(2 x i8), ranks 0,2 called allgather(1 x i8)"),
    DIFFERENCE("a type that NCCL never sees", TYPE, false,
               "call 7: rank 1 called allgather(1 x u8)"),
    DIFFERENCE("another count in a replay", COUNT, true, "call 7: rank 1 called allgather(2 x i8)"),
    DIFFERENCE("a shorter group", GROUP, false, "call 5: rank 1 began a group of 2 calls"),
    DIFFERENCE("the lack of a group", NO_GROUP, true, "call 5: rank 1 made it alone"),
    DIFFERENCE("an overlap on one rank", OVERLAP, false, "whose buffers overlap on all or none"),
    {0},
};
