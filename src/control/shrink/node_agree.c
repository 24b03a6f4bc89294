/* Closes and ends the rounds of a shrink on one node. */
#include "control/shrink/node_agree.h"

enum { OUTCOME_BITS = 2, REMEMBERED_ROUNDS = 12, ROUND_BITS = 22 };

/* In place of a hash: the rank has come only to give its error. */
enum { NO_LIST = 0 };

union round_state {
    uint64_t word;
    struct {
        uint64_t round : ROUND_BITS;
        uint64_t closer : 9; /* 1 + its local rank, or 0 while the round is open */
        uint64_t ender : 8;  /* the local rank that ended the last round that failed */
        uint64_t is_over : 1;
        uint64_t outcomes : OUTCOME_BITS *REMEMBERED_ROUNDS; /* the latest in the lowest bits */
    };
};

static union round_state read_state(const struct node_agree *agree) {
    return (union round_state){atomic_load(&node_agree_state(agree)->round_state)};
}

static void replace_state(const struct node_agree *agree, uint64_t old, union round_state new) {
    atomic_compare_exchange_strong(&node_agree_state(agree)->round_state, &old, new.word);
}

static size_t slot_bytes(const struct layout *layout) {
    return sizeof(struct agree_slot) + (size_t)layout->nodes * sizeof(struct rank_set);
}

size_t control_bytes(const struct layout *layout) {
    return health_bytes(layout) + sizeof(struct agree_state) +
           (size_t)layout->local_size * slot_bytes(layout);
}

struct agree_slot *node_agree_slot(const struct node_agree *agree, int local_rank) {
    char *slots = (char *)(node_agree_state(agree) + 1);
    return (struct agree_slot *)(slots + (size_t)local_rank * slot_bytes(agree->layout));
}

static struct agree_slot *own_slot(const struct node_agree *agree) {
    return node_agree_slot(agree, agree->layout->local_rank);
}

static struct rank_set gone_ranks(const struct node_agree *agree) {
    return rank_set_union(peers_dead(agree->peers), peers_left(agree->peers, agree->layout->node));
}

static enum outcome outcome_in(union round_state state, uint32_t round) {
    uint32_t age = ((uint32_t)state.round - round) % (1U << ROUND_BITS);
    if (age == 0 || age > REMEMBERED_ROUNDS)
        return age == 0 ? OUTCOME_NONE : OUTCOME_RETRY;
    return (enum outcome)(state.outcomes >> OUTCOME_BITS * (age - 1) & ((1U << OUTCOME_BITS) - 1));
}

enum outcome node_agree_outcome(const struct node_agree *agree) {
    return outcome_in(read_state(agree), agree->round);
}

static tutti_status failure_of_round(const struct node_agree *agree) {
    return error_raise(&node_agree_slot(agree, (int)read_state(agree).ender)->error);
}

enum outcome node_agree_end(const struct node_agree *agree, enum outcome wanted,
                            tutti_status *status) {
    union round_state state;
    while ((state = read_state(agree)).round == agree->round) {
        union round_state next = state;
        next.round++;
        next.closer = 0;
        next.is_over = wanted == OUTCOME_CREATED_LAST;
        next.outcomes = (uint64_t)state.outcomes << OUTCOME_BITS | wanted;
        if (wanted == OUTCOME_FAILED) {
            own_slot(agree)->error = error_to_send(agree->layout->rank, *status);
            atomic_rank_set_store(&own_slot(agree)->proposal, agree->members);
            next.ender = (uint64_t)agree->layout->local_rank;
        }
        if (wanted >= OUTCOME_CREATED)
            atomic_rank_set_merge(&node_agree_state(agree)->in_successor, agree->members);
        replace_state(agree, state.word, next);
    }
    enum outcome outcome = outcome_in(state, agree->round);
    if (outcome == OUTCOME_FAILED)
        *status = failure_of_round(agree);
    return outcome;
}

tutti_status refuse_evicted_rank(const struct layout *layout) {
    return FAIL(TUTTI_ERR_PEER_LOST,
                "the other ranks have shrunk the communicator, and gone on without rank %d",
                layout->rank);
}

static tutti_status refuse_second_successor(const struct node_agree *agree) {
    if (!atomic_rank_set_has(&node_agree_state(agree)->in_successor, agree->layout->local_rank))
        return refuse_evicted_rank(agree->layout);
    return FAIL(TUTTI_ERR_USAGE, "the survivors already have a successor; shrink that one");
}

/* A rank that means to drop this one is in another shrink, which does not wait for it. */
static void try_to_close(struct node_agree *agree, union round_state open, int64_t waited) {
    const struct layout *layout = agree->layout;
    struct rank_set dropped = rank_set_union(agree->excluded, gone_ranks(agree)), members = {0},
                    awaited = {0};
    for (int local = 0; local < layout->local_size; local++) {
        const struct agree_slot *other = node_agree_slot(agree, local);
        bool has_come = atomic_load(&other->arrived) == agree->round + 1 &&
                        !atomic_rank_set_has(&other->excluded, layout->local_rank);
        bool counts =
            has_come || waited < SUSPECT_TIMEOUT || !rank_set_has(&agree->suspects, local);
        rank_set_add_if(has_come ? &members : &awaited, local,
                        counts && !rank_set_has(&dropped, local));
    }
    if (!agree->has_warned && waited > warning_time(agree->timeout / MILLISECOND)) {
        int ranks[TUTTI_MAX_NODE_RANKS], count = layout_list(layout, layout->node, awaited, ranks);
        agree->has_warned = true;
        warn_of_absence(layout->rank, waited, "tutti_comm_shrink", ranks, count);
    }
    if (!rank_set_is_empty(awaited) && waited < agree->timeout)
        return;
    union round_state closed = open;
    closed.closer = (uint64_t)layout->local_rank + 1;
    atomic_rank_set_store(&own_slot(agree)->proposal, members);
    replace_state(agree, open.word, closed);
}

