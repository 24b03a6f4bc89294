/* Colocated ranks: those that share one process and one GPU.

   Their kernels must not wait for each other: a thread that synchronises the GPU before its own
   call would wait for its peer's kernel for ever. So the ranks wait for each other on the host, and
   the last to arrive launches one kernel for all, ordered against each rank's stream by an event.

   That kernel uses the normal protocol, so a rank can always launch its own kernel instead. It does
   so when a joint launch is impossible: when the ranks group their calls differently, capture
   separate graphs, or are driven by one thread without a group. Ranks that use the same stream
   always launch together. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "core/group.h"
#include "cuda_ipc.h"

/* A thread that is later than this may be waiting for this one, in a way that cannot be seen
   here. */
#define MAX_WAIT (5 * SECOND)
#define POLL_PERIOD (20 * MILLISECOND)
/* After this many timeouts in a row, assume that the threads make their calls one at a time. */
enum { MAX_TIMEOUTS = 3 };

#define FOR_EACH_RANK(rank, ranks)                                                                 \
    for (uint64_t rest = (ranks), rank; rest && (rank = (uint64_t)__builtin_ctzll(rest), true);    \
         rest &= rest - 1)

/* How many calls a rank has made with one colocated peer. */
struct call_counts {
    uint64_t issued[QUEUE_KINDS], launched[QUEUE_KINDS];
};

struct colocated_rank {
    /* JOINED: its calls were launched on another rank's stream. */
    enum { IDLE, WAITING, ALONE, LAUNCHED, JOINED } state;
    struct submission submission;
    CUstream stream;
    pthread_t thread;
    cuuint64_t capture;       /* its id, or 0 */
    CUevent event;            /* marks its stream's earlier work, and then the kernel's end */
    bool has_colocated_peers; /* its calls involve a colocated rank */
    bool has_other_peers;     /* it sends to or receives from any other rank */
    bool is_late;             /* a wait for it timed out, and it has not called since */
    bool has_launched_alone;
    pthread_t solo_thread; /* on which it last did */
    tutti_status status;
    char reason[ERROR_TEXT_SIZE];
    struct call_counts with[TUTTI_MAX_GPU_RANKS];
};

struct colocated_set {
    uint64_t id;
    struct colocated_set *next;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t ranks; /* that have not left */
    int timeouts;   /* since the last joint launch */
    /* Ranks no longer wait for each other: either that keeps timing out, or a rank has captured a
       graph of its own, whose replays are not counted. */
    bool launch_separately;
    struct colocated_rank members[];
};

/* Ranks look up the shared state by id and not by pointer, since a rank whose creation fails may
   free it meanwhile. */
static pthread_mutex_t sets_lock = PTHREAD_MUTEX_INITIALIZER;
static struct colocated_set *sets;

static tutti_status create_set(struct cuda_ipc *ipc, uint64_t ranks, uint64_t *id) {
    static uint64_t last_id;
    pthread_condattr_t attributes;
    size_t members = 64 - (size_t)__builtin_clzll(ranks);
    struct colocated_set *set = calloc(1, sizeof *set + members * sizeof *set->members);
    if (!set)
        return error_from_errno("allocate the state of ranks that share a GPU");
    pthread_mutex_init(&set->lock, NULL);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&set->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    set->ranks = UINT64_C(1) << ipc->comm.rank;
    ipc->colocated = set;
    pthread_mutex_lock(&sets_lock);
    *id = set->id = ++last_id;
    set->next = sets;
    sets = set;
    pthread_mutex_unlock(&sets_lock);
    return TUTTI_OK;
}

static struct colocated_set **find_set(uint64_t id) {
    struct colocated_set **entry = &sets;
    while (*entry && (*entry)->id != id)
        entry = &(*entry)->next;
    return entry;
}

