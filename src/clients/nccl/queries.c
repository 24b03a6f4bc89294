/* What any thread may ask of a communicator. */
#include "entry.h"
#include "handle.h"

ENTRY(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *asyncError) {
    ncclResult_t result;
    TRY(REQUIRE(asyncError));
    TRY(handle_retain(comm, REF_QUERY, __func__));
    *asyncError = handle_async_error(comm);
    handle_release(comm, REF_QUERY);
done:
    return result;
}

static ncclResult_t ask(ncclComm_t comm, int (*question)(const tutti_comm *), int *answer,
                        const char *name) {
    if (!answer)
        return FAIL(ncclInvalidArgument, "%s: the pointer for the result is NULL", name);
    ncclResult_t result = handle_retain(comm, REF_QUERY, name);
    if (result != ncclSuccess)
        return result;
    if (comm->state != READY)
        TRY(handle_await_creation(comm, name));
    *answer = question(comm->rank);
done:
    handle_release(comm, REF_QUERY);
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
