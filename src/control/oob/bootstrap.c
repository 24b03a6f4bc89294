/* Brings the ranks of a new job together: on each node, and then across nodes. */
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "control/oob/links.h"
#include "control/oob/oob.h"

/* For a job that can do without links. */
#define OPTIONAL_CONNECT_TIMEOUT (10 * SECOND)

static tutti_status listen_for_links(const struct bootstrap *bootstrap, const struct layout *layout,
                                     struct leader_info *own) {
    memset(own, 0, sizeof *own);
    own->rank = bootstrap->rank;
    tutti_status status = addresses_find(bootstrap->settings->interfaces, &own->addresses);
    return status == TUTTI_OK ? peers_listen(bootstrap->peers, layout, &own->contact) : status;
}

/* The leader ends with the layout. */
static tutti_status find_by_id(struct rendezvous *rendezvous, const struct bootstrap *bootstrap,
                               struct oob *oob) {
    struct local_rendezvous *local = rendezvous->local;
    tutti_status status, opened = job_open(bootstrap->id, &bootstrap->peers->job);
    struct error error = error_of(opened);
    TRY(local_rendezvous_open(local, bootstrap->id, bootstrap->rank, bootstrap->size,
                              oob->timeout_ms, oob->interrupt));
    if (!local_rendezvous_leads(local))
        TRY(local_rendezvous_join(local));
    local_rendezvous_fail(local, error_raise(&error));
    if (local_rendezvous_leads(local) && !rendezvous_wait_locally(rendezvous)) {
        /* The ids of local communicators have no home. */
        status = bootstrap->id->home.ports[0] == 0
                     ? FAIL(TUTTI_ERR_ARGUMENT, "the id is for one node")
                 : opened != TUTTI_OK ? error_raise(&error)
                                      : listen_for_links(bootstrap, NULL, &rendezvous->own);
        rendezvous->own.rank = bootstrap->rank;
        rendezvous->obstacle = error_of(status);
        TRY(rendezvous_run(rendezvous));
    }
    TRY(error_raise(&local->error));
    if (local_rendezvous_leads(local) && bootstrap->layout->size == 0)
        TRY(layout_make(bootstrap->layout, bootstrap->rank, bootstrap->size, NULL));
done:
    return status;
}

/* After the vote that follows their first message, all of a node's ranks are waiting at its leader.
 */
static tutti_status find_by_allgather(struct local_rendezvous *local,
                                      const struct bootstrap *bootstrap, struct oob *oob) {
    struct job_id own = {0}, *all = calloc((size_t)bootstrap->size, sizeof *all);
    tutti_status status = !all                   ? error_from_errno("allocate the list of ranks")
                          : bootstrap->rank == 0 ? id_make(&own)
                                                 : TUTTI_OK;
    TRY(oob_vote(oob, status));
    TRY(oob_allgather(oob, OOB_ALL, &own, all, sizeof own));
    memcpy(bootstrap->id, all, sizeof own); /* NOLINT(clang-analyzer-core.NonNullParamChecker) */
    if ((status = job_open(bootstrap->id, &bootstrap->peers->job)) == TUTTI_OK)
        status = local_rendezvous_open(local, bootstrap->id, bootstrap->rank, bootstrap->size,
                                       oob->timeout_ms, oob->interrupt);
    TRY(oob_vote(oob, status));
    if (local_rendezvous_leads(local))
        local_rendezvous_admit(local, 0, true);
    listener_close(&local->listener);
    TRY(oob_vote(oob, local_rendezvous_leads(local) ? error_raise(&local->error)
                                                    : local_rendezvous_join(local)));
    TRY(oob_allgather(oob, OOB_ALL, &local->leader, all, sizeof local->leader));
    if (local_rendezvous_leads(local))
        local_rendezvous_fail(local, layout_make(bootstrap->layout, bootstrap->rank,
                                                 bootstrap->size, (const int *)all));
done:
    free(all);
    return status;
}

/* The sockets stay until every rank is seen to live in the shared memory, since only they show a
   death before that. */
static tutti_status attach(struct local_rendezvous *local, const struct bootstrap *bootstrap,
                           struct oob *oob) {
    struct layout *layout = bootstrap->layout;
    bool leads = local_rendezvous_leads(local);
    int descriptor = -1;
    tutti_status status =
        leads ? error_raise(&local->error) : local_rendezvous_share(local, layout, &descriptor);
    if (status == TUTTI_OK)
        status = peers_attach(bootstrap->peers, layout, bootstrap->id,
                              bootstrap->extra_bytes(layout), &descriptor);
    if (bootstrap->peers->state) {
        oob_init(oob, bootstrap->peers, 0);
        bootstrap->start(bootstrap->context);
    }
    if (status == TUTTI_OK && leads)
        status = local_rendezvous_share(local, layout, &descriptor);
    descriptor_close(&descriptor);
    return oob_abort(oob, local_rendezvous_finish(local, status));
}

