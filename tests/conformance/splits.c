/* Sub-communicators. rank_split checks each child's rank, size and device. */
#include <limits.h>
#include <pthread.h>

#include "conformance/suite.h"
#include "support/gpu.h"

static void use_and_leave(struct rank *child) {
    if (child->comm)
        batch_finish(batch_create_random(child, memory_plain(child->device), 6, 64 << 10));
    rank_leave(child);
}

/* Few values, so that keys tie. */
static void random_colours_and_keys(struct rank *rank) {
    static const int colors[] = {INT_MIN, -1, 0, 0, 0, INT_MAX, INT_MAX};
    static const int keys[] = {INT_MIN, -1, 0, INT_MAX};
    for (int i = 0; i < (options.platform == PLATFORM_HOST ? 12 : 2); i++) {
        const int color = colors[random_below(&rank->own_random, LENGTH(colors))];
        struct rank child =
            rank_split(rank, color, keys[random_below(&rank->own_random, LENGTH(keys))]);
        use_and_leave(&child);
    }
    batch_run_sample(rank);
}

static void left_out(struct rank *rank) {
    struct rank nobody = rank_split(rank, -1, 0),
                rest = rank_split(rank, rank->index == 0 ? -1 : 0, 7);
    CHECK(!nobody.comm && (rank->index == 0 || rest.index == rank->index - 1));
    use_and_leave(&rest);
}

static void generations(struct rank *rank) {
    struct rank child = rank_split(rank, 0, -rank->index);
    CHECK(child.index == rank->size - 1 - rank->index);
    rank_leave(rank);
    struct rank grandchild = rank_split(&child, child.index % 2, 0);
    use_and_leave(&child);
    use_and_leave(&grandchild);
}

/* The split does not wait for the parent's calls, which on a GPU are still queued. */
static void between_the_parents_calls(struct rank *rank) {
    struct batch *batch = batch_create_random(rank, memory_plain(rank->device), 8, 256 << 10);
    batch_issue_all(batch, rank->stream);
    struct rank child = rank_split(rank, rank->index % 2, 0);
    batch_verify(batch);
    batch_destroy(batch);
    use_and_leave(&child);
}

static void two_in_a_group(struct rank *rank) {
    const int colors[] = {rank->index / 2, rank->index == 0 ? -1 : rank->index % 2};
    struct rank children[] = {rank_subset(rank, colors[0], 0), rank_subset(rank, colors[1], 0)};
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < LENGTH(children); i++)
        CHECK(tutti_comm_split(rank->comm, colors[i], 0, NULL, &children[i].comm) ==
              (colors[i] < 0 ? TUTTI_OK : TUTTI_IN_PROGRESS));
    CHECK_OK(tutti_group_end());
    for (size_t i = 0; i < LENGTH(children); i++) {
        CHECK((children[i].comm != NULL) == (colors[i] >= 0));
        if (children[i].comm)
            rank_adopt(&children[i]);
        use_and_leave(&children[i]);
    }
}

struct axis {
    struct rank rank;
    struct batch *batch;
    pthread_t thread;
};

static void *issue_on_axis(void *argument) {
    const struct axis *axis = argument;
    batch_issue_all(axis->batch, axis->rank.stream);
    CHECK_OK(tutti_comm_wait(axis->rank.comm));
    return NULL;
}

/* Freeing GPU memory waits for the other thread's kernels, so the threads only make calls. */
static void rows_and_columns_at_once(struct rank *rank) {
    struct axis axes[2] = {0};
    for (size_t i = 0; i < LENGTH(axes); i++) {
        struct rank *child = &axes[i].rank;
        *child = rank_split(rank, i == 0 ? rank->index / 2 : rank->index % 2, 0);
        child->stream = rank->device == TUTTI_HOST ? NULL : gpu_stream_create();
        axes[i].batch = batch_create_random(child, memory_plain(rank->device), 30, 256 << 10);
    }
    for (size_t i = 0; i < LENGTH(axes); i++)
        CHECK(pthread_create(&axes[i].thread, NULL, issue_on_axis, &axes[i]) == 0);
    for (size_t i = 0; i < LENGTH(axes); i++)
        CHECK(pthread_join(axes[i].thread, NULL) == 0);
    for (size_t i = 0; i < LENGTH(axes); i++) {
        batch_verify(axes[i].batch);
        batch_destroy(axes[i].batch);
        rank_destroy_duplicate(&axes[i].rank);
    }
}

const struct test split_tests[] = {
    {"splits by random colours and keys", .body = random_colours_and_keys},
    {"a split that leaves ranks out", left_out, 4, .flags = LIGHT},
    {"a split between the parent's calls", between_the_parents_calls, .ranks = 4},
    {"two splits in a group", two_in_a_group, .ranks = 4},
    {"splits of splits outlive their parents", generations, 4, .flags = OWN_COMM},
    {"rows and columns from two threads", rows_and_columns_at_once, 4, OWN_PROCESSES,
     .settings = INDEPENDENT_STREAMS},
    {0},
};
