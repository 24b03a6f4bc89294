/* A shrink. Each round, the ranks of a node agree on who is there (control/shrink/caucus.h), the
   first of them settles with the other nodes who goes on (control/shrink/summit.h), and those
   connect as a new communicator. It counts only once every one of them has built its part. A loss
   before that starts another round. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/siphash.h"
#include "control/shrink/caucus.h"
#include "control/shrink/sounding.h"
#include "control/shrink/summit.h"
#include "core/comm.h"

/* Beyond one for each rank that is lost. */
enum { SPARE_ROUNDS = 3 };

struct shrink {
    tutti_comm *parent, *child;
    struct interrupt childs_interrupt;
    unsigned parents_aborts;
    struct caucus caucus;
    uint64_t *members; /* by the parent's node */
    int *labels;       /* by the parent's rank */
};

struct round {
    struct shrink *shrink;
    bool speaks;
    struct approach approach;
    struct summit summit;
    struct ruling ruling;
};

/* A rank's death may also show as a failure of the driver or of a transport. */
static bool may_be_a_loss(tutti_status status) {
    return status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_TIMEOUT ||
           status == TUTTI_ERR_BACKEND;
}

static tutti_status check_aborts(void *context) {
    const struct shrink *shrink = context;
    if (atomic_load(&shrink->parent->aborts) != shrink->parents_aborts)
        return FAIL(TUTTI_ERR_ABORTED, "rank %d aborted the communicator during its shrink",
                    shrink->parent->rank);
    return deadline_interrupted((struct deadline){.interrupt = shrink->childs_interrupt});
}

static tutti_status check_node(void *context) {
    struct shrink *shrink = context;
    tutti_status status = caucus_check(&shrink->caucus);
    return status == TUTTI_OK ? check_aborts(shrink) : status;
}

static tutti_status check_all_nodes(void *context) {
    struct round *round = context;
    tutti_status status = check_node(round->shrink);
    return status == TUTTI_OK && round->speaks ? summit_check(&round->summit) : status;
}

static struct summit summit_of(const struct shrink *shrink, struct interrupt interrupt) {
    const tutti_comm *parent = shrink->parent;
    return (struct summit){.quorum = {&parent->layout, parent->stations,
                                      shrink->child->creation.standings, parent->creation.absentees,
                                      NULL},
                           .id = &parent->creation.id,
                           .tree = &parent->monitor.relay.tree,
                           .timeout_ms = shrink->child->settings.timeout_ms,
                           .interrupt = interrupt,
                           .own.delegation = {.members = shrink->caucus.members,
                                              .list = shrink->caucus.list,
                                              .node = parent->layout.node}};
}

static tutti_status speak(struct round *round) {
    struct shrink *shrink = round->shrink;
    tutti_comm *parent = shrink->parent;
    const struct settings *settings = &shrink->child->settings;
    const struct tree *tree = &parent->monitor.relay.tree;
    uint64_t heirs = atomic_load(&parent->monitor.board->succession.heirs);
    struct interrupt interrupt = {check_node, shrink};
    struct delegation *own = &round->summit.own.delegation;
    tutti_status status;
    round->summit = summit_of(shrink, interrupt);
    TRY(sounding_take(&parent->monitor, &round->summit.quorum, settings->timeout_ms, interrupt));
    if (lifelines_heard(tree) == TIDINGS_OF_LAST_SUCCESSOR)
        return caucus_left_out(&parent->layout);
    if (parent->layout.nodes > 1)
        TRY(approach_open(&round->approach, settings->interfaces));
    own->is_healthy = monitor_status(&parent->monitor) == TUTTI_OK;
    own->knows_successor = heirs || lifelines_heard(tree);
    own->has_heir = (heirs & shrink->caucus.members) != 0;
    own->door = round->approach.own;
    TRY(summit_meet(&round->summit, &round->ruling, shrink->members));
    caucus_note_ruling(&shrink->caucus);
done:
    return status;
}

