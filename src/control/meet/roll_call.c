/* Musters the holders of an id. A job on one node is usually complete before this turns to the
   network, and never depends on it. */
#include "control/meet/roll_call.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/entropy.h"
#include "base/log.h"

/* How long a porter expects all ranks on its own node. A process that has been part of a larger job
   hardly does. */
#define GRACE (500 * MILLISECOND)
#define SHORT_GRACE (5 * MILLISECOND)
static atomic_bool has_spanned_nodes;

void roll_call_report(const struct roll_call *roll, struct node_report *report) {
    const struct hub *hub = roll->reception.hub;
    memset(report, 0, sizeof *report);
    report->porter = roll->reception.own;
    report->token = roll->token;
    report->door = roll->muster->approach->own;
    report->count = hub->size;
    memcpy(report->ranks, hub->ranks, (size_t)hub->size * sizeof(int));
    report->status = (int32_t)hub->failure;
    snprintf(report->reason, sizeof report->reason, "%s", hub->reason);
}

tutti_status roll_call_admit(struct roll_call *roll, int64_t span) {
    struct hub *hub = roll->reception.hub;
    struct deadline deadline = {clock_now() + span, roll->deadline.interrupt};
    tutti_status status = reception_admit(&roll->reception, deadline);
    if (status == TUTTI_IN_PROGRESS && hub->failure == TUTTI_OK)
        status = deadline_interrupted(deadline);
    else if (status == TUTTI_OK)
        return TUTTI_OK;
    if (status != TUTTI_OK && status != TUTTI_IN_PROGRESS) {
        roll->deadline.interrupt = (struct interrupt){0};
        if (hub->failure == TUTTI_OK)
            hub_break(hub, status);
    }
    return TUTTI_IN_PROGRESS;
}

/* A cluster may publish a node's name only once that node has started. */
static tutti_status look_up_home(struct roll_call *roll, bool *is_here) {
    bool has_warned = false;
    for (int64_t start = clock_now();;) {
        tutti_status status =
            addresses_resolve(roll->muster->settings->home, &roll->home.addresses, is_here);
        int64_t waited = clock_now() - start, pause = waited / 16 + 10 * MILLISECOND;
        if (status == TUTTI_OK || start + waited > roll->deadline.at)
            return status;
        if (!has_warned && waited > WARNING_TIME) {
            log_line(LOG_WARN, "still trying, but %s", tutti_last_error());
            has_warned = true;
        }
        if (roll_call_admit(roll, pause < SECOND / 2 ? pause : SECOND / 2) == TUTTI_OK ||
            roll->reception.hub->failure != TUTTI_OK)
            return status;
    }
}

static tutti_status find_home(struct roll_call *roll, bool *is_here) {
    const struct settings *settings = roll->muster->settings;
    struct addresses own;
    tutti_status status;
    roll->home = roll->muster->id->home;
    TRY(addresses_find(settings->interfaces, &own));
    TRY(entropy_fill(&roll->token, sizeof roll->token));
    if (roll->home.ports[0] == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "the id is for one node");
    if (settings->home[0])
        return look_up_home(roll, is_here);
    if (addresses_count(&roll->home.addresses) == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "the id was made where no interface had an address");
    *is_here = addresses_are_here(&roll->home.addresses);
done:
    return status;
}

static tutti_status find_ranks(struct roll_call *roll) {
    struct hub *hub = roll->reception.hub;
    int64_t grace = roll->muster->size > TUTTI_MAX_NODE_RANKS ? 0
                    : atomic_load(&has_spanned_nodes)         ? SHORT_GRACE
                                                              : GRACE;
    int64_t half_of_timeout = hub->timeout_ms * MILLISECOND / 2;
    bool is_here = false;
    roll->start = clock_now();
    roll->deadline = hub_deadline(hub);
    if (roll_call_admit(roll, grace < half_of_timeout ? grace : half_of_timeout) == TUTTI_OK)
        return TUTTI_OK;
    /* Given up so early, it is known to no other node. */
    if (hub->failure == TUTTI_ERR_ABORTED)
        return TUTTI_OK;
    roll->key = id_derive(roll->muster->id, ID_FOR_ROLL_CALL, 0, 0);
    if (find_home(roll, &is_here) != TUTTI_OK) {
        snprintf(roll->obstacle, sizeof roll->obstacle, "%s", tutti_last_error());
        is_here = true;
    }
    return is_here ? roll_call_at_home(roll) : roll_call_away(roll);
}

static tutti_status find_and_link(struct roll_call *roll) {
    struct muster *muster = roll->muster;
    tutti_status status;
    TRY(find_ranks(roll));
    if (muster->layout->nodes <= 1)
        return TUTTI_OK;
    if (muster->layout->local_size != muster->hub->size)
        return reception_refuse_twin(muster->hub->ranks[muster->layout->local_size]);
    TRY(tree_link(muster->tree, muster->layout, muster->id, muster->approach, LINK_PATIENCE,
                  muster->hub));
done:
    return status;
}

static tutti_status share_layout(struct muster *muster, int porter) {
    tutti_status status;
    struct layout *layout = muster->layout;
    size_t bytes = (size_t)muster->size * sizeof(int);
    if (muster->hub->rank == porter)
        return hub_broadcast(muster->hub, porter, layout->node_of, bytes);
    int *labels = malloc(bytes);
    TRY(labels ? TUTTI_OK : error_from_errno("allocate the list of ranks"));
    TRY(hub_broadcast(muster->hub, porter, labels, bytes));
    TRY(layout_make(layout, muster->rank, muster->size, labels));
done:
    free(labels);
    return status;
}

tutti_status muster_by_id(struct muster *muster) {
    struct roll_call roll = {.muster = muster};
    struct reception *reception = &roll.reception;
    struct hub *hub = muster->hub;
    tutti_status status =
        reception_enter(reception, hub, muster->id, muster->rank, muster->size, true);
    if (status == TUTTI_OK && reception->is_porter)
        status = find_and_link(&roll);
    TRY(reception_seat(reception, status));
    if (hub->size == muster->size)
        return layout_make(muster->layout, muster->rank, muster->size, NULL);
    atomic_store(&has_spanned_nodes, true);
    TRY(share_layout(muster, reception->porters_place));
    TRY(tree_share(muster->tree, muster->layout, hub, reception->porters_place));
done:
    return status;
}
