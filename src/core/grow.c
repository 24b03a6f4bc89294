/* A grow. The parent's ranks agree on an id, and create a new job with the new ranks, who call
   tutti_comm_create. A creation may succeed on some ranks only, if one dies at its very end. So the
   parent's ranks then vote over the parent, where no new rank's death can reach them. */
#include <stdlib.h>
#include <string.h>

#include "control/oob/links.h"
#include "core/comm.h"

/* The rendezvous lets some ranks wait this much longer than the timeout. */
enum { RENDEZVOUS_SLACK_MS = 3000 };

/* `digests` gets one for each rank's id, or 0 if it has passed none. */
static tutti_status agree_on_id(tutti_comm *child, struct oob *oob, uint64_t *digests) {
    struct creation *creation = &child->creation;
    const struct job_id *parents = &creation->parent->creation.id;
    uint64_t own = creation->id.magic[0]
                       ? siphash(parents->secret, &creation->id, sizeof creation->id) | 1
                       : 0;
    int root = NO_RANK;
    tutti_id sent;
    tutti_status status;
    TRY(oob_allgather(oob, OOB_ALL, &own, digests, sizeof own));
    for (int rank = 0; digests && rank < oob->size; rank++) {
        if (digests[rank] && root == NO_RANK)
            root = rank;
        if (digests[rank] && digests[rank] != digests[root])
            return FAIL(TUTTI_ERR_MISMATCH, "ranks %d and %d gave tutti_comm_grow different ids",
                        root, rank);
    }
    if (root == NO_RANK)
        return FAIL(TUTTI_ERR_ARGUMENT, "no rank gave tutti_comm_grow an id");
    memcpy(&sent, &creation->id, sizeof sent);
    id_toggle_mask(&sent, parents, creation->split_number);
    TRY(oob_broadcast(oob, OOB_ALL, root, &sent, sizeof sent));
    id_toggle_mask(&sent, parents, creation->split_number);
    TRY(id_read(&sent, &creation->id));
done:
    return status;
}

/* If one of the parent's ranks is lost during the vote, only some may see its result. The first of
   a node to finish decides for the node. If that one saw success, all have their part. */
static tutti_status decide_for_node(const struct oob *oob, tutti_status vote) {
    _Atomic uint64_t *word = &oob->peers->state->grow_outcome;
    uint64_t outcome = atomic_load(word), own = 2 * oob->split + (vote == TUTTI_OK);
    if (outcome / 2 != oob->split && atomic_compare_exchange_strong(word, &outcome, own))
        outcome = own;
    if (outcome % 2)
        return TUTTI_OK;
    return vote != TUTTI_OK ? vote
                            : FAIL(TUTTI_ERR_PEER_LOST, "the node's other ranks gave the grow up");
}

/* The quorum must break a tie alike in the parent and the child. New nodes follow the old. */
static void keep_order_of_nodes(tutti_comm *comm) {
    const struct layout *layout = &comm->layout;
    int next = 0;
    context_lock();
    for (int node = 0; comm->monitor.peers.nodes && node < layout->nodes; node++) {
        const struct member *first = &comm->members[layout_ranks(layout, node)[0]];
        int number = first->grows ? first->original_node : next;
        comm->monitor.peers.nodes[node].original_node = number;
        next = MAX(next, MIN(number, INT32_MAX - 1) + 1);
    }
    context_unlock();
}

tutti_status grow_confirm(tutti_comm *comm) {
    keep_order_of_nodes(comm);
    return comm_give_up(comm, oob_vote(&comm->oob, TUTTI_OK));
}

/* Nodes may decide differently, and then each side shrinks what it has. So until all are known to
   have the child, a node that leaves one side counts there as a vote for the other. */
static tutti_status commit(tutti_comm *child, struct oob *oob, tutti_status status) {
    if (status == TUTTI_OK) {
        links_set_voted(&child->monitor.peers, true);
        oob->interrupt = (struct interrupt){0}; /* others may act on this rank's vote */
    }
    oob->timeout_ms += child->settings.timeout_ms + RENDEZVOUS_SLACK_MS;
    TRY(comm_give_up(child, decide_for_node(oob, oob_vote(oob, status))));
    links_set_voted(&child->monitor.peers, false);
    if (grow_confirm(child) != TUTTI_OK)
        links_set_voted(oob->peers, true);
done:
    return status;
}

static tutti_status grow(tutti_comm *child, struct oob *oob) {
    uint64_t *digests = calloc((size_t)oob->size, sizeof *digests);
    tutti_status status;
    oob->what = "a grow";
    oob->timeout_ms = child->creation.parent->settings.timeout_ms;
    TRY(split_meet(child, oob, phrase_of("tutti_comm_grow for %d ranks", child->size).text,
                   digests));
    TRY(agree_on_id(child, oob, digests));
    struct interrupt own = child->oob.interrupt;
    child->oob.interrupt = oob_deadline(oob, 0).interrupt;
    status = comm_connect(child, comm_attach(child));
    child->oob.interrupt = own;
    status = commit(child, oob, status);
done:
    free(digests);
    return status;
}

tutti_status grow_run(tutti_comm *child, struct interrupt interrupt) {
    return split_in_turn(child, interrupt, grow);
}
