/* Musters ranks that can already allgather: through a caller's function, or through a parent. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/meet/muster.h"
#include "control/meet/reception.h"

/* Every rank must make the same allgathers, so one that fails by itself goes on to the next vote.
 */
struct meeting {
    struct muster *muster;
    const tutti_bootstrap *bootstrap;
    bool broken; /* an allgather failed, and no other may follow */
    union card {
        tutti_id id;
        int32_t leader;
        struct endpoint endpoint;
    } * cards;
};

tutti_status bootstrap_allgather(const tutti_bootstrap *bootstrap, int64_t timeout_ms,
                                 const void *mine, void *all, size_t bytes) {
    tutti_status status = bootstrap->allgather(bootstrap->context, mine, all, bytes, timeout_ms);
    if (status == TUTTI_OK)
        return TUTTI_OK;
    return FAIL(status,
                "the ranks did not meet: the bootstrap's allgather gave %s; every rank must take "
                "part in creation",
                tutti_status_name(status));
}

/* Reasons travel only when there are any. */
static tutti_status vote(const tutti_bootstrap *bootstrap, int64_t timeout_ms, tutti_status mine,
                         bool *broken) {
    tutti_status status;
    struct verdict own = verdict_of(bootstrap->rank, mine);
    struct verdict *verdicts = calloc((size_t)bootstrap->ranks, sizeof *verdicts);
    int32_t *statuses = (int32_t *)verdicts;
    int first = 0;
    *broken = true;
    if (!verdicts)
        return error_from_errno("allocate the ranks' votes");
    TRY(bootstrap_allgather(bootstrap, timeout_ms, &own.status, statuses, sizeof own.status));
    while (first < bootstrap->ranks && statuses[first] == TUTTI_OK)
        first++;
    if (first < bootstrap->ranks) {
        TRY(bootstrap_allgather(bootstrap, timeout_ms, &own, verdicts, sizeof own));
        status = verdict_announce(&verdicts[first]);
    }
    *broken = false;
done:
    free(verdicts);
    return status;
}

tutti_status bootstrap_vote(const tutti_bootstrap *bootstrap, int64_t timeout_ms,
                            tutti_status mine) {
    return vote(bootstrap, timeout_ms, mine, &(bool){false});
}

static tutti_status agree(struct meeting *meeting, tutti_status mine) {
    return vote(meeting->bootstrap, meeting->muster->hub->timeout_ms, mine, &meeting->broken);
}

static tutti_status gather(struct meeting *meeting, const void *mine, size_t bytes) {
    tutti_status status = bootstrap_allgather(meeting->bootstrap, meeting->muster->hub->timeout_ms,
                                              mine, meeting->cards, bytes);
    meeting->broken = status != TUTTI_OK;
    return status;
}

static tutti_status agree_on_id(struct meeting *meeting) {
    tutti_status status;
    struct job_id own = {0};
    TRY(agree(meeting, meeting->muster->rank == 0 ? id_make(&own) : TUTTI_OK));
    TRY(gather(meeting, &own, sizeof own));
    memcpy(meeting->muster->id, meeting->cards, sizeof own);
done:
    return status;
}

/* After the first vote, every guest's hello is waiting at its porter. */
static tutti_status find_node(struct meeting *meeting) {
    struct muster *muster = meeting->muster;
    struct reception reception;
    tutti_status status = agree(meeting, reception_enter(&reception, muster->hub, muster->id,
                                                         muster->rank, muster->size, true));
    if (status != TUTTI_OK)
        return reception_seat(&reception, status);
    if (reception.is_porter)
        status = reception_admit(&reception, (struct deadline){0});
    return agree(meeting,
                 reception_seat(&reception, status == TUTTI_IN_PROGRESS ? TUTTI_OK : status));
}

static tutti_status find_layout(struct meeting *meeting) {
    struct muster *muster = meeting->muster;
    tutti_status status;
    TRY(gather(meeting, &muster->hub->ranks[0], sizeof(int)));
    TRY(agree(meeting, layout_make(muster->layout, muster->rank, muster->size,
                                   (const int *)meeting->cards)));
done:
    return status;
}

static tutti_status link_nodes(struct meeting *meeting) {
    struct muster *muster = meeting->muster;
    struct approach *approach = muster->approach;
    const struct layout *layout = muster->layout;
    const struct endpoint *endpoints = (const struct endpoint *)meeting->cards;
    bool leads = layout->local_rank == 0;
    tutti_status status;
    TRY(agree(meeting, leads ? approach_open(approach, muster->settings->interfaces) : TUTTI_OK));
    TRY(gather(meeting, &approach->own, sizeof approach->own));
    if (layout->node > 0)
        approach->parent = endpoints[layout_ranks(layout, tree_parent(layout->node))[0]];
    /* The other ranks are in the next allgather meanwhile, which must not time out. */
    int64_t patience = muster->hub->timeout_ms * MILLISECOND / 2;
    patience = patience < OPTIONAL_LINK_PATIENCE ? patience : OPTIONAL_LINK_PATIENCE;
    if (leads)
        status = tree_link(muster->tree, layout, muster->id, approach, patience, muster->hub);
    TRY(agree(meeting, status));
done:
    return status;
}

static tutti_status link_or_warn(struct meeting *meeting) {
    struct muster *muster = meeting->muster;
    tutti_status status = link_nodes(meeting);
    if (status == TUTTI_OK)
        return tree_share(muster->tree, muster->layout, muster->hub, 0);
    tree_close(muster->tree);
    if (meeting->broken)
        return status;
    if (muster->rank == 0)
        log_line(LOG_WARN, "the nodes have no link, so only timeouts will find a lost one: %s",
                 tutti_last_error());
    return TUTTI_OK;
}

tutti_status muster_by_bootstrap(struct muster *muster, const tutti_bootstrap *bootstrap) {
    tutti_status status;
    struct meeting meeting = {muster, bootstrap, false,
                              calloc((size_t)muster->size, sizeof *meeting.cards)};
    if (!meeting.cards)
        return error_from_errno("allocate the ranks' addresses");
    TRY(agree_on_id(&meeting));
    TRY(find_node(&meeting));
    TRY(find_layout(&meeting));
    if (muster->layout->nodes > 1)
        TRY(link_or_warn(&meeting));
done:
    free(meeting.cards);
    return status;
}

tutti_status muster_as_laid_out(struct muster *muster) {
    const struct layout *layout = muster->layout;
    struct hub *hub = muster->hub;
    tutti_status status;
    TRY(hub_connect(hub, muster->id, layout));
    if (layout->nodes == 1)
        return TUTTI_OK;
    if (layout->local_rank == 0)
        status = tree_link(muster->tree, layout, muster->id, muster->approach, LINK_PATIENCE, hub);
    status = status == TUTTI_OK ? tree_share(muster->tree, layout, hub, 0) : hub_break(hub, status);
done:
    return status;
}
