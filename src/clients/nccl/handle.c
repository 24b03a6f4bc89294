/* The life of handles, and the way into one. */
#include "handle.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "entry.h"
#include "group.h"
#include "window.h"

#define MAGIC UINT64_C(0x6c63636e69747475)
#define INHERITED_MAGIC (~MAGIC)

/* The latest retired handles stay, so that a late use of one is refused. */
enum { HUSKS = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t living, husks[HUSKS];
static size_t husk_count;

static void hold_lock(void) {
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
}

/* A forked child would wait for the holds and chores of threads that it does not have. */
static void disown_handles(void) {
    for (ncclComm_t comm = living; comm; comm = comm->next)
        comm->magic = INHERITED_MAGIC;
    group_disown();
    drop_lock();
}

__attribute__((constructor)) static void prepare_for_forks(void) {
    pthread_atfork(hold_lock, drop_lock, disown_handles);
}

bool handle_is_inherited(ncclComm_t comm) {
    return comm && comm->magic == INHERITED_MAGIC;
}

ncclResult_t handle_new(const struct options *options, int device, ncclComm_t *made) {
    ncclComm_t comm = malloc(sizeof *comm);
    if (!comm)
        return FAIL(ncclSystemError, "could not allocate a communicator");
    pthread_mutex_lock(&lock);
    *comm = (struct ncclComm){MAGIC, LOOK, .device = device, .options = *options, .next = living};
    *made = living = comm;
    pthread_mutex_unlock(&lock);
    return ncclSuccess;
}

static void free_rank(ncclComm_t comm) {
    ncclComm_t *link = &living;
    tutti_comm_destroy(comm->successor);
    tutti_comm_destroy(comm->rank);
    windows_free_all(comm);
    pthread_mutex_lock(&lock);
    while (*link != comm)
        link = &(*link)->next;
    *link = comm->next;
    free(husks[husk_count % HUSKS]);
    husks[husk_count++ % HUSKS] = comm;
    pthread_mutex_unlock(&lock);
}

void handle_let_go(ncclComm_t comm, uint64_t weight) {
    if (atomic_fetch_sub(&comm->holds, weight) == weight && !atomic_exchange(&comm->is_freed, true))
        free_rank(comm);
}

static ncclResult_t refuse(ncclComm_t comm, const char *name) {
    if (handle_is_inherited(comm))
        return FAIL(ncclInvalidUsage,
                    "%s: the communicator belongs to the process that forked this one", name);
    return FAIL(ncclInvalidArgument, "%s: the communicator is %s", name,
                comm ? "not one of this library's" : "NULL");
}

ncclResult_t handle_hold(ncclComm_t comm, uint64_t weight, const char *name) {
    if (!comm || comm->magic != MAGIC)
        return refuse(comm, name);
    atomic_fetch_add(&comm->holds, weight);
    if (comm->stage != RETIRED)
        return ncclSuccess;
    handle_let_go(comm, weight);
    return FAIL(ncclInvalidArgument, "%s: the communicator was destroyed or aborted", name);
}

void handle_visit_all(void (*visit)(ncclComm_t comm, void *context), void *context) {
    pthread_mutex_lock(&lock);
    for (ncclComm_t comm = living; comm; comm = comm->next)
        if (comm->stage != RETIRED && !handle_is_inherited(comm))
            visit(comm, context);
    pthread_mutex_unlock(&lock);
}

enum stage handle_advance(ncclComm_t comm, enum stage stage) {
    enum stage earlier = comm->stage;
    while (earlier < stage && !atomic_compare_exchange_weak(&comm->stage, &earlier, stage))
        continue;
    return earlier;
}

void handle_nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

/* Tutti's shrink also drops ranks that were lost, which NCCL's callers do not expect. */
ncclResult_t handle_creation_state(ncclComm_t comm) {
    tutti_comm *rank = comm->rank;
    if (!rank)
        return comm->late_result != ncclSuccess ? comm->late_result : ncclInProgress;
    int size = tutti_comm_size(rank);
    if (size == 0) {
        tutti_status status = tutti_comm_status(rank);
        if ((size = tutti_comm_size(rank)) == 0)
            return result_of(status);
    }
    if (comm->promised_size && size != comm->promised_size)
        return FAIL(
            ncclRemoteError,
            "the shrink left %d ranks and not %d, since some that it did not list were lost", size,
            comm->promised_size);
    handle_advance(comm, READY);
    return ncclSuccess;
}

/* Once finalized, only a graph that is launched again can need a peer. */
static bool minds_failure(ncclComm_t comm) {
    enum stage stage = comm->stage;
    return stage == FINALIZED ? tutti_comm_has_failed_call(comm->rank) : stage != REVOKED;
}

ncclResult_t handle_state(ncclComm_t comm) {
    ncclResult_t result = ncclSuccess;
    if (comm->stage == STARTING || !comm->rank)
        TRY(handle_creation_state(comm));
    TRY(comm->busy ? ncclInProgress : ncclSuccess);
    result = comm->late_result;
    if (result == ncclSuccess && minds_failure(comm))
        result = result_of(tutti_comm_status(comm->rank));
    if (result != ncclSuccess)
        comm->has_reported = true;
done:
    return result;
}

ncclResult_t handle_await_creation(ncclComm_t comm, const char *name) {
    ncclResult_t result;
    if (group_holds(comm) && comm->starts_with_group)
        return FAIL(ncclInvalidUsage, "%s: the communicator is made only at ncclGroupEnd", name);
    while ((result = handle_creation_state(comm)) == ncclInProgress && comm->stage < CLOSING)
        handle_nap();
    if (result == ncclInProgress)
        return FAIL(ncclInvalidUsage, "%s: the communicator was aborted during its creation", name);
    return result;
}

static ncclResult_t make_ready(ncclComm_t comm, enum stage last, const char *name) {
    static const char *const fates[] = {[FINALIZED] = "finalized",
                                        [REVOKED] = "revoked",
                                        [CLOSING] = "destroyed or aborted",
                                        [RETIRED] = "destroyed or aborted"};
    ncclResult_t result = comm->stage == STARTING ? handle_await_creation(comm, name) : ncclSuccess;
    enum stage stage;
    while ((stage = comm->stage) <= last && stage != REVOKED && comm->busy)
        handle_nap();
    if (stage > last)
        return FAIL(ncclInvalidUsage, "%s: the communicator was %s", name, fates[stage]);
    /* A group's recorded calls may still refer to them. */
    if (result == ncclSuccess && !comm->group)
        windows_free_closed(comm);
    return result;
}

ncclResult_t handle_enter(ncclComm_t comm, enum stage last, const char *name) {
    ncclResult_t result;
    TRY(handle_hold(comm, USE, name));
    if (comm->stage != READY || comm->busy || comm->has_closed_windows)
        result = make_ready(comm, last, name);
    if (result == ncclSuccess)
        group_adopt(comm);
    else
        handle_leave(comm);
done:
    return result;
}
