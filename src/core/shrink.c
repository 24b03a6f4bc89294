/* A shrink. Each round, the ranks of a node agree on who is there (control/shrink/node_agree.h),
   their leader settles with the other nodes who goes on (control/shrink/agree.h), and those connect
   as a new communicator. It counts only once every one of them has built its part. A loss before
   that starts another round. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "control/oob/links.h"
#include "control/shrink/agree.h"
#include "control/shrink/node_agree.h"
#include "core/comm.h"

/* Beyond one for each rank that is lost. */
enum { SPARE_ROUNDS = 3 };

struct shrink {
    tutti_comm *parent, *child;
    struct interrupt childs_interrupt;
    unsigned parents_aborts;
    struct node_agree node;
    struct rank_set *survivors; /* of each of the parent's nodes */
    int *ranks;                 /* the same, as the parent's ranks */
    /* Of the current round. */
    int leader;
    struct agree agree; /* only the leader's */
    struct decision decision;
};

/* A rank's death may also show as a failure of the driver or of a transport. */
static bool may_be_a_loss(tutti_status status) {
    return status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_TIMEOUT ||
           status == TUTTI_ERR_BACKEND;
}

static bool leads(const struct shrink *shrink) {
    return shrink->leader == shrink->parent->layout.local_rank;
}

static bool leader_has_died(const struct shrink *shrink) {
    return rank_set_overlaps(peers_dead(shrink->node.peers), rank_set_of(shrink->leader));
}

static tutti_status check_aborts(void *context) {
    const struct shrink *shrink = context;
    if (atomic_load(&shrink->parent->aborts) != shrink->parents_aborts)
        return FAIL(TUTTI_ERR_ABORTED, "rank %d aborted the communicator during its shrink",
                    shrink->parent->rank);
    return interrupt_check(shrink->childs_interrupt);
}

static tutti_status check_node(void *context) {
    struct shrink *shrink = context;
    tutti_status status = node_agree_check(&shrink->node);
    return status == TUTTI_OK ? check_aborts(shrink) : status;
}

static tutti_status check_all_nodes(void *context) {
    struct shrink *shrink = context;
    tutti_status status = check_node(shrink);
    return status == TUTTI_OK && leads(shrink) ? agree_check(&shrink->agree) : status;
}

/* A process that was stopped has not read its notice yet. */
static enum eviction eviction_of(const struct shrink *shrink) {
    if (shrink->parent->layout.nodes > 1)
        context_flush();
    uint64_t eviction = atomic_load(&shrink->node.peers->state->eviction);
    return eviction & EVICTED_FOR_GOOD ? EVICTED_FOR_GOOD : eviction ? EVICTED : NOT_EVICTED;
}

static struct agree agreement_of(const struct shrink *shrink, struct interrupt interrupt) {
    tutti_comm *parent = shrink->parent;
    return (struct agree){.quorum = {&parent->layout, parent->monitor.peers.nodes,
                                     shrink->child->creation.member_states,
                                     parent->creation.absentees, NULL},
                          .id = &parent->creation.id,
                          .parent = &parent->monitor,
                          .timeout_ms = shrink->child->settings.timeout_ms,
                          .interrupt = interrupt,
                          .own.vote = {.members = shrink->node.members,
                                       .list = shrink->node.list,
                                       .node = parent->layout.node}};
}

static tutti_status decide(struct shrink *shrink) {
    struct agree_state *state = node_agree_state(&shrink->node);
    struct rank_set in_successor = atomic_rank_set_load(&state->in_successor);
    struct node_vote *vote = &shrink->agree.own.vote;
    tutti_status status;
    shrink->agree = agreement_of(shrink, (struct interrupt){check_node, shrink});
    TRY(agree_probe(&shrink->agree));
    enum eviction eviction = eviction_of(shrink);
    if (eviction == EVICTED_FOR_GOOD)
        return refuse_evicted_rank(&shrink->parent->layout);
    vote->is_healthy = monitor_status(&shrink->parent->monitor) == TUTTI_OK;
    vote->knows_successor = !rank_set_is_empty(in_successor) || eviction;
    vote->is_in_successor = rank_set_overlaps(in_successor, shrink->node.members);
    TRY(agree_run(&shrink->agree, &shrink->decision, shrink->survivors));
    atomic_store(&state->decided, shrink->node.round + 1);
done:
    return status;
}

