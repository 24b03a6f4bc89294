/* Finds ranks that have died, and links that are cut. */
#include <stdlib.h>

#include "control/health/monitor.h"
#include "control/oob/links.h"

/* A machine that answers nothing for half the timeout counts as lost, within these bounds. */
enum { MIN_SILENCE_MS = 5000, MAX_SILENCE_MS = 60000 };
/* The rest of a dead rank's node knows best who else has died, and gets this long to say so. */
#define REPORTING_TIME SECOND

static void report_deaths(struct monitor *monitor, int node, struct rank_set set,
                          const char *address) {
    struct text text = error_text();
    int ranks[TUTTI_MAX_NODE_RANKS], count = layout_list(monitor->layout, node, set, ranks);
    struct blame blame = {ANY_CALL, ranks, count};
    if (address[0])
        text_add(&text, "node %d, at %s, has gone: ", node, address);
    explain_who(&text, monitor->members, ranks, count);
    text_add(&text, monitor->members ? " died, or exited without tutti_comm_destroy"
                                     : " went away during set-up");
    peers_fail(&monitor->peers, error_of(TUTTI_ERR_PEER_LOST), blame);
}

/* It is not kept who else is behind a link that is no edge of the tree. */
static bool is_beyond(const struct layout *layout, int neighbour, int node) {
    bool is_child = tree_parent(neighbour) == layout->node;
    if (!is_child && neighbour != tree_parent(layout->node))
        return node == neighbour;
    while (node > (is_child ? neighbour : layout->node))
        node = tree_parent(node);
    return is_child ? node == neighbour : node != layout->node;
}

/* All who can no longer be reached are lost. */
static void report_cut(struct monitor *monitor, int node, int error, const char *address) {
    const struct layout *layout = monitor->layout;
    int *lost = malloc((size_t)layout->size * sizeof *lost), count = 0;
    for (int rank = 0; lost && rank < layout->size; rank++)
        if (is_beyond(layout, node, layout->node_of[rank]))
            lost[count++] = rank;
    errno = error;
    tutti_private_error("%s lost its link to %s, at %s: %m", name_node(layout, layout->node).text,
                        name_node(layout, node).text, address);
    peers_fail(&monitor->peers, error_of(TUTTI_ERR_PEER_LOST),
               (struct blame){ANY_CALL, lost, count});
    free(lost);
}

void liveness_check_links(struct monitor *monitor, int64_t silence_ms, int64_t quiet_since) {
    struct peers *peers = &monitor->peers;
    struct phrase address = {""};
    struct rank_set dead = {0}, left = {0};
    int node = -1, error = 0, deaths = 0;
    context_lock();
    for (const struct link *link = peers->links; link && !deaths && !error; link = link->next) {
        node = link->node;
        left = peers_left(peers, node);
        dead = rank_set_minus(atomic_rank_set_load(&peers->sets[node].dead), left);
        deaths = rank_set_count(dead);
        bool is_quiet = silence_ms > 0 && link_is_open(link) &&
                        atomic_load(&health_remote_node(peers, node)->came_at) < quiet_since;
        if (link->is_up && !peers_has_left(peers, link->rank))
            error =
                is_quiet && conn_is_silent(&link->out->conn, silence_ms) ? ETIMEDOUT : link->error;
        address = link->out ? link->out->address : address;
    }
    context_unlock();
    if (!deaths || !monitor->death_seen_at)
        monitor->death_seen_at = deaths ? clock_monotonic() : 0;
    bool has_gone =
        deaths && deaths + rank_set_count(left) == layout_local_size(peers->layout, node);
    if (peers_status(peers) != TUTTI_OK)
        return;
    if (has_gone || (deaths && clock_monotonic() - monitor->death_seen_at > REPORTING_TIME))
        report_deaths(monitor, node, dead, has_gone ? address.text : "");
    else if (error)
        report_cut(monitor, node, error, address.text);
}

struct rank_set liveness_check(struct monitor *monitor, int64_t now) {
    struct rank_set dead = peers_dead(&monitor->peers);
    int64_t silence_ms =
        time_clamp(monitor->settings->timeout_ms / 2, MIN_SILENCE_MS, MAX_SILENCE_MS);
    if (!rank_set_is_empty(dead) && peers_status(&monitor->peers) == TUTTI_OK)
        report_deaths(monitor, monitor->layout->node, dead, "");
    /* Asking the kernel about every link at every round would cost too much. */
    bool asks = now / SECOND != monitor->links_checked_at / SECOND;
    monitor->links_checked_at = now;
    if (monitor->layout->nodes > 1)
        liveness_check_links(monitor, asks ? silence_ms : 0, INT64_MAX);
    return dead;
}
