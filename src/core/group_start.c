/* Decides which thread makes each communicator's calls when a group ends, and in what order. */
#include "core/group_start.h"

#include <stdio.h>

#include "core/caller_queue.h"
#include "core/group.h"
#include "core/host_queue.h"

static _Thread_local struct {
    tutti_comm *calling; /* the group's list */
    tutti_comm *queuing; /* the one whose calls this thread is queuing now */
} ending;

static tutti_status run_calls(void *context, int index) {
    tutti_comm *comm = context;
    struct pending *pending = &comm->pending;
    pending->status = comm_submit(comm, pending->calls, pending->count);
    /* The rest of the group may have started, so the caller cannot simply try again. */
    if (pending->status != TUTTI_OK && !pending->alone)
        pending->status = monitor_fail(&comm->monitor, tutti_status_is_fatal(pending->status)
                                                           ? pending->status
                                                           : TUTTI_ERR_BACKEND);
    if (pending->status != TUTTI_OK)
        snprintf(pending->reason, sizeof pending->reason, "%s", tutti_last_error());
    return TUTTI_OK;
}

static tutti_status run_in_turn(void *context, int index) {
    tutti_comm *first = context;
    caller_queue_enter(first->pending.caller_queue);
    for (tutti_comm *comm = first; comm; comm = comm->pending.follower)
        run_calls(comm, 0);
    caller_queue_leave();
    return TUTTI_OK;
}

/* CUDA's handle, which names another stream on each thread. */
#define PER_THREAD_STREAM ((tutti_stream)2)

static bool uses_per_thread_stream(const tutti_comm *leader) {
    for (const tutti_comm *comm = leader; comm; comm = comm->pending.follower)
        if (uses_stream(comm, PER_THREAD_STREAM))
            return leader->device->ordinal != TUTTI_HOST;
    return false;
}

static void replace_stream(tutti_comm *leader, tutti_stream from, tutti_stream to) {
    for (tutti_comm *comm = leader; comm; comm = comm->pending.follower)
        for (size_t i = 0; i < comm->pending.count; i++)
            if (comm->pending.calls[i].stream == from)
                comm->pending.calls[i].stream = to;
}

static void fail_in_turn(tutti_comm *leader, tutti_status status) {
    for (tutti_comm *comm = leader; comm; comm = comm->pending.follower)
        monitor_fail(&comm->monitor, status);
}

/* While another thread makes the calls, a stream of ours stands in for this thread's own. The first
   use of this puts it in, and the second takes it out. */
static tutti_status swap_stand_in(tutti_comm *leader) {
    struct device *device = leader->device;
    struct device_scope scope;
    tutti_stream from = leader->pending.stand_in, to = PER_THREAD_STREAM;
    leader->pending.stand_in = NULL;
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status != TUTTI_OK)
        return status;
    if (!from) {
        from = PER_THREAD_STREAM;
        TRY(routes_stand_in(&leader->routes, from, &to));
        leader->pending.stand_in = to;
    }
    replace_stream(leader, from, to);
    TRY(device->ops->stream_join(device, to, from));
done:
    device->ops->leave(device, &scope);
    return status;
}

/* False if there is no thread to be had. */
static bool run_calls_beside(tutti_comm *comm, struct caller_queue *caller_queue) {
    struct pending *pending = &comm->pending;
    if (uses_per_thread_stream(comm) && swap_stand_in(comm) != TUTTI_OK)
        fail_in_turn(comm, TUTTI_ERR_BACKEND);
    if (comm->worker || worker_open(&pending->spare) == TUTTI_OK) {
        pending->runner = comm->worker ? comm->worker : &pending->spare;
        pending->caller_queue = caller_queue;
        worker_begin(pending->runner, run_in_turn, comm, 0);
        return true;
    }
    fail_in_turn(comm, TUTTI_ERR_SYSTEM);
    run_in_turn(comm, 0);
    return false;
}

void group_await_calls(tutti_comm *comm) {
    struct pending *pending = &comm->pending;
    if (pending->runner)
        worker_finish(pending->runner);
    if (pending->runner == &pending->spare)
        worker_close(pending->runner);
    pending->runner = NULL;
    if (!pending->stand_in || swap_stand_in(comm) == TUTTI_OK)
        return;
    fail_in_turn(comm, TUTTI_ERR_BACKEND);
    if (pending->status == TUTTI_OK) {
        pending->status = TUTTI_ERR_BACKEND;
        snprintf(pending->reason, sizeof pending->reason, "%s", tutti_last_error());
    }
}

/* With several direct transports, each call may take a launch. A stream's queue holds about 1000.
 */
enum { MOST_UNSTARTED_LAUNCHES = 256 };

