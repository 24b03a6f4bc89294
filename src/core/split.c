/* A split sorts the parent's ranks into the children, and attaches each to its peers there. It uses
   an out-of-band channel of its own, so it does not wait for the parent's queued calls or
   allocations. */
#include <stdlib.h>

#include "control/health/monitor.h"
#include "control/oob/links.h"
#include "core/comm.h"

struct split_args {
    int color, key;
    int rank; /* in the parent */
};

static int compare_args(const void *first, const void *second) {
    const struct split_args *a = first, *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

/* The ranks of the child take the place of everyone's arguments. */
static tutti_status lay_out_child(tutti_comm *child, struct split_args *all) {
    struct creation *creation = &child->creation;
    int size = 0, *ranks = (int *)all;
    for (int rank = 0; rank < creation->parent->size; rank++)
        if (all[rank].color == creation->color)
            all[size++] = all[rank];
    qsort(all, (size_t)size, sizeof *all, compare_args);
    for (int rank = 0; rank < size; rank++)
        ranks[rank] = all[rank].rank;
    creation->id = id_derive(&creation->parent->creation.id, FOR_SPLIT, creation->split_number,
                             creation->color);
    return comm_lay_out_child(child, ranks, size);
}

tutti_status split_refuse(tutti_comm *parent) {
    return monitor_fail(&parent->monitor, TUTTI_ERR_SYSTEM);
}

tutti_status split_meet(tutti_comm *child, struct oob *oob, const char *call, const void *list) {
    const struct creation *creation = &child->creation;
    tutti_status own =
        list ? error_raise(&creation->error) : error_from_errno("allocate the list of ranks");
    tutti_status status = oob_agree(oob, OOB_ALL, own, call, NULL, NULL, 0);
    if (status == TUTTI_OK)
        atomic_store(&creation->parent->known_splits, creation->split_number - 1);
    return status == TUTTI_ERR_LENGTH ? TUTTI_ERR_MISMATCH : status;
}

/* Until a child's ranks are attached and linked, only the parent can tell them of a death. So all
   of its ranks vote on each step, whether or not they have a child. */
static tutti_status attach_children(tutti_comm *child, struct oob *oob) {
    const struct creation *creation = &child->creation;
    const struct layout *layout = &child->layout;
    struct split_args own = {creation->color, creation->key, creation->parent->rank};
    struct split_args *all = calloc((size_t)oob->size, sizeof *all);
    bool has_child = creation->color >= 0;
    tutti_status status;
    TRY(split_meet(child, oob, "tutti_comm_split", all));
    TRY(oob_allgather(oob, OOB_ALL, &own, all, sizeof own));
    uint64_t subject = inbox_subject(creation->split_number, INBOX_SPLIT);
    struct deadline deadline = oob_deadline(oob, CONNECT_TIMEOUT);
    if (has_child && all && (status = lay_out_child(child, all)) == TUTTI_OK &&
        layout->local_rank == 0)
        status = comm_attach_child(child, (int *)all, subject, deadline);
    TRY(oob_vote(oob, status));
    TRY(oob_vote(oob, has_child && layout->local_rank > 0
                          ? comm_attach_child(child, (int *)all, subject, deadline)
                          : TUTTI_OK));
    if (has_child && layout->nodes > 1)
        status = links_connect(&child->monitor.peers, oob_deadline(oob, CONNECT_TIMEOUT));
    /* The other ends of its links are still waiting for it, and not in the vote. */
    if (status_is_shortage(status))
        status = oob_abort(oob, status);
    else if (creation->parent->layout.nodes > 1)
        status = oob_vote(oob, status);
done:
    free(all);
    return status;
}

tutti_status split_attach(tutti_comm *child, struct interrupt interrupt) {
    return split_in_turn(child, interrupt, attach_children);
}

tutti_status split_in_turn(tutti_comm *child, struct interrupt interrupt,
                           tutti_status (*steps)(tutti_comm *child, struct oob *oob)) {
    tutti_comm *parent = child->creation.parent;
    struct oob oob = {.timeout_ms = child->settings.timeout_ms,
                      .interrupt = interrupt,
                      .what = "a split",
                      .error_rank = parent->rank};
    tutti_status status = TUTTI_OK;
    oob_init(&oob, &parent->monitor.peers, child->creation.split_number);
    for (int64_t start = clock_now(); status == TUTTI_OK && comm_follows_a_split(child);
         clock_back_off(start - MILLISECOND))
        status = interrupt_check(oob_deadline(&oob, 0).interrupt);
    if (status == TUTTI_OK) {
        struct error error = error_of(steps(child, &oob));
        oob_end_split(&oob);
        status = error_raise(&error);
    }
    comm_end_split(child, status);
    /* The ranks may no longer agree on how many splits there have been. */
    if (status == TUTTI_ERR_TIMEOUT && oob.error.status == status &&
        peers_status(oob.peers) == TUTTI_OK)
        return diagnose_timeout(&parent->monitor,
                                (struct timed_out_wait){BLOCKED_IN_SPLIT, .peer = oob.late_rank,
                                                        .waited_ms = oob.timeout_ms});
    return status != TUTTI_OK && peers_status(oob.peers) != TUTTI_OK
               ? monitor_status(&parent->monitor)
               : status;
}
