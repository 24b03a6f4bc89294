/* Makes communicators from an id. */
#include "create.h"

#include <stdlib.h>
#include <string.h>

#include "entry.h"

_Static_assert(sizeof(ncclUniqueId) == sizeof(tutti_id), "an ncclUniqueId holds a tutti_id");

ncclResult_t create_handle(tutti_comm *rank, const struct options *options, int device,
                           ncclComm_t *made) {
    ncclComm_t comm;
    ncclResult_t result = handle_new(options, device, &comm);
    if (result != ncclSuccess) {
        tutti_comm_destroy(rank);
        return result;
    }
    comm->rank = rank;
    comm->starts_with_group = true;
    group_adopt(comm);
    /* The program has it before anything waits, so that another thread can abort the creation. */
    *made = comm;
    return ncclSuccess;
}

ncclResult_t create_end(ncclResult_t result, ncclComm_t *made, int count) {
    result = group_end(result);
    if (result == ncclSuccess || result == ncclInProgress)
        return result;
    for (int i = 0; made && i < count; i++) {
        if (made[i] && made[i]->state < CLOSING)
            pncclCommAbort(made[i]);
        made[i] = NULL;
    }
    return result;
}

/* `address` may be NULL. */
static ncclResult_t make_id(const char *address, ncclUniqueId *unique) {
    ncclResult_t result;
    tutti_id id;
    TRY(report_read_variables());
    if (!address || !*address)
        TRY(result_of(tutti_id_create(&id)));
    else if (tutti_id_from_address(address, &id) != TUTTI_OK)
        return FAIL(ncclInvalidArgument, "NCCL_COMM_ID: %s", tutti_last_error());
    memcpy(unique, &id, sizeof id);
done:
    return result;
}

ENTRY(ncclGetUniqueId, ncclUniqueId *uniqueId) {
    ncclResult_t result = REQUIRE(uniqueId);
    return result == ncclSuccess ? make_id(getenv("NCCL_COMM_ID"), uniqueId) : result;
}

static ncclResult_t start_rank(const ncclUniqueId *unique, int index, int size, int device,
                               const struct options *options, ncclComm_t *made) {
    ncclResult_t result;
    tutti_id id;
    tutti_comm *rank;
    tutti_nccl_config nccl;
    tutti_config config = options_for_tutti(options, options->nonblocking, &nccl);
    memcpy(&id, unique, sizeof id);
    TRY(create_result(tutti_comm_create(&id, index, size, device, &config, &rank)));
    TRY(create_handle(rank, options, device, made));
    if (options->nonblocking)
        group_mark_in_progress();
done:
    return result;
}

/* One id is enough for Tutti, whose nodes meet along a tree. */
ncclResult_t create_rank(ncclComm_t *comm, int size, int index, const ncclUniqueId *ids,
                         int id_count, const ncclConfig_t *config, const char *name) {
    ncclResult_t result;
    struct options options;
    int device;
    if (!comm)
        return group_refuse(
            FAIL(ncclInvalidArgument, "%s: the pointer for the result is NULL", name));
    *comm = NULL;
    group_begin();
    if (!ids || id_count < 1)
        TRY(FAIL(ncclInvalidArgument, "%s needs at least one id", name));
    TRY(report_read_variables());
    TRY(options_read(config, &options));
    TRY(result_of(tutti_device_current(&device)));
    TRY(start_rank(ids, index, size, device, &options, comm));
done:
    return create_end(result, comm, 1);
}

ENTRY(ncclCommInitRank, ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    return create_rank(comm, nranks, rank, &commId, 1, NULL, __func__);
}

ENTRY(ncclCommInitRankConfig, ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
      ncclConfig_t *config) {
    return create_rank(comm, nranks, rank, &commId, 1, config, __func__);
}

ENTRY(ncclCommInitRankScalable, ncclComm_t *newcomm, int nranks, int myrank, int nId,
      ncclUniqueId *commIds, ncclConfig_t *config) {
    return create_rank(newcomm, nranks, myrank, commIds, nId, config, __func__);
}

static ncclResult_t check_devices(const int *devices, int count) {
    int visible;
    ncclResult_t result = result_of(tutti_device_count(&visible));
    for (int i = 0; i < count && result == ncclSuccess; i++) {
        int device = devices ? devices[i] : i;
        if (device < 0 || device >= visible)
            return FAIL(ncclInvalidArgument, "ncclCommInitAll: device %d is outside 0 to %d",
                        device, visible - 1);
    }
    return result;
}

ENTRY(ncclCommInitAll, ncclComm_t *comm, int ndev, const int *devlist) {
    ncclResult_t result;
    struct options options;
    ncclUniqueId id;
    int started = 0;
    group_begin();
    TRY(REQUIRE(comm));
    if (ndev < 0)
        TRY(FAIL(ncclInvalidArgument, "%s: ndev is %d", __func__, ndev));
    TRY(check_devices(devlist, ndev));
    TRY(options_read(NULL, &options));
    TRY(make_id(NULL, &id));
    for (; started < ndev; started++)
        TRY(start_rank(&id, started, ndev, devlist ? devlist[started] : started, &options,
                       &comm[started]));
done:
    return create_end(result, comm, started);
}