/* The members of the round are one node of this layout, and every other rank is alone. */
static tutti_status lay_out_caucus(const struct shrink *shrink, struct layout *layout) {
    const struct layout *parent = &shrink->parent->layout;
    uint64_t members = shrink->caucus.members;
    for (int rank = 0; rank < parent->size; rank++) {
        bool is_in =
            parent->node_of[rank] == parent->node && members >> parent->local_rank_of[rank] & 1;
        shrink->labels[rank] = is_in ? parent->rank : rank;
    }
    return layout_make(layout, parent->rank, parent->size, shrink->labels);
}

static tutti_status learn_ruling(struct round *round) {
    struct shrink *shrink = round->shrink;
    const tutti_comm *parent = shrink->parent;
    struct job_id id =
        id_derive(&parent->creation.id, ID_FOR_CAUCUS, shrink->caucus.round, parent->layout.node);
    struct layout layout = {0};
    struct hub hub = {0};
    tutti_status status;
    TRY(caucus_compare_lists(&shrink->caucus));
    TRY(lay_out_caucus(shrink, &layout));
    TRY(hub_join(&hub, &id, &layout, shrink->child->settings.timeout_ms,
                 (struct interrupt){check_node, shrink}));
    if (round->speaks)
        TRY(speak(round));
    hub.timeout_ms = summit_longest(hub.timeout_ms) / MILLISECOND;
    TRY(hub_broadcast(&hub, 0, &round->ruling, sizeof round->ruling));
    TRY(hub_broadcast(&hub, 0, shrink->members, (size_t)parent->layout.nodes * sizeof(uint64_t)));
done:
    /* The round ends first, so that the others do not take the hub's end for a loss. */
    if (status != TUTTI_OK && (round->summit.is_refused || !may_be_a_loss(status)))
        caucus_end(&shrink->caucus, OUTCOME_FAILED, &status);
    hub_close(&hub);
    layout_free(&layout);
    return status;
}

static tutti_status build(struct round *round) {
    const struct shrink *shrink = round->shrink;
    const struct layout *old = &shrink->parent->layout;
    tutti_comm *child = shrink->child;
    struct creation *creation = &child->creation;
    tutti_status status;
    for (int rank = 0; rank < old->size; rank++)
        if (creation->standings[rank] != STANDING_LISTED)
            creation->standings[rank] =
                shrink->members[old->node_of[rank]] >> old->local_rank_of[rank] & 1
                    ? STANDING_EXPECTED
                    : STANDING_SUSPECT;
    TRY(quorum_lay_out(old, shrink->members, &child->layout));
    child->rank = child->layout.rank;
    child->size = child->layout.size;
    creation->id =
        id_derive(&shrink->parent->creation.id, ID_FOR_SUCCESSOR, round->ruling.nonce, 0);
    creation->absentees = round->ruling.absentees;
    round->approach.parent = round->ruling.parent;
    TRY(comm_connect(child, &round->approach, (struct interrupt){check_all_nodes, round}));
    /* Until it is founded, this node may yet give it up and vote again. */
    lifelines_set_voted(&child->monitor.relay.tree, true);
    caucus_set_ready(&shrink->caucus);
done:
    return status;
}

static tutti_status seal(struct round *round) {
    const struct shrink *shrink = round->shrink;
    const struct layout *layout = &shrink->parent->layout;
    const struct tree *tree = &shrink->parent->monitor.relay.tree;
    bool is_last = round->ruling.is_last;
    tutti_status status;
    for (int64_t start = clock_now();; clock_back_off(start)) {
        TRY(check_all_nodes(round));
        if (caucus_is_ready(&shrink->caucus))
            break;
        if (clock_now() - start > shrink->caucus.patience)
            return FAIL(TUTTI_ERR_TIMEOUT, "a rank stopped at the end of the shrink");
    }
    if (is_last)
        lifelines_set_voted(tree, true);
    TRY(summit_seal(&round->summit));
    for (int link = layout->node == 0; link < tree->links; link++)
        if (!shrink->members[tree_neighbour(layout, link)])
            lifeline_tell(tree, link, is_last ? TIDINGS_OF_LAST_SUCCESSOR : TIDINGS_OF_SUCCESSOR);
done:
    return status;
}

