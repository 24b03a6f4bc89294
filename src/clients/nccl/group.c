/* Groups. Every call that may wait for a peer runs in one, which is implicit if the program has
   opened none. */
#include "group.h"

#include "entry.h"

struct group {
    int depth;
    ncclResult_t refusal;
    bool has_background;
    ncclComm_t comms;
    struct job_list *lists;
};

static _Thread_local struct group group;

void group_begin(void) {
    if (group.depth++ == 0)
        tutti_group_begin();
}

ncclResult_t group_refuse(ncclResult_t result) {
    if (group.depth > 0 && group.refusal == ncclSuccess)
        group.refusal = result;
    return result;
}

/* If another thread's group has it, Tutti refuses the call. */
void group_adopt(ncclComm_t comm) {
    struct group *none = NULL;
    if (group.depth == 0 || comm->group ||
        !atomic_compare_exchange_strong(&comm->group, &none, &group))
        return;
    atomic_fetch_add(&comm->references, REF_USE);
    comm->next_in_group = group.comms;
    group.comms = comm;
}

bool group_holds(ncclComm_t comm) {
    return comm->group == &group;
}

void group_disown(void) {
    if (group.comms || group.lists)
        group = (struct group){group.depth, .refusal = ncclInvalidUsage};
}

void group_mark_in_progress(void) {
    group.has_background = true;
}

ncclResult_t group_add_job(ncclComm_t comm, struct async_job job) {
    return jobs_add(&group.lists, comm, job);
}

/* Returns the first failure of a creation that has ended. */
static ncclResult_t release_comms(ncclComm_t comm) {
    ncclResult_t first = ncclSuccess;
    for (ncclComm_t next; comm; comm = next) {
        if (comm->starts_with_group && first == ncclSuccess && comm->expected_size &&
            tutti_comm_size(comm->rank) > 0 && tutti_comm_size(comm->rank) != comm->expected_size)
            first = handle_async_error(comm);
        next = comm->next_in_group;
        comm->starts_with_group = false;
        comm->group = NULL;
        handle_leave(comm);
    }
    return first;
}

/* A failure says more than ncclInProgress, and that more than success. */
static ncclResult_t worse(ncclResult_t first, ncclResult_t second) {
    return first == ncclSuccess || (first == ncclInProgress && second != ncclSuccess) ? second
                                                                                      : first;
}

static ncclResult_t finish(bool runs) {
    const struct group ended = group;
    group = (struct group){0};
    tutti_status status = runs ? tutti_group_end() : tutti_group_cancel();
    ncclResult_t result = worse(ended.refusal, result_of(status));
    result = worse(result, release_comms(ended.comms));
    bool has_run = runs && (status == TUTTI_OK || tutti_status_is_fatal(status));
    if (ended.lists)
        result = worse(result, jobs_run(ended.lists, !has_run));
    return ended.has_background && has_run ? worse(result, ncclInProgress) : result;
}

ncclResult_t group_end(ncclResult_t result) {
    group_refuse(result);
    if (group.depth == 1)
        return finish(group.refusal == ncclSuccess);
    group.depth--;
    return result;
}

ENTRY(ncclGroupStart, void) {
    group_begin();
    return ncclSuccess;
}

static ncclResult_t check_open(const char *name) {
    if (group.depth == 0)
        return FAIL(ncclInvalidUsage, "%s has no ncclGroupStart on this thread", name);
    return ncclSuccess;
}

ENTRY(ncclGroupEnd, void) {
    ncclResult_t result = check_open(__func__);
    return result == ncclSuccess ? group_end(ncclSuccess) : result;
}

/* The calls do not run. Tutti makes no estimate, which NCCL_UNDEF_FLOAT says. */
ENTRY(ncclGroupSimulateEnd, ncclSimInfo_t *simInfo) {
    const ncclSimInfo_t initial = NCCL_SIM_INFO_INITIALIZER;
    ncclResult_t result = check_open(__func__);
    if (result != ncclSuccess)
        return result;
    if (!simInfo)
        return group_end(ncclSuccess);
    if (simInfo->size < offsetof(ncclSimInfo_t, estimatedTime) + sizeof(float) ||
        simInfo->magic != initial.magic)
        return group_end(FAIL(ncclInvalidArgument,
                              "the ncclSimInfo_t must start from NCCL_SIM_INFO_INITIALIZER"));
    simInfo->estimatedTime = NCCL_UNDEF_FLOAT;
    return group.depth == 1 ? finish(false) : group_end(ncclSuccess);
}
