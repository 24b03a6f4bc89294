/* What the end of a link says about the node behind it. */
#include <stdlib.h>

#include "control/health/explain.h"
#include "control/health/relay.h"
#include "control/net/wire.h"

/* It is not kept who else is behind a detour. */
static bool is_beyond(const struct relay *relay, int link, int node) {
    const struct layout *layout = relay->layout;
    if (link >= relay->tree.links)
        return node == relay->links[link].node;
    int top = link == 0 ? layout->node : tree_neighbour(layout, link);
    while (node > top)
        node = tree_parent(node);
    return (node == top) == (link > 0);
}

/* With errno. All who can no longer be reached are lost. */
static void post_cut(const struct relay *relay, int index, int node, const char *address) {
    const struct layout *layout = relay->layout;
    char own[NODE_TEXT_SIZE], other[NODE_TEXT_SIZE];
    tutti_private_error("%s lost its link to %s, at %s: %m", layout_name(layout, layout->node, own),
                        layout_name(layout, node, other), address);
    int *lost = malloc((size_t)layout->size * sizeof *lost), count = 0;
    for (int rank = 0; lost && rank < layout->size; rank++)
        if (is_beyond(relay, index, layout->node_of[rank]))
            lost[count++] = rank;
    board_post_blame(relay->board, layout, TUTTI_ERR_PEER_LOST, tutti_last_error(),
                     (struct blame){0, lost, count});
    free(lost);
}

static void post_loss(const struct relay *relay, int node, const char *address) {
    const struct layout *layout = relay->layout;
    const struct member *members = atomic_load(&relay->members);
    uint64_t left = atomic_load(board_left_on(relay->board, layout, node));
    char name[NODE_TEXT_SIZE];
    int lost[TUTTI_MAX_NODE_RANKS], count = 0;
    for (int place = 0; place < layout_local_size(layout, node); place++)
        if (!(left >> place & 1))
            lost[count++] = layout_ranks(layout, node)[place];
    if (members && count > 0) {
        explain_deaths(members, lost, count);
        tutti_private_error("node %d, at %s, has gone: %s", node, address, tutti_last_error());
    } else {
        tutti_private_error("%s, at %s, died or exited without tutti_comm_destroy",
                            layout_name(layout, node, name), address);
    }
    board_post_blame(relay->board, layout, TUTTI_ERR_PEER_LOST, tutti_last_error(),
                     (struct blame){0, lost, count});
}

/* The other end of a detour may drop it until it has spoken. */
void relay_judge_ending(struct relay *relay, int index) {
    const struct link *link = &relay->links[index];
    int node = link->node;
    if (node < 0 || atomic_load(&relay->board->failure) != TUTTI_OK ||
        relay_has_left(relay, node) || !link->has_spoken)
        return;
    errno = link->ending;
    if (link->ending == EPIPE)
        post_loss(relay, node, link->address);
    else
        post_cut(relay, index, node, link->address);
}

bool relay_end_silent_links(struct relay *relay) {
    bool has_ended_any = false;
    pthread_mutex_lock(&relay->lock);
    for (struct link *link = relay->links; link < relay->links + relay->link_count; link++)
        if (!link->ending && wire_is_silent(link->socket, relay->tree.silence_ms)) {
            link_end(link, ETIMEDOUT);
            has_ended_any = true;
        }
    pthread_mutex_unlock(&relay->lock);
    return has_ended_any;
}

void relay_check_link(struct relay *relay, int link) {
    const int64_t half_an_inquest_ms = 300; /* younger bytes may just be on their way */
    struct link probe;
    int node = tree_neighbour(relay->layout, link);
    link_init(&probe, relay->tree.sockets[link]);
    if (!relay_has_left(relay, node) && wire_is_silent(probe.socket, half_an_inquest_ms)) {
        errno = ETIMEDOUT;
        post_cut(relay, link, node, probe.address);
    }
}
