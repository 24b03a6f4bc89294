/* Growing a communicator. As a split does, it blocks if the parent does. */
#include <string.h>

#include "create.h"
#include "entry.h"
#include "later.h"

/* Not from NCCL_COMM_ID, whose node may be the one that is being replaced. */
LATER_ENTRY(ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId *uniqueId) {
    ncclResult_t result;
    tutti_id id;
    TRY(REQUIRE(uniqueId));
    TRY(handle_retain(comm, REF_QUERY, "ncclCommGetUniqueId"));
    handle_release(comm, REF_QUERY);
    TRY(result_of(tutti_id_create(&id)));
    memcpy(uniqueId, &id, sizeof id);
done:
    return result;
}

static ncclResult_t grow(ncclComm_t parent, int size, const ncclUniqueId *unique, int index,
                         const struct options *options, ncclComm_t *child) {
    ncclResult_t result;
    tutti_id id;
    tutti_comm *rank;
    tutti_nccl_config nccl;
    tutti_config config = options_for_tutti(options, parent->options.nonblocking, &nccl);
    if (index != -1)
        return FAIL(ncclInvalidArgument,
                    "ncclCommGrow: a rank that has a communicator must pass rank -1, not %d",
                    index);
    if (unique)
        memcpy(&id, unique, sizeof id);
    TRY(create_result(tutti_comm_grow(parent->rank, unique ? &id : NULL, size, &config, &rank)));
    TRY(create_adopt_child(parent, rank, options, child));
done:
    return result;
}

LATER_ENTRY(ncclCommGrow, ncclComm_t comm, int nRanks, const ncclUniqueId *uniqueId, int rank,
            ncclComm_t *newcomm, ncclConfig_t *config) {
    ncclResult_t result;
    struct options options;
    if (!comm)
        return create_rank(newcomm, nRanks, rank, uniqueId, 1, config, "ncclCommGrow");
    group_begin();
    TRY(create_enter_parent(comm, config, newcomm, "ncclCommGrow", &options));
    result = grow(comm, nRanks, uniqueId, rank, &options, newcomm);
    handle_leave(comm);
done:
    return create_end(result, newcomm, 1);
}
