/* Counts the votes of a shrink. */
#include "control/shrink/quorum.h"

#include <stdlib.h>

bool delegation_is_sound(const struct delegation *delegation, const struct layout *layout) {
    return delegation->node >= 0 && delegation->node < layout->nodes && delegation->members != 0 &&
           delegation->members >> (layout_local_size(layout, delegation->node) - 1) <= 1;
}

enum standing quorum_standing(const struct quorum *quorum, int node) {
    const int *ranks = layout_ranks(quorum->layout, node);
    unsigned char best = STANDING_LISTED;
    for (int place = 0; place < layout_local_size(quorum->layout, node); place++)
        best = quorum->standings[ranks[place]] < best ? quorum->standings[ranks[place]] : best;
    return (enum standing)best;
}

enum fate quorum_fate(const struct quorum *quorum, int node) {
    struct layout from_there = {.node = node, .nodes = quorum->layout->nodes};
    uint8_t fate = FATE_UNKNOWN;
    for (int link = 0; link < TREE_LINKS; link++) {
        int neighbour = tree_neighbour(&from_there, link);
        if (neighbour < 0 || !quorum->delegations[neighbour].members)
            continue;
        uint8_t said =
            quorum->delegations[neighbour].fates[link ? 0 : node - neighbour * TREE_FAN_OUT];
        fate = said > fate ? said : fate;
    }
    return (enum fate)fate;
}

static tutti_status compare_lists(const struct quorum *quorum) {
    const struct layout *layout = quorum->layout;
    for (int node = 0; node < layout->nodes; node++) {
        const struct delegation *other = &quorum->delegations[node];
        if (other->members && other->list != quorum->delegations[layout->node].list)
            return FAIL(TUTTI_ERR_MISMATCH,
                        "ranks %d and %d gave tutti_comm_shrink different lists", layout->rank,
                        layout_ranks(layout, node)[__builtin_ctzll(other->members)]);
    }
    return TUTTI_OK;
}

static bool is_recovery(const struct quorum *quorum) {
    const struct layout *layout = quorum->layout;
    for (int rank = 0; rank < layout->size; rank++) {
        const struct delegation *own = &quorum->delegations[layout->node_of[rank]];
        if (quorum->standings[rank] != STANDING_LISTED &&
            !(own->members >> layout->local_rank_of[rank] & 1 && own->is_healthy))
            return true;
    }
    return false;
}

/* Ranks that a list has dropped must not recover by themselves, beside those that were kept. */
static bool is_disinherited(const struct quorum *quorum) {
    bool knows_successor = false, has_heir = false;
    for (int node = 0; node < quorum->layout->nodes; node++) {
        const struct delegation *each = &quorum->delegations[node];
        knows_successor |= each->members && each->knows_successor;
        has_heir |= each->members && each->has_heir;
    }
    return knows_successor && !has_heir;
}

void quorum_add(struct absentees *side, struct absentees more) {
    if (more.count > 0 && (side->count == 0 || more.eldest < side->eldest))
        side->eldest = more.eldest;
    side->count += more.count;
}

bool quorum_prevails(struct absentees side, struct absentees other) {
    return side.count > other.count || (side.count == other.count && side.eldest < other.eldest);
}

static tutti_status count_votes(const struct quorum *quorum, struct absentees *absent) {
    struct absentees present = {0};
    char name[NODE_TEXT_SIZE];
    int first_absent = -1;
    for (int node = 0; quorum->stations && node < quorum->layout->nodes; node++) {
        struct absentees one = {1, quorum->stations[node].seniority};
        if (quorum->delegations[node].members) {
            quorum_add(&present, one);
        } else if (quorum_fate(quorum, node) != FATE_GONE_FOR_GOOD) {
            quorum_add(absent, one);
            first_absent = first_absent < 0 ? node : first_absent;
        }
    }
    /* With every node accounted for, none is left that could join the earlier absentees. */
    if (absent->count == 0)
        return TUTTI_OK;
    quorum_add(absent, quorum->inherited);
    if (quorum_prevails(present, *absent))
        return TUTTI_OK;
    return FAIL(
        TUTTI_IN_PROGRESS,
        "the shrink has no quorum: %d of %d nodes came, and the others, such as that of %s, "
        "may have gone on by themselves",
        present.count, present.count + absent->count,
        layout_name(quorum->layout, first_absent, name));
}

tutti_status quorum_rule(const struct quorum *quorum, struct ruling *ruling) {
    tutti_status status = compare_lists(quorum);
    ruling->is_last = is_recovery(quorum);
    ruling->absentees = (struct absentees){0};
    if (status != TUTTI_OK || !ruling->is_last)
        return status;
    if (is_disinherited(quorum))
        return FAIL(TUTTI_ERR_PEER_LOST,
                    "the other ranks have shrunk the communicator, and gone on without these");
    return count_votes(quorum, &ruling->absentees);
}

tutti_status quorum_lay_out(const struct layout *parent, const uint64_t *members,
                            struct layout *successor) {
    int size = 0, own = -1;
    /* A node's label is its first rank in the successor. */
    int *labels = calloc((size_t)parent->size + (size_t)parent->nodes, sizeof *labels);
    if (!labels)
        return error_from_errno("allocate the list of ranks");
    int *after_label = labels + parent->size;
    for (int rank = 0; rank < parent->size; rank++) {
        int node = parent->node_of[rank];
        if (!(members[node] >> parent->local_rank_of[rank] & 1))
            continue;
        own = rank == parent->rank ? size : own;
        after_label[node] = after_label[node] ? after_label[node] : size + 1;
        labels[size++] = after_label[node] - 1;
    }
    tutti_status status = own < 0 ? FAIL(TUTTI_ERR_MISMATCH, "a malformed list of survivors came")
                                  : layout_make(successor, own, size, labels);
    free(labels);
    return status;
}
