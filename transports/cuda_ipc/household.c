/* Ranks of one process on one GPU.

   Their kernels must not wait for each other: a thread that synchronises the GPU before its own
   call would wait for its peer's kernel for ever. So they meet on the host, and the last to arrive
   launches one kernel for all, joined to each stream by an event.

   That kernel speaks the usual protocol, so a rank can always launch its own instead. It does so
   where a meeting cannot work: when ranks group their calls differently, capture graphs of their
   own, or are driven by one thread without a group. Ranks on one stream have no such choice. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "core/group.h"
#include "cuda_ipc.h"

/* A thread that comes no sooner may be waiting for this one, in a way that cannot be seen here. */
#define PATIENCE (5 * SECOND)
#define NAP_TIME (20 * MILLISECOND)
/* After this many such waits in a row, the threads are taken to call one at a time. */
enum { MOST_MISSES = 3 };

#define FOR_EACH_RANK(rank, ranks)                                                                 \
    for (uint64_t rest = (ranks), rank; rest && (rank = (uint64_t)__builtin_ctzll(rest), true);    \
         rest &= rest - 1)

/* How many calls a rank has made with one housemate. */
struct tally {
    uint64_t issued[QUEUE_KINDS], launched[QUEUE_KINDS];
};

struct housemate {
    /* A rank that was launched on another's stream has JOINED it. */
    enum { AWAY, WAITING, ON_ITS_OWN, LAUNCHED, JOINED } state;
    struct submission submission;
    CUstream stream;
    pthread_t thread;
    cuuint64_t capture; /* its id, or 0 */
    CUevent event;      /* marks its stream's earlier work, and then the kernel's end */
    bool has_insiders;  /* its calls involve a housemate */
    bool has_outsiders; /* it sends to or receives from a rank that lives elsewhere */
    bool is_late;       /* it was waited for in vain, and has not called since */
    bool has_gone_alone;
    pthread_t lone_thread; /* on which it last did */
    tutti_status status;
    char reason[ERROR_TEXT_SIZE];
    struct tally with[TUTTI_MAX_NODE_RANKS];
};

struct household {
    uint64_t number;
    struct household *next;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t ranks; /* that have not left */
    int misses;     /* waits in vain since ranks last met */
    /* Nobody waits any more: that is of no use, or a rank has a graph of its own, whose replays
       nobody counts. */
    bool apart;
    struct housemate mates[];
};

/* Ranks find their house by its number, since one that fails meanwhile may free it. */
static pthread_mutex_t street_lock = PTHREAD_MUTEX_INITIALIZER;
static struct household *street;

static tutti_status found(struct cuda_ipc *ipc, uint64_t ranks, uint64_t *number) {
    static uint64_t last_number;
    pthread_condattr_t attributes;
    size_t mates = 64 - (size_t)__builtin_clzll(ranks);
    struct household *house = calloc(1, sizeof *house + mates * sizeof *house->mates);
    if (!house)
        return error_from_errno("allocate the state of ranks that share a GPU");
    pthread_mutex_init(&house->lock, NULL);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&house->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    house->ranks = UINT64_C(1) << ipc->link.rank;
    ipc->household = house;
    pthread_mutex_lock(&street_lock);
    *number = house->number = ++last_number;
    house->next = street;
    street = house;
    pthread_mutex_unlock(&street_lock);
    return TUTTI_OK;
}

static struct household **find_house(uint64_t number) {
    struct household **link = &street;
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    return link;
}

static tutti_status move_in(struct cuda_ipc *ipc, uint64_t number) {
    pthread_mutex_lock(&street_lock);
    struct household *house = ipc->household = *find_house(number);
    if (house) {
        pthread_mutex_lock(&house->lock);
        house->ranks |= UINT64_C(1) << ipc->link.rank;
        pthread_mutex_unlock(&house->lock);
    }
    pthread_mutex_unlock(&street_lock);
    return house ? CU(EventCreate, &house->mates[ipc->link.rank].event, CU_EVENT_DISABLE_TIMING)
                 : FAIL(TUTTI_ERR_PEER_LOST, "a rank of this process gave up the creation");
}

tutti_status household_open(struct cuda_ipc *ipc, struct hub *hub, uint64_t ranks) {
    tutti_status status;
    uint64_t number = 0, numbers[TUTTI_MAX_NODE_RANKS];
    int head = __builtin_ctzll(ranks);
    bool has_mates = ranks & (ranks - 1);
    TRY(hub_vote(hub, has_mates && head == hub->rank ? found(ipc, ranks, &number) : TUTTI_OK));
    TRY(hub_allgather(hub, &number, numbers, sizeof number));
    TRY(hub_vote(hub, has_mates ? move_in(ipc, numbers[head]) : TUTTI_OK));
done:
    return status;
}

