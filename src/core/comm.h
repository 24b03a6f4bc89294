/* The communicator. */
#ifndef CORE_COMM_H
#define CORE_COMM_H

#include <sys/queue.h>

#include <tutti/device.h>

#include "base/worker.h"
#include "control/health/monitor.h"
#include "control/shrink/quorum.h"
#include "core/observe/summary.h"
#include "core/route.h"
#include "core/tuning.h"

/* What a rank asked for, and how far that has come. */
struct creation {
    struct job_id id;
    const tutti_bootstrap *bootstrap; /* if the ranks meet through that, and have no id yet */
    int device;
    int sharers;
    /* Of a split. The parent is kept alive until the child can do without it. */
    tutti_comm *parent;
    uint64_t split_number;
    int color, key;
    bool grows; /* a grow counts as a split, and keeps its parent to the end */
    /* Of a shrink, which keeps its parent to the end. */
    unsigned char
        *member_states; /* an enum member_state for each of the parent's ranks; else NULL */
    unsigned parents_aborts;
    struct node_set absentees;

    _Atomic tutti_status status; /* TUTTI_IN_PROGRESS at first; stored after all else */
    /* At first a refusal of this rank's own, for the peers to hear of; in the end why it failed. */
    struct error error;
    _Atomic bool cancelled;
    bool has_thread;
    pthread_t thread;
    /* In a forked child the status is a refusal, so that calls need no check of their own. */
    bool is_inherited, was_ready;
};

/* The calls that wait for the end of a thread's group. */
struct pending {
    struct call *calls;
    struct launch_hooks *hooks; /* one for each call */
    size_t count, capacity;
    struct known_memory known[2]; /* for send and for recv */
    bool listed;
    tutti_comm *next; /* in the group */
    /* Running them. */
    bool alone;                             /* in its group */
    tutti_comm *chain_head, *next_in_chain; /* if they block: see group_start.c */
    bool is_on_caller;            /* of a head: its chain is a fiber of the group's thread */
    struct worker *worker, spare; /* or else who runs it */
    tutti_stream default_stream, proxy_stream; /* the second stands in for the first on a worker */
    struct error result;
};

struct made_op {
    tutti_op op;
    tutti_type type;
    struct scalar scalar;
};

struct observer {
    struct status_entry *entry;
    uint64_t key;
    struct trace *trace;
    struct summary_state summary;
    _Atomic uint64_t turn;       /* highest in the communicator that a thread has turned to last */
    bool has_ranges, is_watched; /* the second with a trace or ranges */
};

struct tutti_comm {
    int rank, size;
    struct layout layout;
    struct device *device;
    struct abort_page *abort_page;
    struct routes routes;
    struct monitor monitor;
    struct oob oob; /* for set-up and allocations */
    struct observer observer;
    struct settings settings;
    struct tuning_choice tuned;
    struct creation creation;
    struct pending pending;
    struct made_op *ops;
    size_t op_count;
    struct local_rank *local;           /* only on the handle that drives all ranks: see local.h */
    struct worker *worker;              /* only on its members */
    tutti_device *shared_device;        /* opened by the first buffer */
    uint64_t serial;                    /* given by the first buffer */
    struct heap *heap;                  /* made on first use */
    bool has_host_queue;                /* it has queued a call on a host stream */
    _Atomic bool has_ordered_transfers; /* tutti_send or tutti_recv, which exclude requests */
    struct requests *_Atomic requests;  /* made on first use */
    uint64_t splits;
    _Atomic uint64_t known_splits;   /* so many of them are known to be over on all ranks */
    const tutti_comm *splitting;     /* its parent, from comm_begin_split until it can do without */
    _Atomic int unfinished_children; /* splits, and a shrink */
    _Atomic bool is_shrinking;
    _Atomic unsigned aborts;
    _Atomic int running_on_streams; /* submissions that host streams are running now */
    struct member *members;         /* by rank */
    LIST_ENTRY(tutti_comm) others;  /* of the process */
};

static inline bool comm_is_ready(const tutti_comm *comm) {
    return atomic_load_explicit(&comm->creation.status, memory_order_acquire) == TUTTI_OK;
}

/* The program knows of the failure, or has no more use for the results. Any thread may call it. */
static inline void comm_release_streams(tutti_comm *comm) {
    abort_page_end_hold(comm->abort_page, HOLD_FOR_CALLER);
}

/* On several nodes that could not be linked. */
static inline bool comm_is_unlinked(const tutti_comm *comm) {
    return comm->layout.nodes > 1 && !comm->monitor.peers.contacts;
}

/* connect.c. A rank is first attached to its peers, and then connected.
   The first is collective, on a communicator that has its rank, size, settings and creation. */