/* The leader writes its slot again only in a later round, so a round that is still on vouches for
 * it. */
static tutti_status await_decision(struct shrink *shrink) {
    const struct agree_slot *slot = node_agree_slot(&shrink->node, shrink->leader);
    tutti_status status;
    for (int64_t start = clock_now(); atomic_load(&slot->decided) != shrink->node.round + 1;
         clock_back_off(start))
        TRY(clock_now() - start < shrink->node.longest_round / 2
                ? check_node(shrink)
                : FAIL(TUTTI_ERR_TIMEOUT, "rank %d stopped during the shrink",
                       layout_global_rank(&shrink->parent->layout, shrink->leader)));
    shrink->decision = slot->decision;
    memcpy(shrink->survivors, slot->survivors,
           (size_t)shrink->parent->layout.nodes * sizeof *shrink->survivors);
    TRY(check_node(shrink));
done:
    return status;
}

static tutti_status attach(struct shrink *shrink, struct interrupt interrupt) {
    const struct layout *old = &shrink->parent->layout;
    tutti_comm *child = shrink->child;
    struct creation *creation = &child->creation;
    struct agree_slot *slot = node_agree_slot(&shrink->node, old->local_rank);
    struct deadline deadline = {
        clock_now() + time_clamp(shrink->node.timeout, SECOND, CONNECT_TIMEOUT), interrupt};
    tutti_status status;
    int size = 0;
    if (!rank_set_equal(shrink->survivors[old->node], shrink->node.members))
        return FAIL(TUTTI_ERR_PEER_LOST,
                    "the nodes agreed on survivors that this one has lost since");
    for (int rank = 0; rank < old->size; rank++) {
        bool survives =
            rank_set_has(&shrink->survivors[old->node_of[rank]], old->local_rank_of[rank]);
        if (survives)
            shrink->ranks[size++] = rank;
        if (creation->member_states[rank] != MEMBER_EXCLUDED)
            creation->member_states[rank] = survives ? MEMBER_EXPECTED : MEMBER_SUSPECT;
    }
    creation->id = id_derive(&shrink->parent->creation.id, FOR_SHRINK, shrink->decision.nonce, 0);
    creation->absentees = shrink->decision.absentees;
    /* Until the successor is created, this node may yet give it up and vote again. */
    child->monitor.peers.has_voted = true;
    TRY(comm_lay_out_child(child, shrink->ranks, size));
    TRY(comm_attach_child(child, shrink->ranks, inbox_subject(shrink->node.round + 1, INBOX_SHRINK),
                          deadline));
    if (leads(shrink)) {
        slot->decision = shrink->decision;
        memcpy(slot->survivors, shrink->survivors, (size_t)old->nodes * sizeof *slot->survivors);
        atomic_store(&slot->decided, shrink->node.round + 1);
    }
    if (child->layout.nodes > 1)
        TRY(links_connect(&child->monitor.peers, deadline));
done:
    return status;
}

static tutti_status build(struct shrink *shrink) {
    tutti_comm *child = shrink->child;
    struct interrupt interrupt = {check_all_nodes, shrink};
    child->oob = (struct oob){.timeout_ms = child->settings.timeout_ms,
                              .interrupt = interrupt,
                              .what = "a shrink",
                              .error_rank = shrink->parent->rank};
    tutti_status status = comm_connect(child, attach(shrink, interrupt));
    if (status == TUTTI_OK)
        atomic_store(&node_agree_slot(&shrink->node, shrink->parent->layout.local_rank)->ready,
                     shrink->node.round + 1);
    return status;
}

static tutti_status commit(struct shrink *shrink) {
    tutti_status status;
    for (int64_t start = clock_now();; clock_back_off(start)) {
        TRY(check_all_nodes(shrink));
        if (node_agree_is_ready(&shrink->node))
            break;
        if (clock_now() - start > shrink->node.timeout)
            return FAIL(TUTTI_ERR_TIMEOUT, "a rank stopped at the end of the shrink");
    }
    if (shrink->decision.is_last)
        links_set_voted(shrink->node.peers, true);
    TRY(agree_commit(&shrink->agree));
done:
    return status;
}

