/* A thread's group. Its end waits for first connections, unless the communicators are
   non-blocking. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "double.h"

enum { MOST_MEMBERS = 64 };

struct member {
    struct ncclComm *comm;
    struct launch *launch;
    bool is_reclaimed;
};

static _Thread_local struct {
    int depth, count;
    ncclResult_t error;
    struct member members[MOST_MEMBERS];
} group;

static struct member *member_of(struct ncclComm *comm) {
    for (int i = 0; i < group.count; i++)
        if (group.members[i].comm == comm)
            return &group.members[i];
    if (group.count == MOST_MEMBERS)
        abort();
    comm->callers++;
    group.members[group.count] = (struct member){.comm = comm};
    return &group.members[group.count++];
}

static ncclResult_t check_own_transfers(const struct launch *launch) {
    int unmatched = 0;
    for (const struct task *task = launch->tasks; task < launch->tasks + launch->count; task++)
        if (task->root == launch->comm->rank)
            unmatched += (task->kind == SEND) - (task->kind == RECV);
    return unmatched ? complain(ncclInvalidUsage, "a send to oneself needs a receive in its group")
                     : ncclSuccess;
}

static void hand_over_launches(void) {
    for (int i = 0; i < group.count; i++)
        if (group.members[i].launch)
            group_fail(check_own_transfers(group.members[i].launch));
    for (struct member *member = group.members; member < group.members + group.count; member++) {
        if (group.error != ncclSuccess) {
            free(member->launch);
        } else if (member->launch) {
            pthread_mutex_lock(&member->comm->lock);
            member->comm->unlaunched = member->launch;
            pthread_mutex_unlock(&member->comm->lock);
        }
    }
}

static ncclResult_t advance_members(bool *must_wait) {
    ncclResult_t worst = ncclSuccess;
    *must_wait = false;
    for (struct member *member = group.members; member < group.members + group.count; member++) {
        const ncclResult_t result = member->is_reclaimed ? ncclSuccess : comm_advance(member->comm);
        *must_wait |= result == ncclInProgress && member->comm->blocking;
        if (result != ncclSuccess && (worst == ncclSuccess || worst == ncclInProgress))
            worst = result;
    }
    return worst;
}

static ncclResult_t end_group(void) {
    if (--group.depth > 0)
        return ncclSuccess;
    hand_over_launches();
    ncclResult_t result = group.error;
    bool must_wait = result == ncclSuccess;
    for (int64_t start = clock_now(); must_wait; clock_back_off(start))
        result = advance_members(&must_wait);
    for (int i = 0; i < group.count; i++) {
        group.members[i].comm->callers--;
        if (group.members[i].is_reclaimed)
            comm_reclaim(group.members[i].comm);
    }
    group.count = 0;
    group.error = ncclSuccess;
    return result;
}

ncclResult_t ncclGroupStart(void) {
    if (is_verbose())
        fputs("NCCL group\n", stderr);
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    return group.depth > 0 ? end_group() : complain(ncclInvalidUsage, "there is no group to end");
}

ncclResult_t group_fail(ncclResult_t result) {
    if (result != ncclSuccess && (group.depth > 0 || group.count > 0))
        group.error = result;
    return result;
}

ncclResult_t group_add_task(struct ncclComm *comm, const struct task *task, CUstream stream) {
    struct member *member = member_of(comm);
    const size_t count = member->launch ? member->launch->count : 0;
    if (count > 0 && member->launch->stream != stream)
        return group_fail(complain(ncclInvalidUsage, "a group on two streams is not simulated"));
    struct launch *launch = realloc(member->launch, sizeof *launch + (count + 1) * sizeof *task);
    if (!launch)
        abort();
    *launch = (struct launch){.comm = comm, .stream = stream, .count = count + 1};
    launch->tasks[count] = *task;
    member->launch = launch;
    group.depth++;
    return end_group();
}

ncclResult_t group_add_joining(struct ncclComm *comm) {
    member_of(comm);
    group.depth++;
    return end_group();
}

ncclResult_t group_add_reclaiming(struct ncclComm *comm) {
    member_of(comm)->is_reclaimed = true;
    group.depth++;
    return end_group();
}