static tutti_status join_set(struct cuda_ipc *ipc, uint64_t id) {
    pthread_mutex_lock(&sets_lock);
    struct colocated_set *set = ipc->colocated = *find_set(id);
    if (set) {
        pthread_mutex_lock(&set->lock);
        set->ranks |= UINT64_C(1) << ipc->comm.rank;
        pthread_mutex_unlock(&set->lock);
    }
    pthread_mutex_unlock(&sets_lock);
    return set ? CU(EventCreate, &set->members[ipc->comm.rank].event, CU_EVENT_DISABLE_TIMING)
               : FAIL(TUTTI_ERR_PEER_LOST, "a rank of this process gave up the creation");
}

tutti_status colocated_open(struct cuda_ipc *ipc, struct oob *oob, uint64_t ranks) {
    tutti_status status;
    uint64_t id = 0, ids[TUTTI_MAX_GPU_RANKS];
    int first = __builtin_ctzll(ranks);
    bool has_peers = ranks & (ranks - 1);
    TRY(oob_node_vote(oob, has_peers && first == oob->local_rank ? create_set(ipc, ranks, &id)
                                                                 : TUTTI_OK));
    TRY(oob_node_allgather(oob, &id, ids, sizeof id));
    for (int rank = 0; rank < oob->local_size; rank++)
        ipc->any_colocated |= ids[rank] != 0;
    TRY(oob_node_vote(oob, has_peers ? join_set(ipc, ids[first]) : TUTTI_OK));
done:
    return status;
}

void colocated_close(struct cuda_ipc *ipc) {
    struct colocated_set *set = ipc->colocated;
    if (!set)
        return;
    if (set->members[ipc->comm.rank].event)
        cu.EventDestroy(set->members[ipc->comm.rank].event);
    pthread_mutex_lock(&sets_lock);
    pthread_mutex_lock(&set->lock);
    bool empty = (set->ranks &= ~(UINT64_C(1) << ipc->comm.rank)) == 0;
    pthread_cond_broadcast(&set->changed);
    pthread_mutex_unlock(&set->lock);
    if (empty)
        *find_set(set->id) = set->next;
    pthread_mutex_unlock(&sets_lock);
    if (empty)
        free(set);
}

/* The functions from here to colocated_submit run with the set locked. */

static void count_calls(struct colocated_set *set, int rank) {
    struct colocated_rank *member = &set->members[rank];
    uint64_t others = set->ranks & ~(UINT64_C(1) << rank);
    const struct submission *submission = &member->submission;
    member->has_colocated_peers = member->has_other_peers = false;
    for (const struct call *call = submission->calls; call < submission->calls + submission->count;
         call++) {
        enum queue_kind kind = !call_is_pairwise(call)        ? QUEUE_COLLECTIVES
                               : call->signature.kind == SEND ? QUEUE_SENDS
                                                              : QUEUE_RECEIVES;
        uint64_t peers =
            kind == QUEUE_COLLECTIVES ? others : others & UINT64_C(1) << call->signature.root;
        FOR_EACH_RANK(peer, peers) {
            member->with[peer].issued[kind]++;
        }
        member->has_colocated_peers |= peers != 0;
        member->has_other_peers |=
            kind != QUEUE_COLLECTIVES && !(set->ranks >> call->signature.root & 1);
    }
}

static void mark_launched(struct colocated_set *set, uint64_t ranks, int state) {
    FOR_EACH_RANK(rank, ranks) {
        struct colocated_rank *member = &set->members[rank];
        member->state = state;
        for (int peer = 0; peer < member->submission.ipc->comm.size; peer++)
            for (int kind = 0; kind < QUEUE_KINDS; kind++)
                member->with[peer].launched[kind] = member->with[peer].issued[kind];
    }
    pthread_cond_broadcast(&set->changed);
}

/* Those of `ranks` that are waiting to launch on the same stream as `rank`. */
static uint64_t on_same_stream(const struct colocated_set *set, uint64_t rank, uint64_t ranks) {
    uint64_t same = UINT64_C(1) << rank;
    CUstream stream = set->members[rank].stream;
    FOR_EACH_RANK(peer, ranks) {
        const struct colocated_rank *other = &set->members[peer];
        bool is_ours = pthread_equal(other->thread, pthread_self()) &&
                       pthread_equal(set->members[rank].thread, pthread_self());
        if (other->state == WAITING && other->stream == stream &&
            (stream != CU_STREAM_PER_THREAD || is_ours))
            same |= UINT64_C(1) << peer;
    }
    return same;
}

