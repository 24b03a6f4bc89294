/* Creates, checks and frees handles. */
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
enum { RETIRED_KEPT = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t handles, retired[RETIRED_KEPT];
static size_t retired_count;

static void lock_handles(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_handles(void) {
    pthread_mutex_unlock(&lock);
}

/* A forked child would wait for the references and jobs of threads that it does not have. */
static void disown_handles(void) {
    for (ncclComm_t comm = handles; comm; comm = comm->next)
        comm->magic = INHERITED_MAGIC;
    group_disown();
    unlock_handles();
}

__attribute__((constructor)) static void prepare_for_forks(void) {
    pthread_atfork(lock_handles, unlock_handles, disown_handles);
}

bool handle_is_inherited(ncclComm_t comm) {
    return comm && comm->magic == INHERITED_MAGIC;
}

ncclResult_t handle_new(const struct options *options, int device, ncclComm_t *made) {
    ncclComm_t comm = malloc(sizeof *comm);
    if (!comm)
        return FAIL(ncclSystemError, "could not allocate a communicator");
    pthread_mutex_lock(&lock);
    *comm =
        (struct ncclComm){MAGIC, REF_QUERY, .device = device, .options = *options, .next = handles};
    *made = handles = comm;
    pthread_mutex_unlock(&lock);
    return ncclSuccess;
}

static void free_rank(ncclComm_t comm) {
    ncclComm_t *link = &handles;
    tutti_comm_destroy(comm->recovered);
    tutti_comm_destroy(comm->rank);
    windows_free_all(comm);
    pthread_mutex_lock(&lock);
    while (*link != comm)
        link = &(*link)->next;
    *link = comm->next;
    free(retired[retired_count % RETIRED_KEPT]);
    retired[retired_count++ % RETIRED_KEPT] = comm;
    pthread_mutex_unlock(&lock);
}

void handle_release(ncclComm_t comm, uint64_t kind) {
    if (atomic_fetch_sub(&comm->references, kind) == kind &&
        !atomic_exchange(&comm->is_freed, true))
        free_rank(comm);
}

static ncclResult_t refuse(ncclComm_t comm, const char *name) {
    if (handle_is_inherited(comm))
        return FAIL(ncclInvalidUsage,
                    "%s: the communicator belongs to the process that forked this one", name);
    return FAIL(ncclInvalidArgument, "%s: the communicator is %s", name,
                comm ? "not one of this library's" : "NULL");
}

ncclResult_t handle_retain(ncclComm_t comm, uint64_t kind, const char *name) {
    if (!comm || comm->magic != MAGIC)
        return refuse(comm, name);
    atomic_fetch_add(&comm->references, kind);
    if (comm->state != RETIRED)
        return ncclSuccess;
    handle_release(comm, kind);
    return FAIL(ncclInvalidArgument, "%s: the communicator was destroyed or aborted", name);
}

void handle_for_each(void (*function)(ncclComm_t comm, void *context), void *context) {
    pthread_mutex_lock(&lock);
    for (ncclComm_t comm = handles; comm; comm = comm->next)
        if (comm->state != RETIRED && !handle_is_inherited(comm))
            function(comm, context);
    pthread_mutex_unlock(&lock);
}

enum state handle_advance(ncclComm_t comm, enum state state) {
    enum state earlier = comm->state;
    while (earlier < state && !atomic_compare_exchange_weak(&comm->state, &earlier, state))
        continue;
    return earlier;
}

void handle_sleep(void) {
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

/* Tutti's shrink also drops ranks that were lost, which NCCL's callers do not expect. */
ncclResult_t handle_creation_result(ncclComm_t comm) {
    tutti_comm *rank = comm->rank;
    if (!rank)
        return comm->async_result != ncclSuccess ? comm->async_result : ncclInProgress;
    int size = tutti_comm_size(rank);
    if (size == 0) {
        tutti_status status = tutti_comm_status(rank);
        if ((size = tutti_comm_size(rank)) == 0)
            return result_of(status);
    }
    if (comm->expected_size && size != comm->expected_size)
        return FAIL(
            ncclRemoteError,
            "the shrink left %d ranks and not %d, since some that it did not list were lost", size,
            comm->expected_size);
    handle_advance(comm, READY);
    return ncclSuccess;
}

/* Once finalized, only a graph that is launched again can need a peer. */
static bool reports_failure(ncclComm_t comm) {
    enum state state = comm->state;
    return state == FINALIZED ? tutti_comm_has_failed_call(comm->rank) : state != REVOKED;
}

ncclResult_t handle_async_error(ncclComm_t comm) {
    ncclResult_t result = ncclSuccess;
    if (comm->state == STARTING || !comm->rank)
        TRY(handle_creation_result(comm));
    TRY(comm->busy ? ncclInProgress : ncclSuccess);
    result = comm->async_result;
    if (result == ncclSuccess && reports_failure(comm))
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
    while ((result = handle_creation_result(comm)) == ncclInProgress && comm->state < CLOSING)
        handle_sleep();
    if (result == ncclInProgress)
        return FAIL(ncclInvalidUsage, "%s: the communicator was aborted during its creation", name);
    return result;
}

static ncclResult_t make_ready(ncclComm_t comm, enum state last, const char *name) {
    static const char *const names[] = {[FINALIZED] = "finalized",
                                        [REVOKED] = "revoked",
                                        [CLOSING] = "destroyed or aborted",
                                        [RETIRED] = "destroyed or aborted"};
    ncclResult_t result = comm->state == STARTING ? handle_await_creation(comm, name) : ncclSuccess;
    enum state state;
    while ((state = comm->state) <= last && state != REVOKED && comm->busy)
        handle_sleep();
    if (state > last)
        return FAIL(ncclInvalidUsage, "%s: the communicator was %s", name, names[state]);
    /* A group's recorded calls may still refer to them. */
    if (result == ncclSuccess && !comm->group)
        windows_free_closed(comm);
    return result;
}

ncclResult_t handle_enter(ncclComm_t comm, enum state last, const char *name) {
    ncclResult_t result;
    TRY(handle_retain(comm, REF_USE, name));
    if (comm->state != READY || comm->busy || comm->has_closed_windows)
        result = make_ready(comm, last, name);
    if (result == ncclSuccess)
        group_adopt(comm);
    else
        handle_leave(comm);
done:
    return result;
}