void household_close(struct cuda_ipc *ipc) {
    struct household *house = ipc->household;
    if (!house)
        return;
    if (house->mates[ipc->link.rank].event)
        cu.EventDestroy(house->mates[ipc->link.rank].event);
    pthread_mutex_lock(&street_lock);
    pthread_mutex_lock(&house->lock);
    bool empty = (house->ranks &= ~(UINT64_C(1) << ipc->link.rank)) == 0;
    pthread_cond_broadcast(&house->changed);
    pthread_mutex_unlock(&house->lock);
    if (empty)
        *find_house(house->number) = house->next;
    pthread_mutex_unlock(&street_lock);
    if (empty)
        free(house);
}

/* From here to household_submit, the house is locked. */

static void count_calls(struct household *house, int rank) {
    struct housemate *mate = &house->mates[rank];
    uint64_t others = house->ranks & ~(UINT64_C(1) << rank);
    const struct submission *submission = &mate->submission;
    mate->has_insiders = mate->has_outsiders = false;
    for (const struct call *call = submission->calls; call < submission->calls + submission->count;
         call++) {
        enum queue_kind kind = !call_is_pairwise(call)        ? QUEUE_COLLECTIVES
                               : call->signature.kind == SEND ? QUEUE_SENDS
                                                              : QUEUE_RECEIVES;
        uint64_t peers =
            kind == QUEUE_COLLECTIVES ? others : others & UINT64_C(1) << call->signature.root;
        FOR_EACH_RANK(peer, peers) {
            mate->with[peer].issued[kind]++;
        }
        mate->has_insiders |= peers != 0;
        mate->has_outsiders |=
            kind != QUEUE_COLLECTIVES && !(house->ranks >> call->signature.root & 1);
    }
}

static void settle(struct household *house, uint64_t ranks, int state) {
    FOR_EACH_RANK(rank, ranks) {
        struct housemate *mate = &house->mates[rank];
        mate->state = state;
        for (int peer = 0; peer < mate->submission.ipc->link.size; peer++)
            for (int kind = 0; kind < QUEUE_KINDS; kind++)
                mate->with[peer].launched[kind] = mate->with[peer].issued[kind];
    }
    pthread_cond_broadcast(&house->changed);
}

/* Those of `ranks` that wait to launch on this rank's stream. */
static uint64_t on_same_stream(const struct household *house, uint64_t rank, uint64_t ranks) {
    uint64_t same = UINT64_C(1) << rank;
    CUstream stream = house->mates[rank].stream;
    FOR_EACH_RANK(peer, ranks) {
        const struct housemate *other = &house->mates[peer];
        bool is_ours = pthread_equal(other->thread, pthread_self()) &&
                       pthread_equal(house->mates[rank].thread, pthread_self());
        if (other->state == WAITING && other->stream == stream &&
            (stream != CU_STREAM_PER_THREAD || is_ours))
            same |= UINT64_C(1) << peer;
    }
    return same;
}

/* The same, of the ranks in this rank's group. */
static uint64_t queued_with(const struct household *house, uint64_t rank) {
    uint64_t siblings = 0;
    FOR_EACH_RANK(peer, house->ranks) {
        if (pthread_equal(house->mates[peer].thread, house->mates[rank].thread))
            siblings |= UINT64_C(1) << peer;
    }
    return on_same_stream(house, rank, siblings);
}

/* The waiting ranks that one rank's calls lead to.

   One kernel for them starts after the earlier work of all their streams, and holds back the later
   work of all. If a call is answered outside that kernel, the answer may depend on such work. */
struct party {
    uint64_t present, missing;
    bool loose; /* it has such a call */
};

static void add_needs(const struct household *house, uint64_t rank, struct party *party) {
    static const enum queue_kind answer[] = {QUEUE_COLLECTIVES, QUEUE_RECEIVES, QUEUE_SENDS};
    const struct housemate *mate = &house->mates[rank];
    party->present |= queued_with(house, rank);
    party->loose |= mate->has_outsiders;
    FOR_EACH_RANK(peer, house->ranks) {
        const struct housemate *other = &house->mates[peer];
        const struct tally *ours = &mate->with[peer], *theirs = &other->with[rank];
        for (int kind = 0; kind < QUEUE_KINDS; kind++) {
            if (ours->issued[kind] == ours->launched[kind])
                continue;
            party->loose |= ours->launched[kind] != theirs->launched[answer[kind]] ||
                            ours->issued[kind] != theirs->issued[answer[kind]] ||
                            mate->capture != other->capture;
            if (ours->issued[kind] > theirs->launched[answer[kind]])
                *(other->state == WAITING ? &party->present : &party->missing) |= UINT64_C(1)
                                                                                  << peer;
        }
    }
}

static struct party party_of(const struct household *house, int rank) {
    struct party party = {.present = UINT64_C(1) << rank, .loose = house->apart};
    for (uint64_t asked = 0, next; (next = party.present & ~asked); asked |= next & -next)
        add_needs(house, (uint64_t)__builtin_ctzll(next), &party);
    return party;
}

