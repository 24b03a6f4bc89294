/* Sounds out the listed nodes before a shrink. */
#include "control/shrink/sounding.h"

#include <stdlib.h>

#include "control/health/explain.h"

/* The timeout, within these bounds. A kernel may put an acknowledgement off for a while. */
#define SHORTEST_SOUNDING SECOND
#define LONGEST_SOUNDING (5 * SECOND)

struct sounding {
    struct monitor *parent;
    const struct quorum *quorum;
    int64_t start; /* on clock_monotonic, as the testimonies are */
};

/* Or -1. */
static int link_to(const struct sounding *sounding, int node) {
    for (int link = 0; link < sounding->parent->relay.tree.links; link++)
        if (tree_neighbour(sounding->parent->layout, link) == node)
            return link;
    return -1;
}

static bool has_ended(const struct sounding *sounding, int node) {
    const struct relay *relay = &sounding->parent->relay;
    int link = link_to(sounding, node);
    return relay_has_left(relay, node) ||
           (link >= 0 && lifeline_fate(&relay->tree, link) == FATE_GONE_FOR_GOOD);
}

static bool is_sounded(const struct sounding *sounding, int node) {
    return quorum_standing(sounding->quorum, node) == STANDING_LISTED && !has_ended(sounding, node);
}

/* A neighbour's kernel answers even if its ranks have stopped. Others answer an inquest. */
static bool is_silent(const struct sounding *sounding, int node) {
    const struct monitor *parent = sounding->parent;
    struct testimony testimony;
    if (!is_sounded(sounding, node))
        return false;
    int link = link_to(sounding, node);
    if (link >= 0)
        return !lifeline_is_acknowledged(&parent->relay.tree, link);
    board_hear(parent->board, parent->layout, layout_ranks(parent->layout, node)[0],
               sounding->start, &testimony);
    return !testimony.is_heard;
}

static bool has_silent_neighbour(const struct sounding *sounding) {
    for (int link = 0; link < sounding->parent->relay.tree.links; link++) {
        int node = tree_neighbour(sounding->parent->layout, link);
        if (node >= 0 && is_silent(sounding, node))
            return true;
    }
    return false;
}

static bool reaches_a_quorum(const struct sounding *sounding) {
    struct absentees reached = {0}, silent = {0};
    for (int node = 0; node < sounding->parent->layout->nodes; node++)
        if (!has_ended(sounding, node))
            quorum_add(is_silent(sounding, node) ? &silent : &reached,
                       (struct absentees){1, sounding->quorum->stations[node].seniority});
    return quorum_prevails(reached, silent);
}

static void fail_parent(const struct sounding *sounding) {
    const struct layout *layout = sounding->parent->layout;
    char names[ERROR_TEXT_SIZE / 2];
    struct text text = text_over(names, sizeof names);
    int *lost = malloc((size_t)layout->size * sizeof *lost), count = 0;
    for (int rank = 0; lost && rank < layout->size; rank++)
        if (is_silent(sounding, layout->node_of[rank]))
            lost[count++] = rank;
    explain_ranks(&text, lost, count);
    monitor_blame(sounding->parent,
                  FAIL(TUTTI_ERR_PEER_LOST, "rank %d lost its link to %s, which its shrink lists",
                       layout->rank, names),
                  (struct blame){0, lost, count});
    free(lost);
}

tutti_status sounding_take(struct monitor *parent, const struct quorum *quorum, int64_t timeout_ms,
                           struct interrupt interrupt) {
    const struct tree *tree = &parent->relay.tree;
    struct sounding sounding = {parent, quorum, clock_monotonic()};
    int64_t start = clock_now(), span = timeout_ms * MILLISECOND;
    span = span < SHORTEST_SOUNDING  ? SHORTEST_SOUNDING
           : span > LONGEST_SOUNDING ? LONGEST_SOUNDING
                                     : span;
    if (tree->links == 0 || monitor_status(parent) != TUTTI_OK)
        return TUTTI_OK;
    for (int link = parent->layout->node == 0; link < tree->links; link++)
        if (is_sounded(&sounding, tree_neighbour(parent->layout, link)))
            lifeline_tell(tree, link, TIDINGS_NONE);
    for (; monitor_status(parent) == TUTTI_OK; clock_back_off(start)) {
        if (!has_silent_neighbour(&sounding)) {
            if (reaches_a_quorum(&sounding))
                break;
            board_open_inquest(parent->board, 0);
        }
        tutti_status status = interrupt.check(interrupt.context);
        if (status != TUTTI_OK)
            return status;
        if (clock_now() - start > span)
            fail_parent(&sounding);
    }
    return TUTTI_OK;
}
