/* A split begins with a meeting of the parent's ranks, which sorts them into the children. It uses
   a hub of its own and the parent's links, so it does not wait for the parent's queued calls. */
#include <stdlib.h>

#include "control/health/inquest.h"
#include "core/comm.h"

#define NEWS_TIME (400 * MILLISECOND)

struct wish {
    int color, key;
    int rank; /* in the parent */
};

struct meeting {
    tutti_comm *parent, *child;
    struct interrupt childs_interrupt;
    bool joined;            /* from then on a rank may finish first, and leave the parent */
    int64_t heeds_child_at; /* an abort of the child waits a little, for a way to its peers */
    struct world world;
    /* Each has room for all of the parent's ranks. */
    struct wish *wishes; /* in the end those of the child, by its ranks */
    int *labels;
    struct endpoint *endpoints;
};

static tutti_status check_parent_and_child(void *context) {
    struct meeting *meeting = context;
    tutti_status status = monitor_status(&meeting->parent->monitor);
    uint64_t left = atomic_load(&meeting->parent->monitor.board->left);
    if (status == TUTTI_OK && left && !meeting->joined)
        return FAIL(TUTTI_ERR_PEER_LOST,
                    "rank %d destroyed its communicator, but the split needs it",
                    layout_global_rank(&meeting->parent->layout, __builtin_ctzll(left)));
    return status != TUTTI_OK || clock_now() < meeting->heeds_child_at
               ? status
               : meeting->childs_interrupt.check(meeting->childs_interrupt.context);
}

static tutti_status prepare(struct meeting *meeting) {
    const struct creation *creation = &meeting->child->creation;
    size_t ranks = (size_t)meeting->parent->size;
    if (creation->verdict != TUTTI_OK)
        return FAIL(creation->verdict, "%s", creation->reason);
    meeting->wishes = calloc(ranks, sizeof *meeting->wishes);
    meeting->labels = calloc(ranks, sizeof *meeting->labels);
    meeting->endpoints = calloc(ranks, sizeof *meeting->endpoints);
    if (!meeting->wishes || !meeting->labels || !meeting->endpoints)
        return error_from_errno("allocate the list of ranks");
    return TUTTI_OK;
}

