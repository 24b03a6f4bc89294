/* A communicator's life: creation, here or in the background; its status; abort; destruction. */
#include "core/comm.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/daemon.h"
#include "base/descriptors.h"
#include "base/first_use.h"
#include "base/fork.h"
#include "base/thread.h"

static LIST_HEAD(, tutti_comm) comms;
static pthread_mutex_t comms_lock = PTHREAD_MUTEX_INITIALIZER;
LOCK_ACROSS_FORK(comms_lock)

static void disown_comms(void) {
    for (tutti_comm *comm = LIST_FIRST(&comms); comm; comm = LIST_NEXT(comm, others)) {
        struct creation *creation = &comm->creation;
        creation->was_ready |= comm_is_ready(comm);
        creation->is_inherited = true;
        creation->has_thread = false;
        creation->error = (struct error){TUTTI_ERR_USAGE, NO_RANK, "the communicator " INHERITED};
        atomic_store(&creation->status, TUTTI_ERR_USAGE);
    }
}
ON_FORK(disown_comms)

tutti_status comm_new(tutti_comm **comm) {
    descriptors_reserve_standard();
    first_use_report();
    *comm = calloc(1, sizeof **comm);
    if (!*comm)
        return error_from_errno("allocate a communicator");
    atomic_init(&(*comm)->creation.status, TUTTI_IN_PROGRESS);
    pthread_mutex_lock(&comms_lock);
    LIST_INSERT_HEAD(&comms, *comm, others);
    pthread_mutex_unlock(&comms_lock);
    return TUTTI_OK;
}

void comm_forget_ranks(tutti_comm *comm) {
    monitor_free(&comm->monitor);
    layout_free(&comm->layout);
    free(comm->members);
    comm->monitor = (struct monitor){0};
    comm->members = NULL;
    comm->abort_page = NULL;
}

void comm_free(tutti_comm *comm) {
    pthread_mutex_lock(&comms_lock);
    LIST_REMOVE(comm, others);
    pthread_mutex_unlock(&comms_lock);
    plugin_drop(comm->routes.attached);
    comm_forget_ranks(comm);
    free(comm->creation.member_states);
    free(comm->tuned.profile);
    free(comm);
}

static _Thread_local bool is_in_background;

static tutti_status check_cancelled(void *context) {
    tutti_comm *comm = context;
    if (atomic_load(&comm->creation.cancelled) ||
        (is_in_background && daemon_must_pause(DAEMON_WORKER)))
        return FAIL(TUTTI_ERR_ABORTED, "a rank aborted the communicator during its creation");
    return TUTTI_OK;
}

static void abort_connected(tutti_comm *comm) {
    if (monitor_status(&comm->monitor) == TUTTI_OK)
        monitor_fail(&comm->monitor,
                     FAIL(TUTTI_ERR_ABORTED, "rank %d aborted the communicator", comm->rank));
    comm_release_streams(comm);
}

bool comm_follows_a_split(const tutti_comm *child) {
    const struct creation *own = &child->creation;
    bool follows = false;
    if (atomic_load(&own->parent->unfinished_children) == 1)
        return false;
    pthread_mutex_lock(&comms_lock);
    for (const tutti_comm *comm = LIST_FIRST(&comms); comm; comm = LIST_NEXT(comm, others))
        follows |=
            comm->splitting == own->parent && comm->creation.split_number < own->split_number;
    pthread_mutex_unlock(&comms_lock);
    return follows;
}

void comm_begin_split(tutti_comm *child) {
    pthread_mutex_lock(&comms_lock);
    child->splitting = child->creation.parent;
    child->creation.split_number = ++child->creation.parent->splits;
    pthread_mutex_unlock(&comms_lock);
}

/* One that was aborted before its turn is told of when that comes. So the aborted splits that
   another rank may yet wait in are always one range, however many they are. */
void comm_end_split(tutti_comm *child, tutti_status status) {
    tutti_comm *parent = child->creation.parent;
    pthread_mutex_lock(&comms_lock);
    if (status != TUTTI_ERR_ABORTED)
        atomic_store(&parent->known_splits, child->creation.split_number);
    uint64_t first = atomic_load(&parent->known_splits) + 1, last = parent->splits;
    child->splitting = NULL;
    for (const tutti_comm *comm = LIST_FIRST(&comms); comm && first <= last;
         comm = LIST_NEXT(comm, others))
        if (comm->splitting == parent)
            last = MIN(last, comm->creation.split_number - 1);
    pthread_mutex_unlock(&comms_lock);
    if (first <= last)
        oob_abort_splits(&parent->monitor.peers, first, last);
}

static void release_parent(tutti_comm *comm) {
    pthread_mutex_lock(&comms_lock);
    comm->splitting = NULL;
    pthread_mutex_unlock(&comms_lock);
    if (comm->creation.parent && comm->creation.member_states)
        atomic_store(&comm->creation.parent->is_shrinking, false);
    if (comm->creation.parent)
        atomic_fetch_sub(&comm->creation.parent->unfinished_children, 1);
    comm->creation.parent = NULL;
}