static bool may_connect(const tutti_comm *comm) {
    return routes_may_connect(&comm->routes, comm->pending.calls, comm->pending.count);
}

/* A peer may have the two communicators in the other order. */
static bool connects_beside_another(const tutti_comm *comm) {
    for (const tutti_comm *other = ending.calling; other; other = other->pending.next)
        if (other != comm && may_connect(other))
            return may_connect(comm);
    return false;
}

/* A GPU transport may wait for a peer's first call, and a full queue for a peer's kernels. Then one
   thread cannot drive two ranks. */
static bool may_block(const tutti_comm *comm) {
    if (comm->device->ordinal == TUTTI_HOST)
        return !host_queue_takes(comm, comm->pending.calls, comm->pending.count);
    bool needs_peers = comm->routes.net ||
                       (comm->routes.count > 1 && comm->pending.count > MOST_UNSTARTED_LAUNCHES);
    for (const tutti_comm *other = ending.calling; needs_peers && other;
         other = other->pending.next)
        if (other != comm &&
            memcmp(&other->creation.id, &comm->creation.id, sizeof comm->creation.id) == 0)
            return true;
    return comm->routes.net && (routes_block(&comm->routes) || connects_beside_another(comm));
}

static bool share_a_gpu_stream(const tutti_comm *a, const tutti_comm *b) {
    if (a->device->ordinal == TUTTI_HOST || a->device->ordinal != b->device->ordinal)
        return false;
    for (size_t i = 0; i < a->pending.count; i++)
        if (uses_stream(b, a->pending.calls[i].stream))
            return true;
    return false;
}

/* A GPU stream must get its communicators' calls in their order, so one thread makes them. */
static void find_leader(tutti_comm *comm) {
    for (tutti_comm *other = ending.calling; other && other != comm; other = other->pending.next)
        if (other->pending.leader && share_a_gpu_stream(comm, other)) {
            while (other->pending.follower)
                other = other->pending.follower;
            comm->pending.leader = other->pending.leader;
            other->pending.follower = comm;
            return;
        }
    comm->pending.leader = may_block(comm) ? comm : NULL;
}

static void queue_calls(tutti_comm *comm) {
    tutti_comm *outer = ending.queuing;
    ending.queuing = comm;
    comm->pending.status = TUTTI_OK;
    run_calls(comm, 0);
    ending.queuing = outer;
}

static bool is_to_be_queued(const tutti_comm *comm) {
    return !comm->pending.leader && comm->pending.status == TUTTI_IN_PROGRESS;
}

/* A sibling must not overtake other communicators on a stream of its own. On the waiting rank's
   stream its calls take that rank's place. */
static tutti_comm *next_for(tutti_comm *sibling) {
    if (share_a_gpu_stream(sibling, ending.queuing))
        return sibling;
    tutti_comm *comm = ending.calling;
    while (!is_to_be_queued(comm) || !share_a_gpu_stream(comm, sibling))
        comm = comm->pending.next;
    return comm;
}

bool group_run_sibling(void) {
    for (tutti_comm *comm = ending.queuing ? ending.calling : NULL; comm; comm = comm->pending.next)
        if (is_to_be_queued(comm) && are_siblings(comm, ending.queuing)) {
            queue_calls(next_for(comm));
            return true;
        }
    return false;
}

/* Calls that are only queued go first. Of the rest, each leader but the first gets a thread. If a
   transport must stay on this thread, they all do, and this one serves them. */
void group_start_calls(tutti_comm *calling, bool beside_creations) {
    ending.calling = calling;
    struct caller_queue caller_queue = CALLER_QUEUE_INIT;
    tutti_comm *own = NULL;
    int leaders = 0, clients = 0;
    bool is_needed = false;
    for (tutti_comm *comm = ending.calling; comm; comm = comm->pending.next) {
        struct pending *pending = &comm->pending;
        pending->alone = !ending.calling->pending.next && !beside_creations;
        pending->follower = NULL;
        pending->caller_queue = NULL;
        pending->status = TUTTI_IN_PROGRESS;
        find_leader(comm);
        leaders += pending->leader == comm;
        is_needed |= routes_need_caller(&comm->routes);
    }
    bool serves = is_needed && leaders > 1;
    for (tutti_comm *comm = ending.calling; comm; comm = comm->pending.next) {
        if (is_to_be_queued(comm))
            queue_calls(comm);
        else if (comm->pending.leader == comm && (own || serves))
            clients += run_calls_beside(comm, serves ? &caller_queue : NULL);
        else if (comm->pending.leader == comm)
            own = comm;
    }
    if (own)
        run_in_turn(own, 0);
    if (serves)
        caller_queue_serve(&caller_queue, clients);
}