/* The closer proposes anew only in a later round, so an unchanged state vouches for its set. */
static bool is_member(struct node_agree *agree) {
    union round_state state = read_state(agree);
    if (state.round != agree->round || state.closer == 0)
        return false;
    agree->members = atomic_rank_set_load(&node_agree_slot(agree, (int)state.closer - 1)->proposal);
    return rank_set_has(&agree->members, agree->layout->local_rank) &&
           read_state(agree).word == state.word;
}

/* Only a member may end a closed round: others cannot tell how far it has come. */
static tutti_status await_others(const struct node_agree *agree, int64_t waited) {
    bool any_is_left = !rank_set_is_empty(rank_set_minus(agree->members, gone_ranks(agree)));
    if ((any_is_left && waited < agree->longest_round) || node_agree_outcome(agree) != OUTCOME_NONE)
        return TUTTI_OK;
    return FAIL(any_is_left ? TUTTI_ERR_TIMEOUT : TUTTI_ERR_PEER_LOST,
                "the node's other ranks began to shrink without rank %d, and never finished",
                agree->layout->rank);
}

/* TUTTI_IN_PROGRESS if the round ends without this rank having worked in it. */
static tutti_status join_round(struct node_agree *agree, struct interrupt interrupt) {
    tutti_status status = TUTTI_OK;
    union round_state state;
    atomic_store(&own_slot(agree)->arrived, agree->round + 1);
    for (int64_t start = clock_now(); (state = read_state(agree)).round == agree->round;
         clock_back_off(start)) {
        int64_t waited = clock_now() - start;
        if (state.closer == 0)
            try_to_close(agree, state, waited);
        if (is_member(agree))
            return TUTTI_OK;
        status = interrupt_check(interrupt);
        if (status != TUTTI_OK && state.closer == 0)
            node_agree_end(agree, OUTCOME_FAILED, &status);
        if (status == TUTTI_OK && state.closer != 0)
            status = await_others(agree, waited);
        if (status != TUTTI_OK)
            return status;
    }
    if (node_agree_outcome(agree) != OUTCOME_FAILED)
        return TUTTI_IN_PROGRESS;
    agree->members = atomic_rank_set_load(&node_agree_slot(agree, (int)state.ender)->proposal);
    return failure_of_round(agree);
}

tutti_status node_agree_join(struct node_agree *agree, struct interrupt interrupt) {
    struct agree_slot *own = own_slot(agree);
    tutti_status status = TUTTI_IN_PROGRESS;
    atomic_store(&own->list, agree->list);
    atomic_rank_set_store(&own->excluded, agree->excluded);
    while (status == TUTTI_IN_PROGRESS) {
        union round_state state = read_state(agree);
        agree->round = state.round;
        status = state.is_over ? refuse_second_successor(agree) : join_round(agree, interrupt);
    }
    if (status == TUTTI_OK)
        agree->suspects = rank_set_minus(rank_set_below(agree->layout->local_size), agree->members);
    else
        atomic_store(&own->arrived, 0);
    return status;
}

tutti_status node_agree_refuse(struct node_agree *agree, struct interrupt interrupt,
                               tutti_status status) {
    struct error error = own_slot(agree)->error = error_of_rank(agree->layout->rank, status);
    agree->list = NO_LIST;
    bool is_member = node_agree_join(agree, interrupt) == TUTTI_OK;
    status = error_raise(&error);
    if (is_member)
        node_agree_end(agree, OUTCOME_FAILED, &status);
    return status;
}

tutti_status node_agree_compare_lists(const struct node_agree *agree) {
    tutti_status status = TUTTI_OK;
    FOR_EACH_RANK_IN (agree->members, local) {
        const struct agree_slot *other = node_agree_slot(agree, local);
        if (atomic_load(&other->list) == NO_LIST)
            return error_raise(&other->error);
        if (atomic_load(&other->list) != agree->list && status == TUTTI_OK)
            status = refuse_different_lists(agree->layout, agree->layout->node, local);
    }
    return status;
}

tutti_status node_agree_check(const struct node_agree *agree) {
    int gone = rank_set_first(rank_set_intersect(agree->members, gone_ranks(agree)));
    /* Read last: a member that has its successor may well have left the parent. */
    enum outcome outcome = node_agree_outcome(agree);
    if (outcome == OUTCOME_FAILED)
        return failure_of_round(agree);
    if (outcome == OUTCOME_RETRY)
        return FAIL(TUTTI_ERR_PEER_LOST, "a rank was lost during the shrink");
    if (outcome == OUTCOME_NONE && gone >= 0)
        return FAIL(TUTTI_ERR_PEER_LOST, "rank %d went away during the shrink",
                    layout_global_rank(agree->layout, gone));
    return TUTTI_OK;
}

bool node_agree_is_ready(const struct node_agree *agree) {
    FOR_EACH_RANK_IN (agree->members, local)
        if (atomic_load(&node_agree_slot(agree, local)->ready) != agree->round + 1)
            return false;
    return true;
}