void comm_settle_creation(tutti_comm *comm, tutti_status status) {
    comm->creation.error = error_of(status);
    release_parent(comm);
    if (status != TUTTI_OK)
        comm_disconnect(comm);
    atomic_store(&comm->creation.status, status);
}

static tutti_status attach_and_connect(tutti_comm *comm, struct interrupt interrupt) {
    const tutti_comm *parent = comm->creation.parent;
    comm->oob = (struct oob){.timeout_ms = comm->settings.timeout_ms,
                             .interrupt = interrupt,
                             .what = "set-up",
                             .error_rank = parent ? parent->rank : comm->rank};
    if (comm->creation.grows)
        return grow_run(comm, interrupt);
    tutti_status status = parent ? split_attach(comm, interrupt) : comm_attach(comm);
    release_parent(comm);
    if (comm->creation.color < 0)
        return status;
    status = comm_connect(comm, status);
    return status == TUTTI_OK && comm->members[0].grows ? grow_confirm(comm) : status;
}

tutti_status comm_create(tutti_comm *comm) {
    struct creation *creation = &comm->creation;
    struct interrupt interrupt = {check_cancelled, comm};
    /* Addresses and transports may fail on the way to a success, which must leave this alone. */
    struct error earlier = error_save();
    tutti_status status =
        creation->member_states ? shrink_run(comm, interrupt) : attach_and_connect(comm, interrupt);
    comm->oob.interrupt = (struct interrupt){0};
    comm_settle_creation(comm, status);
    /* An abort that came too late to interrupt, but too early to find it ready. */
    if (status == TUTTI_OK && comm->device && atomic_load(&creation->cancelled))
        abort_connected(comm);
    error_restore(&earlier);
    return error_raise(&creation->error);
}

/* No caller has this handle, and no group waits for it. */
static bool is_ownerless(const tutti_comm *comm) {
    return comm->creation.color < 0 && comm->settings.nonblocking;
}

static void *creator_main(void *argument) {
    tutti_comm *comm = argument;
    bool has_no_owner = is_ownerless(comm);
    daemon_task_begin("tutti-create");
    is_in_background = true;
    comm_create(comm);
    if (has_no_owner)
        comm_free(comm);
    daemon_task_end();
    return NULL;
}

static tutti_status tell_parents_ranks(tutti_comm *comm, tutti_status status) {
    tutti_comm *parent = comm->creation.parent;
    if (!parent)
        return status;
    return comm->creation.member_states
               ? shrink_refuse(parent, shrink_ranks_in(comm, MEMBER_EXCLUDED), status)
               : split_refuse(parent);
}

void comm_create_in_background(tutti_comm *comm) {
    pthread_t thread;
    bool has_no_owner = is_ownerless(comm);
    tutti_status status = thread_start(&thread, creator_main, comm);
    if (status != TUTTI_OK) {
        comm_settle_creation(comm, tell_parents_ranks(comm, status));
        if (has_no_owner)
            comm_free(comm);
    } else if (has_no_owner) {
        pthread_detach(thread);
    } else {
        comm->creation.thread = thread;
        comm->creation.has_thread = true;
    }
}

tutti_status comm_status(tutti_comm *comm) {
    tutti_status status = atomic_load(&comm->creation.status);
    if (status == TUTTI_OK) {
        routes_poll(&comm->routes);
        return monitor_status(&comm->monitor);
    }
    return status == TUTTI_IN_PROGRESS ? status : error_raise(&comm->creation.error);
}

tutti_status comm_peek(tutti_comm *comm) {
    tutti_status status = atomic_load(&comm->creation.status);
    if (status == TUTTI_OK)
        return monitor_peek(&comm->monitor, routes_peek(&comm->routes));
    return status == TUTTI_IN_PROGRESS ? status : comm_status(comm);
}

tutti_status comm_await_creation(tutti_comm *comm) {
    if (comm->creation.has_thread)
        pthread_join(comm->creation.thread, NULL);
    comm->creation.has_thread = false;
    tutti_status status = atomic_load(&comm->creation.status);
    if (status == TUTTI_IN_PROGRESS)
        return FAIL(TUTTI_ERR_USAGE, "the communicator's creation starts at tutti_group_end");
    return error_raise(&comm->creation.error);
}

void comm_await_splits(tutti_comm *comm) {
    for (int64_t start = clock_now(); atomic_load(&comm->unfinished_children) > 0;)
        clock_back_off(start);
}

void comm_abort(tutti_comm *comm) {
    atomic_fetch_add(&comm->aborts, 1);
    atomic_store(&comm->creation.cancelled, true);
    if (atomic_load(&comm->creation.status) == TUTTI_OK)
        abort_connected(comm);
}

void comm_destroy(tutti_comm *comm) {
    /* Callers tidy up before they print the error that made them. */
    struct error earlier = error_save();
    if (!comm_is_ready(comm))
        atomic_store(&comm->creation.cancelled, true);
    comm_await_creation(comm);
    comm_await_splits(comm);
    comm_disconnect(comm);
    free(comm->pending.calls);
    free(comm->pending.hooks);
    free(comm->ops);
    comm_free(comm);
    error_restore(&earlier);
}
