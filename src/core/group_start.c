/* Decides where each communicator's calls are made when a group ends, and in what order.

   Calls that are only queued on streams are made first, on the caller's thread. Calls that block
   must not hold each other up, since a peer may have the communicators in another order. They form
   chains: usually of one communicator, but those that share a GPU stream are one chain, in their
   order. A chain is a fiber of the caller's thread. It gets a worker instead if it may block inside
   NCCL or CUDA, or if it is a further rank of one communicator, whose work is better done in
   parallel. */
#include "core/group_start.h"

#include "base/fiber.h"
#include "base/numbers.h"
#include "core/group.h"
#include "core/host_queue.h"

static _Thread_local struct {
    tutti_comm *calling; /* the group's list */
    tutti_comm *queuing; /* the one whose calls this thread is queuing now */
} ending;

#define FOR_EACH_IN_CHAIN(comm, head)                                                              \
    for (tutti_comm *comm = (head); comm; (comm) = (comm)->pending.next_in_chain)

static void run_calls(tutti_comm *comm) {
    struct pending *pending = &comm->pending;
    tutti_status status = comm_submit(comm, pending->calls, pending->count);
    /* The rest of the group may have started, so the caller cannot simply try again. */
    if (status != TUTTI_OK && !pending->alone)
        status = monitor_fail(&comm->monitor,
                              tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND);
    if (status == TUTTI_OK)
        pending->result.status = TUTTI_OK;
    else
        pending->result = error_of(status);
}

static tutti_status run_chain(void *head, int unused) {
    FOR_EACH_IN_CHAIN(comm, head) {
        run_calls(comm);
    }
    return TUTTI_OK;
}

static void fail_chain(tutti_comm *head, tutti_status status) {
    FOR_EACH_IN_CHAIN(comm, head) {
        monitor_fail(&comm->monitor, status);
    }
}

/* CUDA's default streams, whose handles may name another stream on another thread: the per-thread
   one always, and the others if a green context is current. */
static bool find_default_stream(tutti_comm *head, tutti_stream *found) {
    static const tutti_stream handles[] = {(tutti_stream)2, (tutti_stream)1, NULL};
    for (size_t i = 0; i < COUNT_OF(handles) && head->device->ordinal != TUTTI_HOST; i++) {
        FOR_EACH_IN_CHAIN(comm, head) {
            *found = handles[i];
            if (uses_stream(comm, handles[i]))
                return true;
        }
    }
    return false;
}

static void replace_stream(tutti_comm *head, tutti_stream from, tutti_stream to) {
    FOR_EACH_IN_CHAIN(comm, head) {
        for (size_t i = 0; i < comm->pending.count; i++)
            if (comm->pending.calls[i].stream == from)
                comm->pending.calls[i].stream = to;
    }
}

/* While a worker makes the calls, a stream of ours replaces this thread's default stream. The
   first use of this puts it in, and the second takes it out. */
static tutti_status swap_proxy_stream(tutti_comm *head) {
    struct device *device = head->device;
    struct device_scope scope;
    tutti_stream from = head->pending.proxy_stream, to = head->pending.default_stream;
    head->pending.proxy_stream = NULL;
    tutti_status status = device->ops->enter(device, false, &scope);
    if (status != TUTTI_OK)
        return status;
    if (!from) {
        from = to;
        TRY(routes_proxy_stream(&head->routes, from, &to));
        head->pending.proxy_stream = to;
    }
    replace_stream(head, from, to);
    TRY(device->ops->stream_join(device, to, from));
done:
    device->ops->leave(device, &scope);
    return status;
}

static void start_on_worker(tutti_comm *head) {
    struct pending *pending = &head->pending;
    if (find_default_stream(head, &pending->default_stream) && swap_proxy_stream(head) != TUTTI_OK)
        fail_chain(head, TUTTI_ERR_BACKEND);
    if (head->worker || worker_open(&pending->spare) == TUTTI_OK) {
        pending->worker = head->worker ? head->worker : &pending->spare;
        worker_begin(pending->worker, run_chain, head, 0);
    } else {
        fail_chain(head, TUTTI_ERR_SYSTEM);
        run_chain(head, 0);
    }
}

/* Among the group's communicators that come before `end`, which may be NULL. */
static bool has_other_rank(const tutti_comm *comm, const tutti_comm *end) {
    for (const tutti_comm *other = ending.calling; other != end; other = other->pending.next)
        if (are_ranks_of_one(comm, other))
            return true;
    return false;
}

void group_await_calls(tutti_comm *comm) {
    struct pending *pending = &comm->pending;
    if (pending->worker)
        worker_finish(pending->worker);
    /* A thread that drives several ranks needs workers in every group. A first connection is made
       only once. */
    if (pending->worker == &pending->spare)
        (has_other_rank(comm, NULL) ? worker_park : worker_close)(pending->worker);
    pending->worker = NULL;
    if (!pending->proxy_stream || swap_proxy_stream(comm) == TUTTI_OK)
        return;
    fail_chain(comm, TUTTI_ERR_BACKEND);
    if (pending->result.status == TUTTI_OK)
        pending->result = error_of(TUTTI_ERR_BACKEND);
}

/* With several direct transports, each call may take a launch. A stream's queue holds about
   1000. */
enum { MAX_UNSTARTED_LAUNCHES = 256 };

static bool may_connect(const tutti_comm *comm) {
    return routes_may_connect(&comm->routes, comm->pending.calls, comm->pending.count);
}

static bool may_fill_stream(const tutti_comm *comm) {
    return routes_may_fill_stream(&comm->routes, comm->pending.calls, comm->pending.count);
}

