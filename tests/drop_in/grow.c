/* ncclCommGrow. The last rank is the new one, and rank 1 makes the id. */
#include <string.h>

#include "../../src/clients/nccl/later.h"
#include "drop_in/suite.h"

static ncclUniqueId share_id_of(const struct rank *rank, ncclComm_t comm) {
    ncclUniqueId own = {{0}}, all[3];
    if (rank->index == 1)
        NCCL(later_ncclCommGetUniqueId(comm, &own));
    rank_allgather(rank, &own, all, sizeof own);
    return all[1];
}

static void grows(struct rank *rank) {
    const bool is_new = rank->index == 2, blocks = !rank->data;
    const struct rank old = rank_subset(rank, is_new, 0);
    ncclComm_t parent = is_new ? NULL : blocks ? join(&old) : join_nonblocking(&old), grown;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocks;
    const ncclUniqueId id = share_id_of(rank, parent);
    GIVES(later_ncclCommGrow(parent, 3, rank->index ? &id : NULL, is_new ? 2 : -1, &grown,
                             is_new ? &config : NULL),
          blocks ? ncclSuccess : ncclInProgress);
    NCCL(await_completion(grown));
    if (parent) {
        NCCL(await_completion(parent));
        if (blocks)
            check_works(rank, parent, rank->index, 2);
        NCCL(ncclCommDestroy(parent));
    }
    check_works(rank, grown, rank->index, 3);
    NCCL(ncclCommDestroy(grown));
}

static void refusals(struct rank *rank) {
    ncclComm_t parent = join(rank), grown = parent;
    ncclUniqueId id = share_id_of(rank, parent);
    GIVES(later_ncclCommGetUniqueId(NULL, &id), ncclInvalidArgument);
    GIVES(later_ncclCommGetUniqueId(parent, NULL), ncclInvalidArgument);
    GIVES(later_ncclCommGrow(parent, 3, &id, rank->index, &grown, NULL), ncclInvalidArgument);
    CHECK(!grown);
    GIVES(later_ncclCommGrow(parent, 3, &id, -1, NULL, NULL), ncclInvalidArgument);
    GIVES(later_ncclCommGrow(NULL, 3, NULL, 2, &grown, NULL), ncclInvalidArgument);
    GIVES(later_ncclCommGrow(NULL, 3, &id, -1, &grown, NULL), ncclInvalidArgument);
    GIVES(later_ncclCommGrow(parent, 2, &id, -1, &grown, NULL), ncclInvalidArgument);
    SAYS("must count the 2 present ranks");
    GIVES(later_ncclCommGrow(parent, 3, NULL, -1, &grown, NULL), ncclInvalidArgument);
    check_works(rank, parent, rank->index, 2);
    NCCL(ncclCommDestroy(parent));
}

/* The parent reports the child's failure, unless the program has given the child up itself. */
static void nobody_comes(struct rank *rank) {
    ncclComm_t parent = join_nonblocking(rank), grown;
    const ncclUniqueId id = share_id_of(rank, parent);
    GIVES(later_ncclCommGrow(parent, 3, &id, -1, &grown, NULL), ncclInProgress);
    NCCL(ncclCommAbort(grown));
    await_completion(parent);
    check_works(rank, parent, rank->index, 2);
    NCCL(ncclCommAbort(parent));
}

const struct test grow_tests[] = {
    {"grow: blocking", grows, 3, .flags = BASE_FLAGS},
    {"grow: non-blocking", grows, 3, BASE_FLAGS, .data = "non-blocking"},
    {"grow: refusals", refusals, 2, .flags = BASE_FLAGS},
    {"grow: nobody comes", nobody_comes, 2, .flags = BASE_FLAGS},
    {0},
};