static tutti_status launch_for(struct household *house, uint64_t others, uint64_t rank) {
    tutti_status status = TUTTI_OK;
    CUstream stream = house->mates[rank].stream;
    struct submission submissions[TUTTI_MAX_NODE_RANKS] = {house->mates[rank].submission};
    int count = 1;
    FOR_EACH_RANK(other, others) {
        TRY(CU(StreamWaitEvent, stream, house->mates[other].event, 0));
        submissions[count++] = house->mates[other].submission;
    }
    TRY(ipc_launch(submissions, count, stream));
    FOR_EACH_RANK(other, others) {
        TRY(CU(EventRecord, house->mates[other].event, stream));
    }
done:
    /* The others cannot be asked to try again. */
    return status == TUTTI_OK ? TUTTI_OK : TUTTI_ERR_BACKEND;
}

/* On the stream of `rank`, which is one of them. A lone rank launches once the house is unlocked.
 */
static void launch_together(struct household *house, uint64_t ranks, uint64_t rank) {
    uint64_t others = ranks & ~(UINT64_C(1) << rank);
    tutti_status status = others ? launch_for(house, others, rank) : TUTTI_OK;
    FOR_EACH_RANK(other, ranks) {
        house->mates[other].status = status;
        if (status != TUTTI_OK)
            snprintf(house->mates[other].reason, ERROR_TEXT_SIZE, "%s", tutti_last_error());
    }
    settle(house, ranks, JOINED);
    house->mates[rank].state = others ? LAUNCHED : ON_ITS_OWN;
}

static void launch_by_stream(struct household *house, uint64_t ranks) {
    FOR_EACH_RANK(rank, ranks) {
        if (house->mates[rank].state != WAITING)
            continue;
        house->apart |= house->mates[rank].capture && house->mates[rank].has_insiders;
        launch_together(house, on_same_stream(house, rank, ranks), rank);
    }
}

static bool may_come(const struct household *house, const struct ipc_link *link, uint64_t missing) {
    FOR_EACH_RANK(rank, missing) {
        const struct housemate *mate = &house->mates[rank];
        if (mate->is_late ||
            (mate->has_gone_alone && pthread_equal(mate->lone_thread, pthread_self())))
            return false;
    }
    return !house->apart && !house->mates[link->rank].capture &&
           !__atomic_load_n(&link->abort_page->aborted, __ATOMIC_ACQUIRE);
}

static void give_up_on(struct household *house, uint64_t missing, int own) {
    FOR_EACH_RANK(rank, missing) {
        house->mates[rank].is_late = true;
    }
    house->apart |= ++house->misses == MOST_MISSES;
    log_line(
        LOG_WARN,
        "rank %d shares a process and a GPU with rank %d, which is late, so it launches alone%s; "
        "nothing may synchronise that GPU before both have. One thread that drives both should "
        "use a group",
        own, __builtin_ctzll(missing), house->apart ? " from now on" : "");
}

static void meet(struct household *house, const struct ipc_link *link) {
    uint64_t rank = (uint64_t)link->rank;
    const struct housemate *mate = &house->mates[rank];
    for (bool has_siblings = true; has_siblings && mate->state == WAITING;) {
        pthread_mutex_unlock(&house->lock);
        has_siblings = group_run_sibling();
        pthread_mutex_lock(&house->lock);
    }
    int64_t deadline = clock_now() + (int64_t)min_size(PATIENCE, link->timeout_ns);
    while (mate->state == WAITING) {
        struct party party = party_of(house, link->rank);
        if (!party.missing) {
            house->misses = party.present == UINT64_C(1) << rank ? house->misses : 0;
            if (party.loose)
                launch_by_stream(house, party.present);
            else
                launch_together(house, party.present, rank);
        } else if (!may_come(house, link, party.missing)) {
            launch_by_stream(house, queued_with(house, rank));
        } else if (clock_now() < deadline) {
            struct timespec until = clock_span(clock_monotonic() + NAP_TIME);
            pthread_cond_timedwait(&house->changed, &house->lock, &until);
        } else {
            give_up_on(house, party.missing, link->rank);
        }
    }
}

tutti_status household_submit(const struct submission *submission, CUstream stream) {
    tutti_status status;
    const struct ipc_link *link = &submission->ipc->link;
    struct household *house = submission->ipc->household;
    struct housemate *mate = &house->mates[link->rank];
    struct capture capture;
    TRY(cuda_capture_of(stream, &capture));
    TRY(CU(EventRecord, mate->event, stream));

    pthread_mutex_lock(&house->lock);
    mate->state = WAITING;
    mate->submission = *submission;
    mate->capture = capture.id;
    mate->stream = stream;
    mate->thread = pthread_self();
    mate->is_late = false;
    count_calls(house, link->rank);
    meet(house, link);
    bool alone = mate->state == ON_ITS_OWN, joined = mate->state == JOINED;
    if (alone && mate->has_insiders) {
        mate->has_gone_alone = true;
        mate->lone_thread = pthread_self();
    }
    mate->state = AWAY;
    pthread_mutex_unlock(&house->lock);

    if (alone)
        return ipc_launch(submission, 1, stream);
    if (mate->status != TUTTI_OK)
        return FAIL(mate->status, "%s", mate->reason);
    if (joined && CU(StreamWaitEvent, stream, mate->event, 0) != TUTTI_OK)
        return TUTTI_ERR_BACKEND;
done:
    return status;
}