tutti_status comm_attach(tutti_comm *comm);
/* For a child of these ranks of its parent, which has its id. */
tutti_status comm_lay_out_child(tutti_comm *child, const int *ranks, int size);
/* Its local rank 0 creates the shared memory, and sends it to the others under `subject`. They take
   it once they know that it has. */
tutti_status comm_attach_child(tutti_comm *child, const int *ranks, uint64_t subject,
                               struct deadline deadline);
/* Collective. It passes on `status` if attaching has failed. */
tutti_status comm_connect(tutti_comm *comm, tutti_status status);
/* Unless `status` is TUTTI_OK, ends the other ranks' creation with it. Gives `status`. */
tutti_status comm_give_up(tutti_comm *comm, tutti_status status);
/* Waits for its queued calls, which end even after a failure. The device is current. */
void comm_drain(tutti_comm *comm);
/* Undoes as much of that as was done. */
void comm_disconnect(tutti_comm *comm);

/* split.c. Collective over the parent: attaches the child. */
tutti_status split_attach(tutti_comm *child, struct interrupt interrupt);
/* Runs `steps` on the parent's channel for splits, once the earlier ones have ended. */
tutti_status split_in_turn(tutti_comm *child, struct interrupt interrupt,
                           tutti_status (*steps)(tutti_comm *child, struct oob *oob));
/* The first of those steps: a vote on the ranks' refusals, on the call that they make, and on
   whether `list` could be allocated. */
tutti_status split_meet(tutti_comm *child, struct oob *oob, const char *call, const void *list);
/* For a rank whose shortage keeps it from the others: fails the parent, with this thread's last
   error. They would wait for the timeout otherwise. */
tutti_status split_refuse(tutti_comm *parent);

/* shrink.c. Collective over the parent's survivors: does all of the child's creation. */
tutti_status shrink_run(tutti_comm *child, struct interrupt interrupt);
/* In its place, for a rank whose shortage keeps it from starting: waits for the node's others, and
   fails all with `status` and this thread's last error. `excluded` holds this node's ranks. */
tutti_status shrink_refuse(tutti_comm *parent, struct rank_set excluded, tutti_status status);
/* The parent's ranks on this node that a shrink's child takes to be in that state. */
struct rank_set shrink_ranks_in(const tutti_comm *child, enum member_state state);

/* grow.c. Collective over the parent and the new ranks: does all of the child's creation. */
tutti_status grow_run(tutti_comm *child, struct interrupt interrupt);
/* The last step, which is all that the new ranks add to a creation. */
tutti_status grow_confirm(tutti_comm *comm);

/* comm.c. comm_new gives an unconnected communicator, whose settings and creation the caller
   fills. */
tutti_status comm_new(tutti_comm **comm);
/* One that is not connected. */
void comm_free(tutti_comm *comm);
/* After comm_disconnect, so that it can connect to other ranks. */
void comm_forget_ranks(tutti_comm *comm);
/* Runs its creation, here or in the background. A non-blocking child of negative colour then
   frees itself. */
tutti_status comm_create(tutti_comm *comm);
void comm_create_in_background(tutti_comm *comm);
/* Ends a creation, with this thread's last error if it failed. */
void comm_settle_creation(tutti_comm *comm, tutti_status status);
tutti_status comm_await_creation(tutti_comm *comm);
/* Numbers the split. It must then wait while it follows another that still uses the parent. */
void comm_begin_split(tutti_comm *child);
bool comm_follows_a_split(const tutti_comm *child);
/* Lets the next split go on, and tells the other ranks of those that this one has aborted. */
void comm_end_split(tutti_comm *child, tutti_status status);
void comm_await_splits(tutti_comm *comm);
tutti_status comm_status(tutti_comm *comm);
/* The same, without waiting for a diagnosis. */
tutti_status comm_peek(tutti_comm *comm);
void comm_abort(tutti_comm *comm);
void comm_destroy(tutti_comm *comm);

/* submit.c. comm_run does all for a lone call. A group checks each call as it comes, in the next
   place of `pending`, and submits them together. */
tutti_status comm_run(tutti_comm *comm, struct call *call);
tutti_status comm_check(tutti_comm *comm, struct call *call);
tutti_status comm_submit(tutti_comm *comm, struct call *calls, size_t count);
/* Until a host communicator has used a stream, its device has nothing to enter or keep in order. If
   that holds for all the calls, the second function is a quicker comm_submit. */
static inline bool comm_runs_on_caller(const tutti_comm *comm, const struct call *call) {
    return comm->device->ordinal == TUTTI_HOST && !call->stream && !comm->has_host_queue;
}
tutti_status comm_submit_on_caller(tutti_comm *comm, struct call *calls, size_t count);
tutti_status comm_fence(tutti_comm *comm, tutti_stream stream);
tutti_status comm_wait(tutti_comm *comm);

#endif
