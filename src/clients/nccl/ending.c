/* Finalize, revoke, destroy and abort. */
#include "ending.h"

#include "entry.h"
#include "group.h"

/* NCCL's abort is local, and programs use it to leave while peers still finish their last call.
   Tutti's would fail that call, so an idle rank does without. Unless it has captured: nothing
   counts the transfers of replays, so a peer would not see that it waits in vain. The status comes
   first, since a held stream must not wait for a question to CUDA. */
void ending_stop_work(ncclComm_t comm, uint64_t own_uses) {
    tutti_comm *rank = comm->rank;
    if (comm->holds / USE == own_uses && tutti_comm_status(rank) <= TUTTI_IN_PROGRESS &&
        tutti_comm_is_idle(rank) && !tutti_comm_was_captured(rank))
        return;
    tutti_comm_abort(rank);
    tutti_comm_abort(comm->successor);
}

/* False if that may never be: another thread's group has it, or it has passed `stage`. */
static bool await_sole_use(ncclComm_t comm, enum stage stage) {
    for (; handle_has_other_users(comm); handle_nap())
        if (comm->group || comm->stage > stage)
            return false;
    return true;
}

/* A peer that went while no call needed it is no news to a rank that is leaving too. */
static ncclResult_t drain(ncclComm_t comm) {
    tutti_status status = tutti_comm_wait(comm->rank);
    bool is_excused = (status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_ABORTED) &&
                      tutti_comm_is_idle(comm->rank) && !tutti_comm_has_failed_call(comm->rank);
    return is_excused ? ncclSuccess : result_of(status);
}

static ncclResult_t flush(ncclComm_t comm, void *unused, bool is_cancelled) {
    if (is_cancelled)
        return ncclSuccess;
    ncclResult_t result = drain(comm);
    if (result != ncclSuccess)
        comm->has_reported = true;
    comm->late_result = result;
    handle_advance(comm, FINALIZED);
    return result;
}

ENTRY(ncclCommFinalize, ncclComm_t comm) {
    ncclResult_t result;
    if (!comm)
        return ncclSuccess;
    group_begin();
    TRY(handle_enter(comm, REVOKED, __func__));
    if (comm->stage == READY)
        result = group_add_chore(comm, (struct chore){.run = flush});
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
        handle_nap();
    comm->late_result = ncclSuccess;
    return ncclSuccess;
}

static ncclResult_t revoke_held(ncclComm_t comm, int flags) {
    if (flags != NCCL_REVOKE_DEFAULT)
        return FAIL(ncclInvalidArgument, "ncclCommRevoke: the flags are %d, and must be 0", flags);
    if (comm->stage == STARTING)
        handle_state(comm);
    enum stage stage = READY;
    if (!atomic_compare_exchange_strong(&comm->stage, &stage, REVOKED))
        return FAIL(ncclInvalidArgument, "ncclCommRevoke: the communicator is %s",
                    stage == STARTING ? "not made yet; abort it"
                                      : "finalized, revoked or destroyed");
    ending_stop_work(comm, 0);
    return group_add_chore(comm, (struct chore){.run = quiesce});
}

ENTRY(ncclCommRevoke, ncclComm_t comm, int revokeFlags) {
    ncclResult_t result;
    if (!comm)
        return ncclSuccess;
    group_begin();
    TRY(handle_hold(comm, LOOK, __func__));
    result = revoke_held(comm, revokeFlags);
    handle_let_go(comm, LOOK);
done:
    return group_end(result);
}

/* The shift's use is the last, so the rank is freed before the program's call returns. */
static ncclResult_t retire(ncclComm_t comm, void *unused, bool is_cancelled) {
    ncclResult_t result = ncclSuccess;
    /* Many programs never ask for asynchronous errors. This is their last chance to hear. */
    if (await_sole_use(comm, CLOSING) && tutti_comm_size(comm->rank) > 0 && !comm->has_reported)
        result = drain(comm);
    handle_advance(comm, RETIRED);
    handle_let_go(comm, LOOK);
    while (comm->holds != USE && !comm->group)
        handle_nap();
    return result;
}

static ncclResult_t close_comm(ncclComm_t comm, bool aborts, const char *name) {
    ncclResult_t result;
    if (!comm || handle_is_inherited(comm))
        return ncclSuccess;
    group_begin();
    TRY(handle_hold(comm, LOOK, name));
    enum stage stage = handle_advance(comm, CLOSING);
    if (aborts || stage == REVOKED)
        comm->has_reported = true;
    /* An abort may rescue another thread from its destroy. */
    if (aborts && stage >= CLOSING)
        tutti_comm_abort(comm->rank);
    else if (aborts)
        ending_stop_work(comm, 0);
    if (stage < CLOSING)
        result = group_add_chore(comm, (struct chore){retire, .always_blocks = true});
    else if (!aborts)
        result = FAIL(ncclInvalidArgument, "%s: the communicator is being destroyed", name);
    handle_let_go(comm, LOOK);
done:
    return group_end(result);
}

ENTRY(ncclCommDestroy, ncclComm_t comm) {
    return close_comm(comm, false, __func__);
}

ENTRY(ncclCommAbort, ncclComm_t comm) {
    return close_comm(comm, true, __func__);
}
