/* Chooses the process's job, and keeps the summaries of its ranks. */
#include "core/observe/summary.h"

#include <stdlib.h>

#include "base/fork.h"
#include "core/observe/observer.h"

/* Beyond so many ranks, only a node's first ranks list the job. */
enum { SMALL_JOB = 64, LISTING_RANKS = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, summary_state) states = TAILQ_HEAD_INITIALIZER(states);
static struct summary_state *job; /* this process's first rank of it, or NULL */
static int job_ranks;             /* that it has there */
LOCK_ACROSS_FORK(lock)

static void forget_in_child(void) {
    TAILQ_INIT(&states);
    job = NULL;
}
ON_FORK(forget_in_child)

#define FOR_EACH_STATE(state)                                                                      \
    for (struct summary_state * (state) = TAILQ_FIRST(&states); (state);                           \
         (state) = TAILQ_NEXT(state, others))

static bool is_replaced(const struct summary_state *state) {
    return state->has_failed && state->has_successor;
}

static bool is_better(const struct summary_state *state, const struct summary_state *other) {
    if (is_replaced(state) != is_replaced(other))
        return is_replaced(other);
    if (state->comm->size != other->comm->size)
        return state->comm->size > other->comm->size;
    return other->has_failed && !state->has_failed;
}

static uint64_t key_of(const struct summary_state *state) {
    return state->comm->members[0].status_key;
}

static void choose_job(void) {
    struct summary_state *best = TAILQ_FIRST(&states);
    FOR_EACH_STATE(state)
    best = is_better(state, best) ? state : best;
    job_ranks = 0;
    FOR_EACH_STATE(state) {
        state->is_of_job = key_of(state) == key_of(best);
        job_ranks += state->is_of_job;
    }
    if (best && best != job && best->page)
        seqlock_write(best->page->job, &(struct status_job){.key = best->comm->observer.key},
                      sizeof(struct status_job));
    job = best;
}

void summary_open(tutti_comm *comm) {
    const tutti_comm *parent = comm->creation.grows ? NULL : comm->creation.parent;
    struct summary_state *state = &comm->observer.summary;
    state->root = parent ? parent->observer.summary.root : 0;
    state->root_rank = parent ? parent->observer.summary.root_rank : comm->rank;
}

void summary_start(tutti_comm *comm) {
    struct summary_state *state = &comm->observer.summary;
    pthread_mutex_lock(&lock);
    state->comm = comm;
    state->root = state->root ? state->root : key_of(state);
    state->round_at = state->summed_at = clock_monotonic();
    if (comm->creation.member_states)
        comm->creation.parent->observer.summary.has_successor = true;
    TAILQ_INSERT_TAIL(&states, state, others);
    if (!job || is_better(state, job) || key_of(state) == key_of(job))
        choose_job();
    pthread_mutex_unlock(&lock);
}

void summary_close(tutti_comm *comm) {
    struct summary_state *state = &comm->observer.summary;
    if (!state->comm)
        return;
    pthread_mutex_lock(&lock);
    TAILQ_REMOVE(&states, state, others);
    if (state->is_of_job)
        choose_job();
    pthread_mutex_unlock(&lock);
}

static bool owns(const struct summary_state *owner, const struct summary_state *state) {
    return state->root == owner->root ? state->root_rank == owner->root_rank : job_ranks == 1;
}

/* Gives the rank of the job that owns a rank of any communicator, or NO_RANK. */
static int find_in_job(const struct summary_state *state, int rank) {
    const struct member *members = state->comm->members, *member = &members[rank];
    const struct member *own = &members[state->comm->rank];
    bool is_related = state->root == job->root;
    if (!is_related && (job_ranks > 1 || (member != own && member->process == own->process)))
        return NO_RANK;
    for (int step = 0; step < job->comm->size; step++) {
        int index = (rank + step) % job->comm->size; /* a copy of the job takes one step */
        const struct member *other = &job->comm->members[index];
        if (is_related ? other->root_rank == member->root_rank : other->process == member->process)
            return index;
    }
    return NO_RANK;
}

