/* Brings the ranks of a new job together: on each node, and then across nodes. Until they have
   links, their votes go through the caller's allgather, or through the rendezvous. */
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "control/boot/rendezvous.h"
#include "control/oob/links.h"
#include "control/oob/oob.h"

/* For a job that can do without links. */
#define OPTIONAL_CONNECT_TIMEOUT (10 * SECOND)

struct rank_address {
    struct contact contact;
    struct addresses addresses;
};

static tutti_status callers_allgather(void *context, const void *mine, void *all, size_t bytes,
                                      int64_t timeout_ms) {
    const tutti_bootstrap *callers = context;
    tutti_status status = callers->allgather(callers->context, mine, all, bytes, timeout_ms);
    if (status == TUTTI_OK)
        return TUTTI_OK;
    return FAIL(status,
                "the ranks did not meet: the bootstrap's allgather gave %s; every rank must take "
                "part in creation",
                tutti_status_name(status));
}

/* A rank that cannot open its job still joins, so that the others hear why. With the caller's
   allgather, all of a node's ranks are waiting at its leader after the first vote. */
static tutti_status find_ranks(const struct bootstrap *bootstrap, struct oob *oob,
                               struct rendezvous *rendezvous, tutti_status status) {
    if (bootstrap->callers) {
        TRY(oob_vote(oob,
                     status == TUTTI_OK && bootstrap->rank == 0 ? id_make(bootstrap->id) : status));
        TRY(oob_broadcast(oob, OOB_ALL, 0, bootstrap->id, sizeof *bootstrap->id));
    }
    struct error own =
        error_of(status == TUTTI_OK ? job_open(bootstrap->id, &bootstrap->peers->job) : status);
    status = rendezvous_open(rendezvous);
    TRY(bootstrap->callers ? oob_vote(oob, status) : status);
    status = rendezvous_run(rendezvous, bootstrap->callers);
    TRY(bootstrap->callers || status == TUTTI_OK
            ? oob_vote(oob, status == TUTTI_OK ? error_raise(&own) : status)
            : status);
done:
    return status;
}

/* The leader creates the node's shared memory. */
static tutti_status attach(const struct bootstrap *bootstrap, struct oob *oob,
                           struct rendezvous *rendezvous, int *labels) {
    struct layout *layout = bootstrap->layout;
    bool leads = rendezvous->leader == bootstrap->rank;
    int descriptor = -1;
    tutti_status status;
    TRY(oob_allgather(oob, OOB_ALL, &rendezvous->leader, labels, sizeof *labels));
    if ((status = layout_make(layout, bootstrap->rank, bootstrap->size, labels)) == TUTTI_OK &&
        leads)
        status = peers_attach(bootstrap->peers, layout, bootstrap->id, &descriptor);
    TRY(oob_vote(oob, status));
    if ((status = rendezvous_share_fd(rendezvous, &descriptor)) == TUTTI_OK && !leads)
        status = peers_attach(bootstrap->peers, layout, bootstrap->id, &descriptor);
    if (status == TUTTI_OK)
        bootstrap->start(bootstrap->context);
    TRY(oob_vote(oob, status));
done:
    descriptor_close(&descriptor);
    return status;
}

static tutti_status link_nodes(const struct bootstrap *bootstrap, struct oob *oob,
                               struct rank_address *all) {
    const struct layout *layout = bootstrap->layout;
    struct peers *peers = bootstrap->peers;
    struct rank_address own;
    memset(&own, 0, sizeof own);
    tutti_status status = addresses_find(bootstrap->settings->interfaces, &own.addresses);
    TRY(oob_vote(oob, status == TUTTI_OK ? peers_listen(peers, layout, &own.contact) : status));
    TRY(oob_allgather(oob, OOB_ALL, &own, all, sizeof own));
    context_lock();
    for (int rank = layout->size - 1; rank >= 0; rank--) {
        peers->contacts[rank] = all[rank].contact;
        peers->nodes[layout->node_of[rank]] =
            (struct node_info){all[rank].addresses, layout->node_of[rank]};
    }
    context_unlock();
    int64_t longest = bootstrap->callers ? OPTIONAL_CONNECT_TIMEOUT : CONNECT_TIMEOUT;
    TRY(oob_vote(oob, links_connect(peers, oob_deadline(oob, longest))));
done:
    return status;
}

tutti_status bootstrap_job(const struct bootstrap *bootstrap, struct oob *oob) {
    struct rendezvous rendezvous = {{"", bootstrap->rank, bootstrap->size},
                                    bootstrap->id,
                                    bootstrap->settings,
                                    .interrupt = oob->interrupt};
    void *all = calloc((size_t)bootstrap->size, sizeof(struct rank_address));
    tutti_status status = all ? TUTTI_OK : error_from_errno("allocate the list of ranks");
    oob->bootstrap = (tutti_bootstrap){
        .ranks = bootstrap->size, .context = &rendezvous, .allgather = rendezvous_allgather};
    if (bootstrap->callers) {
        oob->bootstrap.context = (void *)bootstrap->callers;
        oob->bootstrap.allgather = callers_allgather;
    }
    TRY(find_ranks(bootstrap, oob, &rendezvous, status));
    TRY(attach(bootstrap, oob, &rendezvous, all));
    if (bootstrap->layout->nodes == 1 || (status = link_nodes(bootstrap, oob, all)) == TUTTI_OK) {
        oob->bootstrap.allgather = NULL;
    } else if (bootstrap->callers && !oob->is_bootstrap_broken) {
        if (bootstrap->rank == 0)
            log_line(LOG_WARN, "the nodes have no link, so only timeouts will find a lost one: %s",
                     tutti_last_error());
        links_close(bootstrap->peers, 0);
        peers_unlisten(bootstrap->peers);
        status = TUTTI_OK;
    }
done:
    rendezvous_close(&rendezvous);
    free(all);
    return status;
}