/* A peer may have the two communicators in the other order. */
static bool connects_beside_another(const tutti_comm *comm) {
    for (const tutti_comm *other = may_connect(comm) ? ending.calling : NULL; other;
         other = other->pending.next)
        if (other != comm && may_connect(other))
            return true;
    return false;
}

/* A GPU transport may wait for a peer's first call, and a full queue for a peer's kernels. Each
   phase of a composed call may do either. Then one thread cannot drive two ranks. */
static bool may_block(const tutti_comm *comm) {
    if (comm->device->ordinal == TUTTI_HOST)
        return !host_queue_takes(comm, comm->pending.calls, comm->pending.count);
    bool needs_peers = comm->routes.net || has_composed_call(comm) || may_fill_stream(comm) ||
                       (comm->routes.count > 1 && comm->pending.count > MAX_UNSTARTED_LAUNCHES);
    if (needs_peers && has_other_rank(comm, NULL))
        return true;
    return routes_block(&comm->routes) || connects_beside_another(comm);
}

static bool share_a_gpu_stream(const tutti_comm *a, const tutti_comm *b) {
    if (a->device->ordinal == TUTTI_HOST || a->device->ordinal != b->device->ordinal)
        return false;
    for (size_t i = 0; i < a->pending.count; i++)
        if (uses_stream(b, a->pending.calls[i].stream))
            return true;
    return false;
}

/* If such calls were queued from two threads, each rank's hardware queues could get another order,
   and wait for each other. Siblings must not wait behind each other, though. */
static bool share_hardware_queues(const tutti_comm *comm, const tutti_comm *earlier) {
    if (comm->device->ordinal != earlier->device->ordinal || !may_fill_stream(earlier))
        return false;
    for (const tutti_comm *other = ending.calling; other; other = other->pending.next)
        if (are_siblings(comm, other))
            return false;
    return true;
}

/* Gives the head of the chain that the communicator joins or starts, or NULL if it needs none. */
static tutti_comm *join_chain(tutti_comm *comm) {
    for (tutti_comm *other = ending.calling; other && other != comm; other = other->pending.next)
        if (other->pending.chain_head &&
            (share_a_gpu_stream(comm, other) || share_hardware_queues(comm, other))) {
            while (other->pending.next_in_chain)
                other = other->pending.next_in_chain;
            other->pending.next_in_chain = comm;
            return other->pending.chain_head;
        }
    return may_block(comm) ? comm : NULL;
}

static void queue_calls(tutti_comm *comm) {
    tutti_comm *outer = ending.queuing;
    ending.queuing = comm;
    comm->pending.result.status = TUTTI_OK;
    run_calls(comm);
    ending.queuing = outer;
}

static bool is_to_be_queued(const tutti_comm *comm) {
    return !comm->pending.chain_head && comm->pending.result.status == TUTTI_IN_PROGRESS;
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

/* Whether all its waits are the library's own, and so call fiber_yield. */
static bool yields(const tutti_comm *comm) {
    return comm->device->ordinal == TUTTI_HOST || routes_block(&comm->routes);
}

static bool suits_fiber(tutti_comm *head) {
    bool all_suit = true;
    FOR_EACH_IN_CHAIN(comm, head) {
        if (routes_need_caller(&comm->routes))
            return true;
        all_suit = all_suit && yields(comm) && !has_other_rank(comm, comm);
    }
    return all_suit;
}

/* The chains that stay on the caller's thread. */
struct own_chains {
    tutti_comm *rest; /* of the group's list, with those that have not started */
    int count;
};

/* Beside other fibers, a communicator that does not yield waits on a worker. It is in this chain
   because another member's transport needs the caller's thread. */
static void run_next_chain(void *argument) {
    struct own_chains *own = argument;
    while (!own->rest->pending.is_on_caller)
        own->rest = own->rest->pending.next;
    tutti_comm *comm = own->rest;
    own->rest = comm->pending.next;
    for (tutti_comm *next; comm; comm = next) {
        next = comm->pending.next_in_chain;
        if (own->count == 1 || yields(comm)) {
            run_calls(comm);
            continue;
        }
        comm->pending.next_in_chain = NULL;
        start_on_worker(comm);
        group_await_calls(comm);
    }
}

/* Gives how many. If no chain suits a fiber, the caller takes the first rather than stand idle. */
static int choose_own_chains(void) {
    tutti_comm *first = NULL;
    int count = 0;
    for (tutti_comm *comm = ending.calling; comm; comm = comm->pending.next) {
        bool is_head = comm->pending.chain_head == comm;
        first = !first && is_head ? comm : first;
        comm->pending.is_on_caller = is_head && suits_fiber(comm);
        count += comm->pending.is_on_caller;
    }
    if (count > 0 || !first)
        return count;
    first->pending.is_on_caller = true;
    return 1;
}

void group_start_calls(tutti_comm *calling, bool beside_creations) {
    ending.calling = calling;
    for (tutti_comm *comm = calling; comm; comm = comm->pending.next) {
        struct pending *pending = &comm->pending;
        pending->alone = !calling->pending.next && !beside_creations;
        pending->result.status = TUTTI_IN_PROGRESS;
        pending->next_in_chain = NULL;
        pending->chain_head = join_chain(comm);
    }
    struct own_chains own = {calling, choose_own_chains()};
    for (tutti_comm *comm = calling; comm; comm = comm->pending.next) {
        if (is_to_be_queued(comm))
            queue_calls(comm);
        else if (comm->pending.chain_head == comm && !comm->pending.is_on_caller)
            start_on_worker(comm);
    }
    if (own.count > 0)
        fibers_run(run_next_chain, &own, own.count);
}