/* The other nodes may go on at any moment, so only the speaker's loss makes this rank give up. */
static tutti_status await_seal(const struct round *round) {
    const struct caucus *caucus = &round->shrink->caucus;
    int speaker = __builtin_ctzll(caucus->members);
    for (int64_t start = clock_now(); caucus_outcome(caucus) == OUTCOME_NONE; clock_back_off(start))
        if (board_is_dead(caucus->board, speaker) || clock_now() - start > caucus->longest_round)
            return FAIL(TUTTI_ERR_PEER_LOST, "rank %d was lost at the end of the shrink",
                        layout_global_rank(caucus->layout, speaker));
    return caucus_check(caucus);
}

/* After a shortage that came before the ruling, the other nodes still wait for this one. So the
   first member that is not short goes to tell them, or else the one that is. */
static void refuse_summit(struct shrink *shrink, tutti_status status) {
    const struct layout *layout = &shrink->parent->layout;
    struct verdict verdict = verdict_of(layout->rank, status);
    int rank = verdict_rank_in(verdict.reason);
    if (rank < 0 || rank >= layout->size || layout->node_of[rank] != layout->node)
        return;
    uint64_t able = shrink->caucus.members & ~(UINT64_C(1) << layout->local_rank_of[rank]);
    if (able ? __builtin_ctzll(able) != layout->local_rank : rank != layout->rank)
        return;
    struct summit summit = summit_of(shrink, (struct interrupt){check_aborts, shrink});
    summit.own.refuses = true;
    summit.own.verdict = summit.refusal = verdict;
    summit_meet(&summit, &(struct ruling){0}, shrink->members);
    summit_close(&summit, TUTTI_OK);
    verdict_announce(&verdict);
}

static enum outcome run_round(struct shrink *shrink, bool is_last_try, tutti_status *result) {
    const struct caucus *caucus = &shrink->caucus;
    struct round round = {shrink,
                          .speaks = __builtin_ctzll(caucus->members) == caucus->layout->local_rank};
    tutti_status status = learn_ruling(&round);
    if (status == TUTTI_OK)
        status = build(&round);
    if (status == TUTTI_OK)
        status = round.speaks ? seal(&round) : await_seal(&round);
    enum outcome wanted = round.ruling.is_last ? OUTCOME_FOUNDED_LAST : OUTCOME_FOUNDED;
    if (status != TUTTI_OK)
        wanted = may_be_a_loss(status) && !is_last_try ? OUTCOME_RETRY : OUTCOME_FAILED;
    enum outcome outcome = caucus_end(caucus, wanted, &status);
    if (outcome >= OUTCOME_FOUNDED)
        status = TUTTI_OK;
    else if (status == TUTTI_OK)
        status = FAIL(TUTTI_ERR_PEER_LOST, "the node's other ranks gave up waiting for this one");
    summit_close(&round.summit, status);
    door_close(&round.approach.door);
    *result = status;
    return outcome;
}

static void undo_round(tutti_comm *child) {
    log_line(LOG_INFO, "the shrink starts over: %s", tutti_last_error());
    comm_disconnect(child);
    comm_forget_ranks(child);
}

/* The same on all nodes after a ruling, so that they give up in the same round. */
static int count_suspects(const struct shrink *shrink) {
    const struct layout *layout = &shrink->parent->layout;
    int count = 0;
    for (int rank = 0; rank < layout->size; rank++) {
        enum standing standing = shrink->child->creation.standings[rank];
        bool is_absent = layout->node_of[rank] == layout->node &&
                         !(shrink->caucus.members >> layout->local_rank_of[rank] & 1);
        count += standing == STANDING_SUSPECT || (standing == STANDING_EXPECTED && is_absent);
    }
    return count;
}