/* The other nodes may go on at any moment, so only the leader's loss makes this rank give up. */
static tutti_status await_commit(const struct shrink *shrink) {
    const struct node_agree *node = &shrink->node;
    for (int64_t start = clock_now(); node_agree_outcome(node) == OUTCOME_NONE;
         clock_back_off(start))
        if (leader_has_died(shrink) || clock_now() - start > node->longest_round)
            return FAIL(TUTTI_ERR_PEER_LOST, "rank %d was lost at the end of the shrink",
                        layout_global_rank(node->peers->layout, shrink->leader));
    return node_agree_check(node);
}

/* After a shortage that came before the decision, the other nodes still wait for this one. So the
   first member that is not short goes to tell them, or else the one that is. */
static void tell_nodes_of_shortage(struct shrink *shrink, struct error error) {
    const struct layout *layout = &shrink->parent->layout;
    if (error.rank < 0 || error.rank >= layout->size || layout->node_of[error.rank] != layout->node)
        return;
    int able = rank_set_first(
        rank_set_minus(shrink->node.members, rank_set_of(layout->local_rank_of[error.rank])));
    if (able >= 0 ? able != layout->local_rank : error.rank != layout->rank)
        return;
    struct agree agree = agreement_of(shrink, (struct interrupt){check_aborts, shrink});
    agree.own.refuses = true;
    agree.own.error = agree.refusal = error;
    agree_run(&agree, &(struct decision){0}, shrink->survivors);
    agree_close(&agree, TUTTI_OK);
    error_raise(&error);
}

/* A rank that left the successor before the other nodes had heard of a shortage would look lost to
   them, and they would try again alone. */
static void await_leaders_close(const struct shrink *shrink) {
    const struct node_agree *node = &shrink->node;
    const struct agree_slot *slot = node_agree_slot(node, shrink->leader);
    for (int64_t start = clock_now(); atomic_load(&slot->closed) <= node->round &&
                                      !leader_has_died(shrink) &&
                                      clock_now() - start < 2 * AGREE_MESSAGE_TIMEOUT;)
        clock_back_off(start);
}

static enum outcome run_round(struct shrink *shrink, bool is_last_try, tutti_status *result) {
    shrink->leader = rank_set_first(shrink->node.members);
    shrink->agree = (struct agree){0};
    shrink->decision = (struct decision){0};
    tutti_status status = node_agree_compare_lists(&shrink->node);
    if (status == TUTTI_OK)
        status = leads(shrink) ? decide(shrink) : await_decision(shrink);
    if (status == TUTTI_OK)
        status = build(shrink);
    if (status == TUTTI_OK)
        status = leads(shrink) ? commit(shrink) : await_commit(shrink);
    enum outcome wanted = shrink->decision.is_last ? OUTCOME_CREATED_LAST : OUTCOME_CREATED;
    if (status != TUTTI_OK)
        wanted = may_be_a_loss(status) && !is_last_try && !shrink->agree.is_refused
                     ? OUTCOME_RETRY
                     : OUTCOME_FAILED;
    enum outcome outcome = node_agree_end(&shrink->node, wanted, &status);
    if (outcome >= OUTCOME_CREATED)
        status = TUTTI_OK;
    else if (status == TUTTI_OK)
        status = FAIL(TUTTI_ERR_PEER_LOST, "the node's other ranks gave up waiting for this one");
    agree_close(&shrink->agree, status);
    if (leads(shrink))
        atomic_store(&node_agree_slot(&shrink->node, shrink->leader)->closed,
                     shrink->node.round + 1);
    else if (status_is_shortage(status) && shrink->child->layout.nodes > 1)
        await_leaders_close(shrink);
    *result = status;
    return outcome;
}

/* The same on all nodes after a decision, so that they give up in the same round. */
static int count_suspects(const struct shrink *shrink) {
    const struct layout *layout = &shrink->parent->layout;
    int count = 0;
    for (int rank = 0; rank < layout->size; rank++) {
        enum member_state state = shrink->child->creation.member_states[rank];
        bool is_absent = layout->node_of[rank] == layout->node &&
                         !rank_set_has(&shrink->node.members, layout->local_rank_of[rank]);
        count += state == MEMBER_SUSPECT || (state == MEMBER_EXPECTED && is_absent);
    }
    return count;
}

