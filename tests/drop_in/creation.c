/* Each way to make a communicator. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "drop_in/suite.h"
#include "support/clock.h"

static void scalable(struct rank *rank) {
    ncclUniqueId ids[] = {share_id(rank), share_id(rank)};
    ncclComm_t comm;
    GIVES(ncclCommInitRankScalable(&comm, rank->size, rank->index, 0, ids, NULL),
          ncclInvalidArgument);
    GIVES(ncclCommInitRank(&comm, rank->size, ids[0], rank->size), ncclInvalidArgument);
    CHECK(!comm);
    NCCL(ncclCommInitRankScalable(&comm, rank->size, rank->index, 2, ids, NULL));
    check_works(rank, comm, rank->index, rank->size);
    NCCL(ncclCommDestroy(comm));
}

/* Two ranks on this GPU, and one thread. */
static void check_pair(struct rank *rank, const ncclComm_t comms[2]) {
    int *data[] = {ramp_create(0, 4), ramp_create(10, 4)};
    NCCL(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        NCCL(ncclAllReduce(data[i], data[i], 4, ncclInt, ncclSum, comms[i], rank->stream));
    NCCL(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        check_ramp(rank, data[i], 10, 2, 4);
        ramp_destroy(data[i]);
    }
}

#define FOR_BOTH_IN_A_GROUP(call)                                                                  \
    NCCL(ncclGroupStart());                                                                        \
    for (int i = 0; i < 2; i++)                                                                    \
        NCCL(call);                                                                                \
    NCCL(ncclGroupEnd())

static void one_thread(struct rank *rank) {
    ncclComm_t all[2], grouped[2], halves[2], again[2];
    ncclUniqueId id = share_id(rank);
    GIVES(ncclCommInitAll(all, 2, (int[]){0, 4096}), ncclInvalidArgument);
    NCCL(ncclCommInitAll(all, 2, (int[]){0, 0}));
    check_pair(rank, all);
    FOR_BOTH_IN_A_GROUP(ncclCommInitRank(&grouped[i], 2, id, i));
    check_pair(rank, grouped);
    FOR_BOTH_IN_A_GROUP(ncclCommSplit(all[i], 0, 0, &halves[i], NULL));
    check_pair(rank, halves);
    FOR_BOTH_IN_A_GROUP(ncclCommRevoke(halves[i], NCCL_REVOKE_DEFAULT));
    FOR_BOTH_IN_A_GROUP(ncclCommSplit(halves[i], 0, 0, &again[i], NULL));
    check_pair(rank, again);
    FOR_BOTH_IN_A_GROUP(ncclCommFinalize(all[i]));
    FOR_BOTH_IN_A_GROUP(ncclCommDestroy(all[i]));
    FOR_BOTH_IN_A_GROUP(ncclCommAbort(grouped[i]));
    for (int i = 0; i < 2; i++) {
        NCCL(ncclCommDestroy(halves[i]));
        NCCL(ncclCommDestroy(again[i]));
    }
}

static void a_refused_group_makes_nothing(struct rank *rank) {
    ncclComm_t comm, other;
    int count;
    NCCL(ncclGroupStart());
    NCCL(ncclCommInitRank(&comm, 1, share_id(rank), 0));
    GIVES(ncclCommCount(comm, &count), ncclInvalidUsage);
    GIVES(ncclCommInitRank(&other, 0, share_id(rank), 0), ncclInvalidArgument);
    GIVES(ncclGroupEnd(), ncclInvalidArgument);
    CHECK(!other && await_completion(comm) != ncclSuccess);
    NCCL(ncclCommAbort(comm));
}

/* The block ends with the struct, for a sanitizer. What that version did not have is poison. */
static ncclResult_t init_as(struct rank *rank, int version, size_t size, size_t known, int most) {
    ncclConfig_t own = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;
    own.size = size;
    own.version = (unsigned)version;
    own.maxCTAs = most;
    void *config = malloc(size);
    CHECK(config);
    memcpy(memset(config, 0xf1, size), &own, known);
    ncclResult_t result =
        ncclCommInitRankConfig(&comm, rank->size, share_id(rank), rank->index, config);
    NCCL(ncclCommDestroy(comm));
    free(config);
    return result;
}

static void configs(struct rank *rank) {
    NCCL(init_as(rank, 21403, 24, 20, 0));
    NCCL(init_as(rank, 21903, 48, 44, 2));
    NCCL(init_as(rank, 22600, 72, 48, 2));
    NCCL(init_as(rank, 23203, 120, 80, 2));
    GIVES(init_as(rank, 21903, 48, 44, 0), ncclInvalidArgument);
    GIVES(init_as(rank, 22809, 80, 8, 2), ncclInvalidArgument);
    SAYS("NCCL_CONFIG_INITIALIZER");
    GIVES(init_as(rank, 21903, 48, 44, 2 + rank->index), ncclInvalidUsage);
    SAYS("is 2 on rank 0 but 3 on rank 1");
}

static void splits_and_shrinks(struct rank *rank) {
    ncclComm_t comm = join(rank), child;
    const int me = rank->index;
    GIVES(ncclCommSplit(comm, -2, 0, &child, NULL), ncclInvalidArgument);
    NCCL(ncclCommSplit(comm, me == 1 ? NCCL_SPLIT_NOCOLOR : 7, -me, &child, NULL));
    CHECK((child == NULL) == (me == 1));
    if (child)
        check_works(rank, child, me == 0, 2);
    NCCL(ncclCommDestroy(child));
    if (me > 0) {
        GIVES(ncclCommShrink(comm, (int[]){3}, 1, &child, NULL, 0), ncclInvalidArgument);
        NCCL(ncclCommShrink(comm, (int[]){0, 0}, 2, &child, NULL, NCCL_SHRINK_DEFAULT));
        check_works(rank, child, me - 1, 2);
        NCCL(ncclCommDestroy(child));
    }
    check_works(rank, comm, me, 3);
    NCCL(ncclCommDestroy(comm));
}

static ncclResult_t state_of(ncclComm_t comm) {
    ncclResult_t state;
    NCCL(ncclCommGetAsyncError(comm, &state));
    return state;
}

/* Rank 1 makes each call only once rank 0's has returned. */
#define RANK_0_FIRST(call)                                                                         \
    if (rank->index == 1)                                                                          \
        rank_barrier(rank);                                                                        \
    GIVES(call, ncclInProgress);                                                                   \
    if (rank->index == 0)                                                                          \
    rank_barrier(rank)

static void nonblocking(struct rank *rank) {
    ncclComm_t comm, child;
    ncclWindow_t window;
    ncclUniqueId id = share_id(rank);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    int *data = ramp_create(0, 4);
    config.blocking = 0;
    RANK_0_FIRST(ncclCommInitRankConfig(&comm, 2, id, rank->index, &config));
    NCCL(await_completion(comm));
    RANK_0_FIRST(ncclCommSplit(comm, 0, 0, &child, NULL));
    /* As PyTorch does, it polls only the parent. */
    NCCL(await_completion(comm));
    check_works(rank, child, rank->index, 2);
    RANK_0_FIRST(ncclCommWindowRegister(child, data, 4 * sizeof *data, &window, 0));
    NCCL(await_completion(child));
    if (rank->index == 1)
        rank_barrier(rank);
    NCCL(ncclAllReduce(data, data, 4, ncclInt, ncclSum, child, rank->stream));
    GIVES(ncclCommFinalize(child), ncclInProgress);
    if (rank->index == 0) {
        GIVES(state_of(child), ncclInProgress);
        rank_barrier(rank);
    }
    NCCL(await_completion(child));
    check_ramp(rank, data, 0, 2, 4);
    NCCL(ncclCommDestroy(child));
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(data);
}

/* Rank 1 makes each call only once rank 0 has polled. */
#define PARENT_AWAITS(call)                                                                        \
    if (rank->index == 1)                                                                          \
        rank_barrier(rank);                                                                        \
    GIVES(call, ncclInProgress);                                                                   \
    if (rank->index == 0) {                                                                        \
        GIVES(state_of(comm), ncclInProgress);                                                     \
        rank_barrier(rank);                                                                        \
    }                                                                                              \
    NCCL(await_completion(comm))

static void the_parent_reports_its_child(struct rank *rank) {
    ncclComm_t comm = join_nonblocking(rank), child;
    PARENT_AWAITS(ncclCommSplit(comm, rank->index ? 0 : NCCL_SPLIT_NOCOLOR, 0, &child, NULL));
    NCCL(ncclCommDestroy(child));
    PARENT_AWAITS(ncclCommSplit(comm, 0, 0, &child, NULL));
    NCCL(state_of(child));
    NCCL(ncclCommDestroy(child));
    PARENT_AWAITS(ncclCommShrink(comm, NULL, 0, &child, NULL, NCCL_SHRINK_ABORT));
    NCCL(ncclCommAbort(comm));
    check_works(rank, child, rank->index, 2);
    NCCL(ncclCommDestroy(child));
}

static void *abort_once_there(void *handle) {
    ncclComm_t comm;
    while (!(comm = __atomic_load_n((ncclComm_t *)handle, __ATOMIC_ACQUIRE)))
        clock_sleep_ms(1);
    NCCL(ncclCommAbort(comm));
    return NULL;
}

static void a_peer_never_comes(struct rank *rank) {
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    pthread_t thread;
    config.blocking = 0;
    GIVES(ncclCommInitRankConfig(&comm, 2, share_id(rank), 0, &config), ncclInProgress);
    NCCL(ncclCommAbort(comm));
    comm = NULL;
    CHECK(pthread_create(&thread, NULL, abort_once_there, &comm) == 0);
    GIVES(ncclCommInitRank(&comm, 2, share_id(rank), 0), ncclRemoteError);
    CHECK(pthread_join(thread, NULL) == 0 && !comm);
}

static bool setting_is(const char *line) {
    char text[2048];
    tutti_config_describe(NULL, text, sizeof text);
    return strstr(text, line);
}

static void variables(struct rank *rank) {
    share_id(rank);
    CHECK(setting_is("TUTTI_LOG=info\n") && setting_is("TUTTI_SOCKET_IFNAME=^docker,=lo\n"));
    CHECK(setenv("TUTTI_SOCKET_IFNAME", "ib", true) == 0 && unsetenv("NCCL_DEBUG") == 0);
    share_id(rank);
    CHECK(setting_is("TUTTI_LOG=warn\n") && setting_is("TUTTI_SOCKET_IFNAME=ib\n"));
}

const struct test creation_tests[] = {
    {"creation: with several ids", scalable, 2, .flags = BASE_FLAGS},
    {"creation: one thread makes, splits and ends two ranks", one_thread, 1, .flags = BASE_FLAGS},
    {"creation: a refused group makes nothing", a_refused_group_makes_nothing, 1,
     .flags = BASE_FLAGS},
    {"creation: configs of each size", configs, 2, .flags = BASE_FLAGS},
    {"creation: splits and shrinks", splits_and_shrinks, 3, .flags = BASE_FLAGS},
    {"creation: non-blocking calls wait for no peer", nonblocking, 2, .flags = BASE_FLAGS},
    {"creation: a non-blocking parent reports its child", the_parent_reports_its_child, 2,
     .flags = BASE_FLAGS},
    {"creation: an abort ends it", a_peer_never_comes, 1, .flags = BASE_FLAGS,
     .settings = "NCCL_SOCKET_IFNAME=lo"},
    {"creation: NCCL's variables, under Tutti's", variables, 1, BASE_FLAGS | OWN_PROCESSES,
     .settings = "NCCL_DEBUG=Info NCCL_SOCKET_IFNAME=^docker,=lo"},
    {0},
};
