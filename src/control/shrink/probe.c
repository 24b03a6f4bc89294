/* The nodes that a shrink goes on without: whether they are within reach, and telling them. */
#include <stdlib.h>

#include "control/oob/links.h"
#include "control/shrink/agree.h"

/* The timeout, within these bounds. */
#define MIN_PROBE SECOND
#define MAX_PROBE (5 * SECOND)

static bool has_ended(const struct peers *peers, int node) {
    return peers_node_has_left(peers, node) || node_end_of(peers, node) == NODE_GONE_UNVOTED;
}

/* Other nodes than the neighbours must send their snapshots. */
static bool is_silent(const struct agree *agree, int node, int64_t since) {
    const struct peers *peers = &agree->parent->peers;
    if (quorum_node_state(&agree->quorum, node) != MEMBER_EXCLUDED || has_ended(peers, node))
        return false;
    if (!tree_has_edge(peers->layout, node))
        return atomic_load(&health_remote_node(peers, node)->came_at) <= since;
    /* A machine takes all that is sent to it, even if the ranks there have stopped. */
    bool lacks_answer = false;
    context_lock();
    for (const struct link *link = peers->links; link; link = link->next)
        if (link->node == node && link->is_up && !peers_has_left(peers, link->rank))
            lacks_answer |=
                link->is_gone ? link->error != 0 : conn_is_unacknowledged(&link->out->conn);
    context_unlock();
    return lacks_answer;
}

static bool reaches_enough(const struct agree *agree, int64_t since) {
    const struct peers *peers = &agree->parent->peers;
    struct node_set reached = {0}, silent = {0};
    for (int node = 0; node < peers->layout->nodes; node++) {
        bool is_lost = is_silent(agree, node, since);
        if (is_lost && tree_has_edge(peers->layout, node))
            return false;
        if (!has_ended(peers, node))
            node_set_add(is_lost ? &silent : &reached,
                         (struct node_set){1, peers->nodes[node].original_node});
    }
    if (!node_set_prevails(reached, silent))
        health_ask_for_snapshots(peers, 0, 0);
    return node_set_prevails(reached, silent);
}

static void fail_parent(const struct agree *agree, int64_t since) {
    const struct layout *layout = agree->quorum.layout;
    int *lost = malloc((size_t)layout->size * sizeof *lost), count = 0;
    for (int rank = 0; lost && rank < layout->size; rank++)
        if (is_silent(agree, layout->node_of[rank], since))
            lost[count++] = rank;
    tutti_private_error("rank %d lost its link to %s, which its shrink lists", layout->rank,
                        name_ranks(lost, count).text);
    monitor_blame(agree->parent, TUTTI_ERR_PEER_LOST, (struct blame){0, lost, count});
    free(lost);
}

tutti_status agree_probe(struct agree *agree) {
    struct peers *peers = &agree->parent->peers;
    int64_t start = clock_now(), since = clock_monotonic();
    tutti_status status = TUTTI_OK;
    if (!peers->contacts)
        return TUTTI_OK;
    context_lock();
    links_send(peers, FRAME_EVICTION, NOT_EVICTED, "", 0);
    context_unlock();
    for (; monitor_status(agree->parent) == TUTTI_OK && !reaches_enough(agree, since);
         clock_back_off(start - MILLISECOND)) {
        TRY(interrupt_check(agree->interrupt));
        if (clock_now() - start > time_clamp(agree->timeout_ms * MILLISECOND, MIN_PROBE, MAX_PROBE))
            fail_parent(agree, since);
    }
done:
    return status;
}

/* When a cut heals, this machine's acknowledgements could overtake a notice that waits to be sent
   again, and make it seem to be still in the job. Other communicators may need the connection. */
void evict_nodes(struct peers *parent, const struct rank_set *survivors, bool is_last) {
    context_lock();
    for (struct link *link = parent->links; link; link = link->next)
        if (link_is_open(link) && rank_set_is_empty(survivors[link->node])) {
            link_send(link, FRAME_EVICTION, is_last ? EVICTED_FOR_GOOD : EVICTED, "", 0);
            if (is_last)
                connection_mute(link->in, link->out);
        }
    context_unlock();
}
