/* Counts the votes of a shrink. */
#include "control/shrink/quorum.h"

enum node_end node_end_of(const struct peers *peers, int node) {
    struct rank_set all = layout_all(peers->layout, node);
    if (rank_set_equal(atomic_rank_set_load(&peers->sets[node].ended_unvoted), all))
        return NODE_GONE_UNVOTED;
    struct rank_set dead = atomic_rank_set_load(&peers->sets[node].dead);
    return rank_set_equal(rank_set_union(peers_left(peers, node), dead), all) ? NODE_GONE
                                                                              : NODE_MAY_LIVE;
}

bool node_vote_is_sound(const struct node_vote *vote, const struct layout *layout) {
    return vote->node >= 0 && vote->node < layout->nodes && !rank_set_is_empty(vote->members) &&
           rank_set_next(&vote->members, layout_local_size(layout, vote->node)) < 0;
}

enum member_state quorum_node_state(const struct quorum *quorum, int node) {
    const int *ranks = layout_ranks(quorum->layout, node);
    unsigned char best = MEMBER_EXCLUDED;
    for (int local = 0; local < layout_local_size(quorum->layout, node); local++)
        best = MIN(best, quorum->member_states[ranks[local]]);
    return (enum member_state)best;
}

enum node_end quorum_node_end(const struct quorum *quorum, int node) {
    uint8_t end = NODE_MAY_LIVE;
    for (int edge = 0; edge < TREE_EDGES; edge++) {
        int neighbour = tree_neighbour(quorum->layout, node, edge);
        if (neighbour >= 0 && quorum_has_vote(quorum, neighbour))
            end =
                MAX(end, quorum->votes[neighbour].ends[edge ? 0 : node - neighbour * TREE_FAN_OUT]);
    }
    return (enum node_end)end;
}

tutti_status refuse_different_lists(const struct layout *layout, int node, int local_rank) {
    return FAIL(TUTTI_ERR_MISMATCH, "ranks %d and %d gave tutti_comm_shrink different lists",
                layout->rank, layout_ranks(layout, node)[local_rank]);
}

static bool is_recovery(const struct quorum *quorum) {
    const struct layout *layout = quorum->layout;
    for (int rank = 0; rank < layout->size; rank++) {
        const struct node_vote *own = &quorum->votes[layout->node_of[rank]];
        if (quorum->member_states[rank] != MEMBER_EXCLUDED &&
            !(rank_set_has(&own->members, layout->local_rank_of[rank]) && own->is_healthy))
            return true;
    }
    return false;
}

void node_set_add(struct node_set *side, struct node_set more) {
    if (more.count > 0 && (side->count == 0 || more.first_node < side->first_node))
        side->first_node = more.first_node;
    side->count += more.count;
}

bool node_set_prevails(struct node_set side, struct node_set other) {
    return side.count > other.count ||
           (side.count == other.count && side.first_node < other.first_node);
}

static tutti_status count_votes(const struct quorum *quorum, struct node_set *absent) {
    struct node_set present = {0};
    int first_absent = -1;
    for (int node = 0; quorum->nodes && node < quorum->layout->nodes; node++) {
        struct node_set one = {1, quorum->nodes[node].original_node};
        if (quorum_has_vote(quorum, node)) {
            node_set_add(&present, one);
        } else if (quorum_node_end(quorum, node) != NODE_GONE_UNVOTED) {
            node_set_add(absent, one);
            first_absent = first_absent < 0 ? node : first_absent;
        }
    }
    /* With every node accounted for, none is left that could join the earlier absentees. */
    if (absent->count == 0)
        return TUTTI_OK;
    node_set_add(absent, quorum->inherited);
    if (node_set_prevails(present, *absent))
        return TUTTI_OK;
    tutti_private_error("the shrink has no quorum: %d of %d nodes came, and the others, such as "
                        "that of %s, may have gone on by themselves",
                        present.count, present.count + absent->count,
                        name_node(quorum->layout, first_absent).text);
    return TUTTI_IN_PROGRESS;
}

tutti_status quorum_decide(const struct quorum *quorum, struct decision *decision) {
    const struct layout *layout = quorum->layout;
    bool knows_successor = false, is_in_successor = false;
    decision->is_last = is_recovery(quorum);
    decision->absentees = (struct node_set){0};
    for (int node = 0; node < layout->nodes; node++) {
        const struct node_vote *vote = &quorum->votes[node];
        if (quorum_has_vote(quorum, node) && vote->list != quorum->votes[layout->node].list)
            return refuse_different_lists(layout, node, rank_set_first(vote->members));
        knows_successor |= vote->knows_successor;
        is_in_successor |= vote->is_in_successor;
    }
    /* Ranks that a list has dropped must not recover by themselves, beside those that were kept. */
    if (decision->is_last && knows_successor && !is_in_successor)
        return FAIL(TUTTI_ERR_PEER_LOST,
                    "the other ranks have shrunk the communicator, and gone on without these");
    return decision->is_last ? count_votes(quorum, &decision->absentees) : TUTTI_OK;
}