/* Likewise, among the ranks that the same thread drives in a group. */
static uint64_t queued_with(const struct colocated_set *set, uint64_t rank) {
    uint64_t siblings = 0;
    FOR_EACH_RANK(peer, set->ranks) {
        if (pthread_equal(set->members[peer].thread, set->members[rank].thread))
            siblings |= UINT64_C(1) << peer;
    }
    return on_same_stream(set, rank, siblings);
}

/* The ranks that one rank's calls depend on, directly or through other ranks.

   A joint kernel starts after the earlier work on all their streams, and delays the later work on
   all of them. If a call's counterpart runs outside that kernel, it may depend on such work, and a
   joint launch could deadlock. */
struct launch_peers {
    uint64_t present, missing;
    bool is_open; /* some call's counterpart runs outside the kernel */
};

static void add_peers_of(const struct colocated_set *set, uint64_t rank,
                         struct launch_peers *peers) {
    static const enum queue_kind counterpart[] = {QUEUE_COLLECTIVES, QUEUE_RECEIVES, QUEUE_SENDS};
    const struct colocated_rank *member = &set->members[rank];
    peers->present |= queued_with(set, rank);
    peers->is_open |= member->has_other_peers;
    FOR_EACH_RANK(peer, set->ranks) {
        const struct colocated_rank *other = &set->members[peer];
        const struct call_counts *ours = &member->with[peer], *theirs = &other->with[rank];
        for (int kind = 0; kind < QUEUE_KINDS; kind++) {
            if (ours->issued[kind] == ours->launched[kind])
                continue;
            peers->is_open |= ours->launched[kind] != theirs->launched[counterpart[kind]] ||
                              ours->issued[kind] != theirs->issued[counterpart[kind]] ||
                              member->capture != other->capture;
            if (ours->issued[kind] > theirs->launched[counterpart[kind]])
                *(other->state == WAITING ? &peers->present : &peers->missing) |= UINT64_C(1)
                                                                                  << peer;
        }
    }
}

static struct launch_peers find_launch_peers(const struct colocated_set *set, int rank) {
    struct launch_peers peers = {.present = UINT64_C(1) << rank, .is_open = set->launch_separately};
    for (uint64_t asked = 0, next; (next = peers.present & ~asked); asked |= next & -next)
        add_peers_of(set, (uint64_t)__builtin_ctzll(next), &peers);
    return peers;
}

static tutti_status launch_for(struct colocated_set *set, uint64_t others, uint64_t rank) {
    tutti_status status = TUTTI_OK;
    CUstream stream = set->members[rank].stream;
    struct submission submissions[TUTTI_MAX_GPU_RANKS] = {set->members[rank].submission};
    int count = 1;
    FOR_EACH_RANK(other, others) {
        TRY(CU(StreamWaitEvent, stream, set->members[other].event, 0));
        submissions[count++] = set->members[other].submission;
    }
    TRY(ipc_launch(submissions, count, stream));
    FOR_EACH_RANK(other, others) {
        TRY(CU(EventRecord, set->members[other].event, stream));
    }
done:
    /* The others cannot be asked to try again. */
    return status == TUTTI_OK ? TUTTI_OK : TUTTI_ERR_BACKEND;
}

/* Launches on the stream of `rank`, which is one of `ranks`. If it is the only one, it launches
   later, after unlocking. */
static void launch_together(struct colocated_set *set, uint64_t ranks, uint64_t rank) {
    uint64_t others = ranks & ~(UINT64_C(1) << rank);
    tutti_status status = others ? launch_for(set, others, rank) : TUTTI_OK;
    FOR_EACH_RANK(other, ranks) {
        set->members[other].status = status;
        if (status != TUTTI_OK)
            snprintf(set->members[other].reason, ERROR_TEXT_SIZE, "%s", tutti_last_error());
    }
    mark_launched(set, ranks, JOINED);
    set->members[rank].state = others ? LAUNCHED : ALONE;
}