static int compare_wishes(const void *first, const void *second) {
    const struct wish *a = first, *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static tutti_status lay_out_child(struct meeting *meeting) {
    const tutti_comm *parent = meeting->parent;
    tutti_comm *child = meeting->child;
    struct creation *creation = &child->creation;
    child->size = 0;
    for (int rank = 0; rank < parent->size; rank++)
        if (meeting->wishes[rank].color == creation->color)
            meeting->wishes[child->size++] = meeting->wishes[rank];
    qsort(meeting->wishes, (size_t)child->size, sizeof *meeting->wishes, compare_wishes);
    /* A node's label is its last rank in the child. */
    int *last_on = calloc((size_t)parent->layout.nodes, sizeof *last_on);
    if (!last_on)
        return error_from_errno("allocate the list of nodes");
    for (int rank = 0; rank < child->size; rank++) {
        last_on[parent->layout.node_of[meeting->wishes[rank].rank]] = rank;
        if (meeting->wishes[rank].rank == parent->rank)
            child->rank = rank;
    }
    for (int rank = 0; rank < child->size; rank++)
        meeting->labels[rank] = last_on[parent->layout.node_of[meeting->wishes[rank].rank]];
    free(last_on);
    creation->id =
        id_derive(&parent->creation.id, ID_FOR_CHILD, creation->split_number, creation->color);
    return layout_make(&child->layout, child->rank, child->size, meeting->labels);
}

/* All of the parent's ranks take part, whether or not their own child spans nodes. */
static tutti_status exchange_doors(struct meeting *meeting, struct approach *approach,
                                   tutti_status status) {
    const tutti_comm *child = meeting->child;
    const struct layout *layout = &child->layout;
    bool links = child->creation.color >= 0 && layout->nodes > 1 && layout->local_rank == 0;
    if (status == TUTTI_OK && links)
        status = approach_open(approach, child->settings.interfaces);
    TRY(world_vote(&meeting->world, status));
    if (meeting->parent->layout.nodes > 1)
        TRY(world_allgather(&meeting->world, &approach->own, meeting->endpoints,
                            sizeof approach->own));
    if (links && layout->node > 0) {
        int leader = layout_ranks(layout, tree_parent(layout->node))[0];
        approach->parent = meeting->endpoints[meeting->wishes[leader].rank];
    }
done:
    return status;
}

tutti_status split_refuse(tutti_comm *parent) {
    return monitor_fail(&parent->monitor, TUTTI_ERR_SYSTEM);
}

static tutti_status meet(struct meeting *meeting, struct approach *approach) {
    const tutti_comm *parent = meeting->parent;
    const struct creation *creation = &meeting->child->creation;
    struct world *world = &meeting->world;
    struct job_id id = id_derive(&parent->creation.id, ID_FOR_SPLIT, creation->split_number, 0);
    struct wish mine = {creation->color, creation->key, parent->rank};
    tutti_status status =
        hub_join(&world->hub, &id, &parent->layout, meeting->child->settings.timeout_ms,
                 (struct interrupt){check_parent_and_child, meeting});
    if (status != TUTTI_OK)
        return world_break(world,
                           status_is_shortage(status) ? split_refuse(meeting->parent) : status);
    meeting->joined = true;
    TRY(world_vote(world, prepare(meeting)));
    TRY(world_allgather(world, &mine, meeting->wishes, sizeof mine));
    TRY(exchange_doors(meeting, approach, lay_out_child(meeting)));
done:
    return status;
}

/* A peer that seems to be gone may only have heard of the parent's failure sooner. */
static tutti_status find_cause(tutti_comm *parent, tutti_status symptom) {
    for (int64_t start = clock_now(); clock_now() - start < NEWS_TIME; clock_back_off(start)) {
        tutti_status failure = monitor_status(&parent->monitor);
        if (failure != TUTTI_OK)
            return failure;
    }
    return symptom;
}

/* Until a child's ranks are connected, only the parent can tell them of a death. So the meeting
   lasts until all children are: a rank that went on sooner might abort the parent under the others.
   Gives the meeting's status, and in *own the child's. */
static tutti_status muster_child(struct meeting *meeting, struct approach *approach,
                                 struct hub *hub, tutti_status *own) {
    struct world *world = &meeting->world;
    meeting->heeds_child_at = clock_now() + NEWS_TIME;
    hub->interrupt = world->hub.interrupt;
    *own =
        meeting->child->creation.color < 0 ? TUTTI_OK : comm_muster(meeting->child, approach, hub);
    hub->interrupt = meeting->childs_interrupt;
    if (status_is_shortage(*own)) {
        *own = split_refuse(meeting->parent);
        world_break(world, *own);
        return TUTTI_OK;
    }
    if (*own != TUTTI_OK) {
        world_break(world, TUTTI_ERR_ABORTED);
        if (*own == TUTTI_ERR_PEER_LOST)
            *own = find_cause(meeting->parent, *own);
        return TUTTI_OK;
    }
    /* From here on a child sees its own losses, and those of another colour are no concern. */
    tutti_status status = world_vote(world, TUTTI_OK);
    return status == TUTTI_ERR_TIMEOUT || status_is_shortage(status) ? status : TUTTI_OK;
}

tutti_status split_meet(tutti_comm *child, struct approach *approach, struct hub *hub) {
    tutti_comm *parent = child->creation.parent;
    struct meeting meeting = {parent, child, hub->interrupt,
                              .world = {.layout = &parent->layout,
                                        .relay = &parent->monitor.relay,
                                        .subject = child->creation.split_number}};
    tutti_status own = TUTTI_OK, status = meet(&meeting, approach);
    if (status == TUTTI_OK)
        status = muster_child(&meeting, approach, hub, &own);
    hub_close(&meeting.world.hub);
    free(meeting.wishes);
    free(meeting.labels);
    free(meeting.endpoints);
    /* The ranks may no longer agree on how many splits there have been. */
    if (status == TUTTI_ERR_TIMEOUT)
        return inquest_on_timeout(&parent->monitor,
                                  (struct complaint){ENGAGED_IN_SPLIT, .peer = -1,
                                                     .waited_ms = child->settings.timeout_ms});
    if (status == TUTTI_ERR_PEER_LOST)
        return monitor_fail(&parent->monitor, status);
    return status == TUTTI_OK ? own : status;
}