static tutti_status run_rounds(struct shrink *shrink) {
    tutti_status status;
    for (int tries = 0;; tries++) {
        if (eviction_of(shrink) == EVICTED_FOR_GOOD)
            return refuse_evicted_rank(&shrink->parent->layout);
        TRY(node_agree_join(&shrink->node, (struct interrupt){check_aborts, shrink}));
        if (run_round(shrink, tries >= SPARE_ROUNDS + count_suspects(shrink), &status) !=
            OUTCOME_RETRY)
            break;
        log_line(LOG_INFO, "the shrink starts over: %s", tutti_last_error());
        comm_disconnect(shrink->child);
        comm_forget_ranks(shrink->child);
    }
    TRY(status);
    links_set_voted(&shrink->child->monitor.peers, false);
    evict_nodes(shrink->node.peers, shrink->survivors, shrink->decision.is_last);
done:
    if (status_is_shortage(status) &&
        atomic_load(&node_agree_state(&shrink->node)->decided) != shrink->node.round + 1 &&
        shrink->parent->layout.nodes > 1)
        tell_nodes_of_shortage(shrink, error_of(status));
    return status;
}

/* A rank that aborted, or whose call differed, is at fault but not lost. */
static void find_suspects(tutti_comm *parent, unsigned char *member_states) {
    struct monitor *monitor = &parent->monitor;
    tutti_status failure = monitor_status(monitor);
    int blamed =
        failure == TUTTI_ERR_PEER_LOST || failure == TUTTI_ERR_TIMEOUT ? monitor->blame.count : 0;
    for (int rank = 0, next = 0; rank < parent->size; rank++) {
        bool is_blamed = next < blamed && monitor->blame.ranks[next] == rank;
        next += is_blamed;
        if (member_states[rank] == MEMBER_EXPECTED &&
            (is_blamed || peers_has_left(&monitor->peers, rank)))
            member_states[rank] = MEMBER_SUSPECT;
    }
}

struct rank_set shrink_ranks_in(const tutti_comm *child, enum member_state state) {
    const struct layout *layout = &child->creation.parent->layout;
    struct rank_set ranks = {0};
    for (int local = 0; local < layout->local_size; local++)
        rank_set_add_if(&ranks, local,
                        child->creation.member_states[layout_global_rank(layout, local)] == state);
    return ranks;
}

/* A healthy parent may go on, and its later failure would be news to the program. */
static void release_if_failed(tutti_comm *parent) {
    if (peers_status(&parent->monitor.peers) != TUTTI_OK ||
        __atomic_load_n(&parent->abort_page->failed, __ATOMIC_ACQUIRE))
        comm_release_streams(parent);
}

tutti_status shrink_refuse(tutti_comm *parent, struct rank_set excluded, tutti_status status) {
    struct shrink shrink = {parent, .parents_aborts = atomic_load(&parent->aborts)};
    int64_t timeout = parent->settings.timeout_ms * MILLISECOND;
    struct node_agree node = {&parent->monitor.peers, &parent->layout, .excluded = excluded,
                              .timeout = timeout, .longest_round = timeout};
    return node_agree_refuse(&node, (struct interrupt){check_aborts, &shrink}, status);
}

tutti_status shrink_run(tutti_comm *child, struct interrupt interrupt) {
    tutti_comm *parent = child->creation.parent;
    unsigned char *member_states = child->creation.member_states;
    struct shrink shrink = {parent,
                            child,
                            interrupt,
                            child->creation.parents_aborts,
                            .survivors =
                                calloc((size_t)parent->layout.nodes, sizeof *shrink.survivors),
                            .ranks = calloc((size_t)parent->size, sizeof *shrink.ranks)};
    uint64_t list = siphash(parent->creation.id.secret, member_states, (size_t)parent->size);
    release_if_failed(parent);
    find_suspects(parent, member_states);
    shrink.node =
        (struct node_agree){&parent->monitor.peers,
                            &parent->layout,
                            list,
                            shrink_ranks_in(child, MEMBER_EXCLUDED),
                            shrink_ranks_in(child, MEMBER_SUSPECT),
                            .timeout = child->settings.timeout_ms * MILLISECOND,
                            .longest_round = 2 * agree_longest(child->settings.timeout_ms)};
    tutti_status status =
        shrink.survivors && shrink.ranks
            ? run_rounds(&shrink)
            : node_agree_refuse(&shrink.node, (struct interrupt){check_aborts, &shrink},
                                error_from_errno("allocate the list of ranks"));
    release_if_failed(parent);
    free(shrink.survivors);
    free(shrink.ranks);
    return status;
}
