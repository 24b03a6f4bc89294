/* A split begins with a meeting of the parent's ranks, which sorts them into the children. It uses
   a hub of its own, so it neither waits for the parent's queued calls nor holds sockets in between.
 */
#include "core/comm.h"

struct wish {
    int color, key;
    struct job_id id; /* the child's, if this rank turns out to be its rank 0 */
};

struct meeting {
    tutti_comm *parent;
    struct interrupt childs_interrupt;
    bool joined; /* from then on a rank may finish first, and leave the parent */
};

static tutti_status check_parent_and_child(void *context) {
    struct meeting *meeting = context;
    tutti_status status = monitor_status(&meeting->parent->monitor);
    uint64_t left = atomic_load(&meeting->parent->monitor.board->left);
    if (status == TUTTI_OK && left && !meeting->joined)
        return FAIL(TUTTI_ERR_PEER_LOST,
                    "rank %d destroyed its communicator, but the split needs it",
                    __builtin_ctzll(left));
    return status != TUTTI_OK ? status
                              : meeting->childs_interrupt.check(meeting->childs_interrupt.context);
}

static tutti_status make_wish(const struct creation *creation, struct wish *wish) {
    tutti_id id;
    *wish = (struct wish){.color = creation->color, .key = creation->key};
    if (creation->verdict != TUTTI_OK)
        return FAIL(creation->verdict, "%s", creation->reason);
    tutti_status status = tutti_id_create(&id);
    return status == TUTTI_OK ? id_read(&id, &wish->id) : status;
}

static bool comes_before(const struct wish *wishes, int a, int b) {
    return wishes[a].key != wishes[b].key ? wishes[a].key < wishes[b].key : a < b;
}

static void find_place(tutti_comm *child, const struct wish *wishes, int own, int ranks) {
    int leader = own;
    child->rank = child->size = 0;
    for (int rank = 0; rank < ranks; rank++) {
        if (wishes[rank].color != wishes[own].color)
            continue;
        child->size++;
        child->rank += comes_before(wishes, rank, own);
        leader = comes_before(wishes, rank, leader) ? rank : leader;
    }
    child->creation.id = wishes[leader].id;
}

tutti_status split_meet(tutti_comm *child, struct interrupt interrupt) {
    tutti_status status;
    tutti_comm *parent = child->creation.parent;
    struct meeting meeting = {parent, interrupt, false};
    struct job_id id = id_of_split(&parent->creation.id, child->creation.split_number);
    struct hub hub;
    struct wish mine, wishes[TUTTI_MAX_NODE_RANKS];
    TRY(hub_join(&hub, &id, parent->rank, parent->size, child->settings.timeout_ms,
                 (struct interrupt){check_parent_and_child, &meeting}));
    meeting.joined = true;
    TRY(hub_vote(&hub, make_wish(&child->creation, &mine)));
    TRY(hub_allgather(&hub, &mine, wishes, sizeof mine));
    find_place(child, wishes, parent->rank, parent->size);
done:
    hub_close(&hub);
    /* The ranks may no longer agree on how many splits there have been. */
    if (status == TUTTI_ERR_TIMEOUT || status == TUTTI_ERR_PEER_LOST)
        return monitor_fail(&parent->monitor, status);
    return status;
}