static void note_contact(struct peers *peers, const struct leader_info *info, bool is_leader) {
    int node = peers->layout->node_of[info->rank];
    peers->contacts[info->rank] = info->contact;
    if (is_leader)
        peers->nodes[node] =
            (struct node_info){info->addresses, peers->layout->local_rank_of[info->rank], node};
}

/* After a rendezvous only the leaders know of each other. They link first, to carry the allgather.
 */
static tutti_status link_leaders(const struct rendezvous *rendezvous,
                                 const struct bootstrap *bootstrap, struct oob *oob) {
    const struct layout *layout = bootstrap->layout;
    struct peers *peers = bootstrap->peers;
    tutti_status status = peers_listen(peers, layout, &(struct contact){0});
    if (status != TUTTI_OK)
        return status;
    context_lock();
    peers->nodes[layout->node].leader = layout->local_rank_of[rendezvous->local->leader];
    for (int edge = 0; edge < TREE_EDGES; edge++) {
        const struct leader_info *info = &rendezvous->neighbours[edge];
        int node = tree_neighbour(layout, layout->node, edge);
        if (node >= 0 && info->contact.process && info->rank >= 0 && info->rank < layout->size &&
            layout->node_of[info->rank] == node)
            note_contact(peers, info, true);
        else if (node >= 0 && local_rendezvous_leads(rendezvous->local))
            status = FAIL(TUTTI_ERR_MISMATCH, "the rendezvous gave no address for %s",
                          name_node(layout, node).text);
    }
    context_unlock();
    return status == TUTTI_OK ? links_connect(peers, oob_deadline(oob, CONNECT_TIMEOUT)) : status;
}

static tutti_status link_all(const struct bootstrap *bootstrap, struct oob *oob, int leader) {
    const struct layout *layout = bootstrap->layout;
    struct leader_info own, *all = calloc((size_t)layout->size, sizeof *all);
    tutti_status status;
    TRY(oob_vote(oob, all ? listen_for_links(bootstrap, layout, &own)
                          : error_from_errno("allocate the ranks' addresses")));
    own.rank = leader; /* its own is plain from its place in the allgather */
    TRY(oob_allgather(oob, OOB_ALL, &own, all, sizeof own));
    context_lock();
    for (int rank = 0; all && rank < layout->size; rank++) {
        bool is_leader = all[rank].rank == rank;
        all[rank].rank = rank;
        note_contact(bootstrap->peers, &all[rank], is_leader);
    }
    context_unlock();
    status =
        links_connect(bootstrap->peers, oob_deadline(oob, oob->bootstrap ? OPTIONAL_CONNECT_TIMEOUT
                                                                         : CONNECT_TIMEOUT));
    TRY(oob->bootstrap ? oob_vote(oob, status) : oob_abort(oob, status));
    oob->bootstrap = NULL;
done:
    free(all);
    return status;
}

static tutti_status link_or_warn(const struct bootstrap *bootstrap, struct oob *oob, int leader) {
    tutti_status status = link_all(bootstrap, oob, leader);
    if (status == TUTTI_OK || oob->is_bootstrap_broken)
        return status;
    if (bootstrap->rank == 0)
        log_line(LOG_WARN, "the nodes have no link, so only timeouts will find a lost one: %s",
                 tutti_last_error());
    links_close(bootstrap->peers, 0);
    peers_unlisten(bootstrap->peers);
    return TUTTI_OK;
}

tutti_status bootstrap_job(const struct bootstrap *bootstrap, struct oob *oob) {
    struct local_rendezvous local = {0};
    struct rendezvous rendezvous = {&local, bootstrap->id, bootstrap->settings,
                                    .layout = bootstrap->layout};
    tutti_status status;
    TRY(oob->bootstrap ? find_by_allgather(&local, bootstrap, oob)
                       : find_by_id(&rendezvous, bootstrap, oob));
    status = attach(&local, bootstrap, oob);
    local_rendezvous_close(&local);
    TRY(oob->bootstrap ? oob_vote(oob, status) : status);
    if (bootstrap->layout->nodes == 1) {
        oob->bootstrap = NULL;
        peers_unlisten(bootstrap->peers);
    } else if (oob->bootstrap) {
        TRY(link_or_warn(bootstrap, oob, local.leader));
    } else {
        TRY(oob_abort(oob, link_leaders(&rendezvous, bootstrap, oob)));
        TRY(link_all(bootstrap, oob, local.leader));
    }
done:
    local_rendezvous_fail(&local, status);
    local_rendezvous_close(&local);
    return status;
}