static int global_rank_of(const struct summary_state *state, int rank) {
    if (state->root == job->root)
        return state->comm->members[rank].root_rank;
    int found = find_in_job(state, rank);
    return found == NO_RANK ? NO_RANK : job->comm->members[found].root_rank;
}

/* False unless all have a global rank, and some differ from it. */
static bool list_global_ranks(const struct summary_state *state, int *globals) {
    bool differs = false;
    for (int rank = 0; rank < state->comm->size; rank++) {
        if ((globals[rank] = global_rank_of(state, rank)) == NO_RANK)
            return false;
        differs |= globals[rank] != rank;
    }
    return differs;
}

struct phrase summary_name_global_ranks(tutti_comm *comm, struct blame blame) {
    enum { NAMED_RANKS = 3 };
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    int *globals = malloc((size_t)comm->size * sizeof *globals);
    pthread_mutex_lock(&lock);
    bool differs = globals && list_global_ranks(&comm->observer.summary, globals);
    pthread_mutex_unlock(&lock);
    for (int i = 0; differs && i < MIN(blame.count, NAMED_RANKS); i++)
        if (blame.ranks[i] >= 0 && blame.ranks[i] < comm->size)
            text_add(&text, "; rank %d is global rank %d", blame.ranks[i], globals[blame.ranks[i]]);
    if (differs)
        text_add(&text, "; the communicator has global %s", name_ranks(globals, comm->size).text);
    free(globals);
    return phrase;
}

/* The oldest wait is the one that later ones may follow from. Without any, the latest call counts.
 */
static bool says_more(const struct summary_state *state, const struct summary_state *other) {
    if (state->waits_since || other->waits_since)
        return state->waits_since &&
               (!other->waits_since || state->waits_since < other->waits_since);
    return atomic_load(&state->comm->observer.turn) > atomic_load(&other->comm->observer.turn);
}

/* Waits in several communicators may overlap, so their sum is kept to the time that has passed.
   What is over may only have come early, since each has its own rounds. */
static void write_summary(struct summary_state *owner, int64_t now) {
    const struct summary_state *shown = owner;
    int64_t uncounted = 0;
    FOR_EACH_STATE(state) {
        if (!owns(owner, state))
            continue;
        shown = says_more(state, shown) ? state : shown;
        uncounted += state->uncounted;
        state->uncounted = 0;
    }
    int64_t counted = MIN(uncounted, now - owner->summed_at);
    owner->uncounted = MIN(uncounted - counted, ROUND_PERIOD);
    owner->waited += counted;
    owner->summed_at = now;
    struct summary summary = {.waited_ms = owner->waited / MILLISECOND, .is_known = true};
    summary.wait_ms = shown->waits_since ? (now - shown->waits_since) / MILLISECOND : 0;
    for (int i = 0; i < SUMMARY_AWAITED; i++)
        summary.awaited[i] = shown->waits_since && shown->awaited[i] != NO_RANK
                                 ? find_in_job(shown, shown->awaited[i])
                                 : NO_RANK;
    summary_name_call(shown, &summary);
    seqlock_write(owner->comm->monitor.own->summary, &summary, sizeof summary);
}

/* A node's ranks share the clock, so their summaries change together, and travel together. */
void summary_round(tutti_comm *comm, const struct status_waits *report) {
    struct summary_state *state = &comm->observer.summary;
    const int64_t now = report->beat_at, period = summary_period(comm->size);
    pthread_mutex_lock(&lock);
    if (!state->has_failed && report->failure != TUTTI_OK) {
        state->has_failed = true;
        if (state->is_of_job)
            choose_job();
    }
    summary_note_waits(state, report);
    if (state->is_of_job && now / period != state->round_at / period)
        write_summary(state, now);
    if (state == job && state->page && now / (period / 2) != state->round_at / (period / 2) &&
        (comm->size <= SMALL_JOB || comm->layout.local_rank < LISTING_RANKS))
        summary_list_job(state, now);
    state->round_at = now;
    pthread_mutex_unlock(&lock);
}