static tutti_status run_rounds(struct shrink *shrink) {
    const tutti_comm *parent = shrink->parent;
    tutti_status status;
    for (int tries = 0;; tries++) {
        if (lifelines_heard(&parent->monitor.relay.tree) == TIDINGS_OF_LAST_SUCCESSOR)
            return caucus_left_out(&parent->layout);
        TRY(caucus_convene(&shrink->caucus, (struct interrupt){check_aborts, shrink}));
        if (run_round(shrink, tries >= SPARE_ROUNDS + count_suspects(shrink), &status) !=
            OUTCOME_RETRY)
            break;
        undo_round(shrink->child);
    }
    if (status == TUTTI_OK)
        lifelines_set_voted(&shrink->child->monitor.relay.tree, false);
done:
    if (status_is_shortage(status) && !caucus_has_ruling(&shrink->caucus) &&
        parent->layout.nodes > 1)
        refuse_summit(shrink, status);
    return status;
}

/* A rank that aborted, or whose call differed, is at fault but not lost. */
static void find_suspects(tutti_comm *parent, unsigned char *standings) {
    struct monitor *monitor = &parent->monitor;
    tutti_status failure = monitor_status(monitor);
    int blamed =
        failure == TUTTI_ERR_PEER_LOST || failure == TUTTI_ERR_TIMEOUT ? monitor->blame.count : 0;
    for (int rank = 0, next = 0; rank < parent->size; rank++) {
        bool is_blamed = next < blamed && monitor->blame.ranks[next] == rank;
        next += is_blamed;
        if (standings[rank] == STANDING_EXPECTED && (is_blamed || monitor_has_left(monitor, rank)))
            standings[rank] = STANDING_SUSPECT;
    }
}

static uint64_t places_that_stand(const tutti_comm *child, enum standing standing) {
    const struct layout *layout = &child->creation.parent->layout;
    uint64_t places = 0;
    for (int place = 0; place < layout->local_size; place++)
        if (child->creation.standings[layout_global_rank(layout, place)] == standing)
            places |= UINT64_C(1) << place;
    return places;
}

/* A healthy parent may go on, and its later failure would be news to the program. */
static void release_if_failed(tutti_comm *parent) {
    if (atomic_load(&parent->monitor.board->failure) != TUTTI_OK ||
        __atomic_load_n(&parent->abort_page->failed, __ATOMIC_ACQUIRE))
        comm_release_streams(parent);
}

uint64_t shrink_listed_places(const tutti_comm *child) {
    return places_that_stand(child, STANDING_LISTED);
}

tutti_status shrink_refuse(tutti_comm *parent, uint64_t listed, tutti_status status) {
    struct shrink shrink = {parent, .parents_aborts = atomic_load(&parent->aborts)};
    int64_t patience = parent->settings.timeout_ms * MILLISECOND;
    struct caucus caucus = {parent->monitor.board, &parent->layout, .listed = listed,
                            .patience = patience, .longest_round = patience};
    return caucus_refuse(&caucus, (struct interrupt){check_aborts, &shrink}, status);
}

tutti_status shrink_run(tutti_comm *child, struct interrupt interrupt) {
    tutti_comm *parent = child->creation.parent;
    const struct layout *layout = &parent->layout;
    unsigned char *standings = child->creation.standings;
    struct shrink shrink = {parent,
                            child,
                            interrupt,
                            child->creation.parents_aborts,
                            .members = calloc((size_t)layout->nodes, sizeof *shrink.members),
                            .labels = calloc((size_t)layout->size, sizeof *shrink.labels)};
    uint64_t list = siphash(parent->creation.id.secret, standings, (size_t)layout->size);
    release_if_failed(parent);
    find_suspects(parent, standings);
    shrink.caucus =
        (struct caucus){.board = parent->monitor.board,
                        .layout = layout,
                        .list = list,
                        .listed = places_that_stand(child, STANDING_LISTED),
                        .suspects = places_that_stand(child, STANDING_SUSPECT),
                        .patience = child->settings.timeout_ms * MILLISECOND,
                        .longest_round = 2 * summit_longest(child->settings.timeout_ms)};
    if (parent->stations)
        child->creation.seniority = parent->stations[layout->node].seniority;
    tutti_status status =
        shrink.members && shrink.labels
            ? run_rounds(&shrink)
            : caucus_refuse(&shrink.caucus, (struct interrupt){check_aborts, &shrink},
                            error_from_errno("allocate the list of ranks"));
    release_if_failed(parent);
    free(shrink.members);
    free(shrink.labels);
    return status;
}