static void launch_by_stream(struct colocated_set *set, uint64_t ranks) {
    FOR_EACH_RANK(rank, ranks) {
        if (set->members[rank].state != WAITING)
            continue;
        set->launch_separately |=
            set->members[rank].capture && set->members[rank].has_colocated_peers;
        launch_together(set, on_same_stream(set, rank, ranks), rank);
    }
}

static bool may_arrive(const struct colocated_set *set, const struct dev_comm *comm,
                       uint64_t missing) {
    FOR_EACH_RANK(rank, missing) {
        const struct colocated_rank *member = &set->members[rank];
        if (member->is_late ||
            (member->has_launched_alone && pthread_equal(member->solo_thread, pthread_self())))
            return false;
    }
    return !set->launch_separately && !set->members[comm->rank].capture &&
           !__atomic_load_n(&comm->abort_page->aborted, __ATOMIC_ACQUIRE);
}

static void give_up_on(struct colocated_set *set, uint64_t missing, int own) {
    FOR_EACH_RANK(rank, missing) {
        set->members[rank].is_late = true;
    }
    set->launch_separately |= ++set->timeouts == MAX_TIMEOUTS;
    log_line(
        LOG_WARN,
        "rank %d shares a process and a GPU with rank %d, which is late, so it launches alone%s; "
        "nothing may synchronise that GPU before both have. One thread that drives both should "
        "use a group",
        own, __builtin_ctzll(missing), set->launch_separately ? " from now on" : "");
}

static void await_joint_launch(struct colocated_set *set, const struct dev_comm *comm) {
    uint64_t rank = (uint64_t)comm->rank;
    const struct colocated_rank *member = &set->members[rank];
    for (bool has_siblings = true; has_siblings && member->state == WAITING;) {
        pthread_mutex_unlock(&set->lock);
        has_siblings = group_run_sibling();
        pthread_mutex_lock(&set->lock);
    }
    int64_t deadline = clock_now() + (int64_t)min_size(MAX_WAIT, comm->timeout_ns);
    while (member->state == WAITING) {
        struct launch_peers peers = find_launch_peers(set, comm->rank);
        if (!peers.missing) {
            set->timeouts = peers.present == UINT64_C(1) << rank ? set->timeouts : 0;
            if (peers.is_open)
                launch_by_stream(set, peers.present);
            else
                launch_together(set, peers.present, rank);
        } else if (!may_arrive(set, comm, peers.missing)) {
            launch_by_stream(set, queued_with(set, rank));
        } else if (clock_now() < deadline) {
            struct timespec until = clock_span(clock_monotonic() + POLL_PERIOD);
            pthread_cond_timedwait(&set->changed, &set->lock, &until);
        } else {
            give_up_on(set, peers.missing, comm->rank);
        }
    }
}

tutti_status colocated_submit(const struct submission *submission, CUstream stream) {
    tutti_status status;
    const struct dev_comm *comm = &submission->ipc->comm;
    struct colocated_set *set = submission->ipc->colocated;
    struct colocated_rank *member = &set->members[comm->rank];
    struct capture capture;
    TRY(cuda_capture_of(stream, &capture));
    TRY(CU(EventRecord, member->event, stream));

    pthread_mutex_lock(&set->lock);
    member->state = WAITING;
    member->submission = *submission;
    member->capture = capture.id;
    member->stream = stream;
    member->thread = pthread_self();
    member->is_late = false;
    count_calls(set, comm->rank);
    await_joint_launch(set, comm);
    bool alone = member->state == ALONE, joined = member->state == JOINED;
    if (alone && member->has_colocated_peers) {
        member->has_launched_alone = true;
        member->solo_thread = pthread_self();
    }
    member->state = IDLE;
    pthread_mutex_unlock(&set->lock);

    if (alone)
        return ipc_launch(submission, 1, stream);
    if (member->status != TUTTI_OK)
        return FAIL(member->status, "%s", member->reason);
    if (joined && CU(StreamWaitEvent, stream, member->event, 0) != TUTTI_OK)
        return TUTTI_ERR_BACKEND;
done:
    return status;
}
