/* Finalize, revoke, destroy and abort. */
#include "destroy.h"

#include "clients/common/failure.h"
#include "entry.h"
#include "group.h"

/* NCCL's abort is local, and programs use it to leave while peers are still finishing their last
   call. Tutti's abort would fail that call, so an idle rank skips it. A rank that has captured a
   graph cannot skip it: replayed transfers are not counted, so a peer could not tell that it waits
   in vain. The status is read first, since a query of CUDA could block behind a held stream. */
void abort_unfinished_work(ncclComm_t comm, uint64_t own_uses) {
    tutti_comm *rank = comm->rank;
    if (comm->references / REF_USE == own_uses && tutti_comm_status(rank) <= TUTTI_IN_PROGRESS &&
        tutti_comm_is_idle(rank) && !tutti_comm_was_captured(rank))
        return;
    tutti_comm_abort(rank);
    tutti_comm_abort(comm->recovered);
}

/* Waits until no other thread uses the handle. False if that may never happen: another thread's
   group has it, or it is past `state`. */
static bool await_sole_use(ncclComm_t comm, enum state state) {
    for (; handle_has_other_users(comm); handle_sleep())
        if (comm->group || comm->state > state)
            return false;
    return true;
}

static ncclResult_t drain(ncclComm_t comm) {
    tutti_status status = tutti_comm_wait(comm->rank);
    return failure_is_harmless(comm->rank, status) ? ncclSuccess : result_of(status);
}

static ncclResult_t flush(ncclComm_t comm, void *unused, bool is_cancelled) {
    if (is_cancelled)
        return ncclSuccess;
    ncclResult_t result = drain(comm);
    if (result != ncclSuccess)
        comm->has_reported = true;
    comm->async_result = result;
    handle_advance(comm, FINALIZED);
    return result;
}

ENTRY(ncclCommFinalize, ncclComm_t comm) {
    ncclResult_t result;
    if (!comm)
        return ncclSuccess;
    group_begin();
    TRY(handle_enter(comm, REVOKED, __func__));
    if (comm->state == READY)
        result = group_add_job(comm, (struct async_job){.run = flush});
    else
        result = FAIL(ncclInvalidArgument, "%s: the communicator is already finalized or revoked",
                      __func__);
    handle_leave(comm);
done:
    return group_end(result);
}

static ncclResult_t quiesce(ncclComm_t comm, void *unused, bool is_cancelled) {
    if (!await_sole_use(comm, REVOKED))
        return ncclSuccess;
    while (!tutti_comm_is_idle(comm->rank))
        handle_sleep();
    comm->async_result = ncclSuccess;
    return ncclSuccess;
}

static ncclResult_t revoke_retained(ncclComm_t comm, int flags) {
    if (flags != NCCL_REVOKE_DEFAULT)
        return FAIL(ncclInvalidArgument, "ncclCommRevoke: the flags are %d, and must be 0", flags);
    if (comm->state == STARTING)
        handle_async_error(comm);
    enum state state = READY;
    if (!atomic_compare_exchange_strong(&comm->state, &state, REVOKED))
        return FAIL(ncclInvalidArgument, "ncclCommRevoke: the communicator is %s",
                    state == STARTING ? "not made yet; abort it"
                                      : "finalized, revoked or destroyed");
    abort_unfinished_work(comm, 0);
    return group_add_job(comm, (struct async_job){.run = quiesce});
}

ENTRY(ncclCommRevoke, ncclComm_t comm, int revokeFlags) {
    ncclResult_t result;
    if (!comm)
        return ncclSuccess;
    group_begin();
    TRY(handle_retain(comm, REF_QUERY, __func__));
    result = revoke_retained(comm, revokeFlags);
    handle_release(comm, REF_QUERY);
done:
    return group_end(result);
}

/* The job list's reference is the last, so the rank is freed before the program's call returns. */
static ncclResult_t retire(ncclComm_t comm, void *unused, bool is_cancelled) {
    ncclResult_t result = ncclSuccess;
    /* Many programs never ask for asynchronous errors, and this is the last chance to report
       one. */
    if (await_sole_use(comm, CLOSING) && tutti_comm_size(comm->rank) > 0 && !comm->has_reported)
        result = drain(comm);
    handle_advance(comm, RETIRED);
    handle_release(comm, REF_QUERY);
    while (comm->references != REF_USE && !comm->group)
        handle_sleep();
    return result;
}

static ncclResult_t close_comm(ncclComm_t comm, bool aborts, const char *name) {
    ncclResult_t result;
    if (!comm || handle_is_inherited(comm))
        return ncclSuccess;
    group_begin();
    TRY(handle_retain(comm, REF_QUERY, name));
    enum state state = handle_advance(comm, CLOSING);
    if (aborts || state == REVOKED)
        comm->has_reported = true;
    /* An abort may rescue another thread from its destroy. */
    if (aborts && state >= CLOSING)
        tutti_comm_abort(comm->rank);
    else if (aborts)
        abort_unfinished_work(comm, 0);
    if (state < CLOSING)
        result = group_add_job(comm, (struct async_job){retire, .always_blocks = true});
    else if (!aborts)
        result = FAIL(ncclInvalidArgument, "%s: the communicator is being destroyed", name);
    handle_release(comm, REF_QUERY);
done:
    return group_end(result);
}

ENTRY(ncclCommDestroy, ncclComm_t comm) {
    return close_comm(comm, false, __func__);
}

ENTRY(ncclCommAbort, ncclComm_t comm) {
    return close_comm(comm, true, __func__);
}
