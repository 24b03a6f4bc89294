/* A communicator's life: creation, here or in the background; its status; abort; destruction. */
#include "core/comm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/daemon.h"
#include "base/descriptors.h"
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
        strcpy(creation->reason, "the communicator " INHERITED);
        atomic_store(&creation->status, TUTTI_ERR_USAGE);
    }
}
ON_FORK(disown_comms)

tutti_status comm_new(tutti_comm **comm) {
    descriptors_reserve_standard();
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
    free(comm->stations);
    comm->monitor = (struct monitor){0};
    comm->members = NULL;
    comm->stations = NULL;
    comm->abort_page = NULL;
}

void comm_free(tutti_comm *comm) {
    pthread_mutex_lock(&comms_lock);
    LIST_REMOVE(comm, others);
    pthread_mutex_unlock(&comms_lock);
    plugin_drop(comm->routes.attached);
    comm_forget_ranks(comm);
    free(comm->creation.standings);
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

static void let_go_of_parent(tutti_comm *comm) {
    if (comm->creation.parent && comm->creation.standings)
        atomic_store(&comm->creation.parent->is_shrinking, false);
    if (comm->creation.parent)
        atomic_fetch_sub(&comm->creation.parent->unmet_splits, 1);
    comm->creation.parent = NULL;
}

void comm_settle_creation(tutti_comm *comm, tutti_status status) {
    struct creation *creation = &comm->creation;
    let_go_of_parent(comm);
    if (status != TUTTI_OK) {
        snprintf(creation->reason, sizeof creation->reason, "%s", tutti_last_error());
        comm_disconnect(comm);
    }
    atomic_store(&creation->status, status);
}

static tutti_status meet_and_connect(tutti_comm *comm, struct interrupt interrupt) {
    struct approach approach = {0};
    struct hub hub = {.timeout_ms = comm->settings.timeout_ms, .interrupt = interrupt};
    tutti_status status;
    if (comm->creation.parent) {
        status = split_meet(comm, &approach, &hub);
        let_go_of_parent(comm);
        if (comm->creation.color >= 0)
            status = comm_connect_mustered(comm, &hub, status);
    } else {
        status = comm_connect(comm, &approach, interrupt);
    }
    door_close(&approach.door);
    return status;
}

tutti_status comm_create(tutti_comm *comm) {
    struct creation *creation = &comm->creation;
    struct interrupt interrupt = {check_cancelled, comm};
    /* Addresses and transports may fail on the way to a success, which must leave this alone. */
    struct saved_error earlier = error_save();
    tutti_status status =
        creation->standings ? shrink_run(comm, interrupt) : meet_and_connect(comm, interrupt);
    comm_settle_creation(comm, status);
    /* An abort that came too late to interrupt, but too early to find it ready. */
    if (status == TUTTI_OK && comm->device && atomic_load(&creation->cancelled))
        abort_connected(comm);
    return FAIL(status, "%s", status == TUTTI_OK ? earlier.text : creation->reason);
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
    return comm->creation.standings ? shrink_refuse(parent, shrink_listed_places(comm), status)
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
    return status == TUTTI_IN_PROGRESS ? status : FAIL(status, "%s", comm->creation.reason);
}

tutti_status comm_glance(tutti_comm *comm) {
    tutti_status status = atomic_load(&comm->creation.status);
    if (status == TUTTI_OK)
        return monitor_glance(&comm->monitor, routes_peek(&comm->routes));
    return status == TUTTI_IN_PROGRESS ? status : comm_status(comm);
}

tutti_status comm_await_creation(tutti_comm *comm) {
    if (comm->creation.has_thread)
        pthread_join(comm->creation.thread, NULL);
    comm->creation.has_thread = false;
    tutti_status status = atomic_load(&comm->creation.status);
    if (status == TUTTI_IN_PROGRESS)
        return FAIL(TUTTI_ERR_USAGE, "the communicator's creation starts at tutti_group_end");
    return status == TUTTI_OK ? TUTTI_OK : FAIL(status, "%s", comm->creation.reason);
}

void comm_await_splits(tutti_comm *comm) {
    for (int64_t start = clock_now(); atomic_load(&comm->unmet_splits) > 0;)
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
    struct saved_error earlier = error_save();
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
