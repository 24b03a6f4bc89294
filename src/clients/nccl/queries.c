/* What any thread may ask of a communicator. */
#include "entry.h"
#include "handle.h"
#include "later.h"

ENTRY(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *asyncError) {
    ncclResult_t result;
    TRY(REQUIRE(asyncError));
    TRY(handle_retain(comm, REF_QUERY, __func__));
    *asyncError = handle_async_error(comm);
    handle_release(comm, REF_QUERY);
done:
    return result;
}

/* After a success the caller has a REF_QUERY. */
static ncclResult_t begin_query(ncclComm_t comm, const void *answer, const char *name) {
    if (!answer)
        return FAIL(ncclInvalidArgument, "%s: the pointer for the result is NULL", name);
    ncclResult_t result = handle_retain(comm, REF_QUERY, name);
    if (result == ncclSuccess && comm->state != READY &&
        (result = handle_await_creation(comm, name)) != ncclSuccess)
        handle_release(comm, REF_QUERY);
    return result;
}

static ncclResult_t ask(ncclComm_t comm, int (*question)(const tutti_comm *), int *answer,
                        const char *name) {
    ncclResult_t result;
    TRY(begin_query(comm, answer, name));
    *answer = question(comm->rank);
    handle_release(comm, REF_QUERY);
done:
    return result;
}

ENTRY(ncclCommCount, ncclComm_t comm, int *count) {
    return ask(comm, tutti_comm_size, count, __func__);
}

ENTRY(ncclCommUserRank, ncclComm_t comm, int *rank) {
    return ask(comm, tutti_comm_rank, rank, __func__);
}

ENTRY(ncclCommCuDevice, ncclComm_t comm, int *device) {
    return ask(comm, tutti_comm_device, device, __func__);
}

/* Nothing can be suspended, so all of it is persistent. */
LATER_ENTRY(ncclCommMemStats, ncclComm_t comm, enum memory_stat stat, uint64_t *value) {
    ncclResult_t result;
    size_t bytes = 0;
    if ((unsigned)stat > STAT_TOTAL)
        return FAIL(ncclInvalidArgument, "ncclCommMemStats: %d is not an ncclCommMemStat_t",
                    (int)stat);
    TRY(begin_query(comm, value, "ncclCommMemStats"));
    if (stat == STAT_PERSISTENT || stat == STAT_TOTAL)
        result = result_of(tutti_comm_memory(comm->rank, &bytes, NULL));
    *value = bytes;
    handle_release(comm, REF_QUERY);
done:
    return result;
}
