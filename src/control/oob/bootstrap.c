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
    if (status != TUTTI_OK)
        tutti_private_error("the ranks did not meet: the bootstrap's allgather gave %s; every rank "
                            "must take part in creation",
                            tutti_status_name(status));
    return status;
}

/* A rank that cannot open its job still joins, so that the others hear why. With the caller's
   allgather, all of a node's ranks are waiting at its leader after the first vote. */
static tutti_status find_ranks(const struct bootstrap *self, struct oob *oob,
                               struct rendezvous *rendezvous, tutti_status status) {
    if (self->callers) {
        TRY(oob_vote(oob, status == TUTTI_OK && self->rank == 0 ? id_make(self->id) : status));
        TRY(oob_broadcast(oob, OOB_ALL, 0, self->id, sizeof *self->id));
    }
    struct error own =
        error_of(status == TUTTI_OK ? job_open(self->id, &self->peers->job) : status);
    status = rendezvous_open(rendezvous);
    TRY(self->callers ? oob_vote(oob, status) : status);
    status = rendezvous_run(rendezvous, self->callers);
    TRY(status && !self->callers ? status : oob_vote(oob, status ? status : error_raise(&own)));
    /* Communicators that were made from one id must not share a tag. */
    uint64_t nonce = (uint64_t)clock_monotonic();
    TRY(self->callers ? TUTTI_OK : oob_broadcast(oob, OOB_ALL, 0, &nonce, sizeof nonce));
    *self->id = id_derive(self->id, FOR_LINKS, self->callers ? 1 : nonce, 0);
done:
    return status;
}

/* The leader creates the node's shared memory. */
static tutti_status attach(const struct bootstrap *self, struct oob *oob,
                           struct rendezvous *rendezvous, int *labels) {
    struct layout *layout = self->layout;
    bool leads = rendezvous->leader == self->rank;
    int descriptor = -1;
    tutti_status status;
    TRY(oob_allgather(oob, OOB_ALL, &rendezvous->leader, labels, sizeof *labels));
    if ((status = layout_make(layout, self->rank, self->size, labels)) == TUTTI_OK && leads)
        status = peers_attach(self->peers, layout, self->id, &descriptor);
    TRY(oob_vote(oob, status));
    if ((status = rendezvous_share_fd(rendezvous, &descriptor)) == TUTTI_OK && !leads)
        status = peers_attach(self->peers, layout, self->id, &descriptor);
    if (status == TUTTI_OK)
        self->start(self->context);
    TRY(oob_vote(oob, status));
done:
    descriptor_close(&descriptor);
    return status;
}

static tutti_status link_nodes(const struct bootstrap *self, struct oob *oob,
                               struct rank_address *all) {
    const struct layout *layout = self->layout;
    struct peers *peers = self->peers;
    struct rank_address own;
    memset(&own, 0, sizeof own);
    tutti_status status = addresses_find(self->settings->interfaces, &own.addresses);
    TRY(oob_vote(oob, status == TUTTI_OK ? peers_listen(peers, layout, &own.contact) : status));
    TRY(oob_allgather(oob, OOB_ALL, &own, all, sizeof own));
    context_lock();
    for (int rank = layout->size - 1; all && rank >= 0; rank--) {
        peers->contacts[rank] = all[rank].contact;
        peers->nodes[layout->node_of[rank]] =
            (struct node_info){all[rank].addresses, layout->node_of[rank]};
    }
    context_unlock();
    int64_t longest = self->callers ? OPTIONAL_CONNECT_TIMEOUT : CONNECT_TIMEOUT;
    TRY(oob_vote(oob, links_connect(peers, oob_deadline(oob, longest))));
done:
    return status;
}

tutti_status bootstrap_job(const struct bootstrap *self, struct oob *oob) {
    struct hello own = {"", self->rank, self->size};
    struct rendezvous rendezvous = {own, self->id, self->settings, .interrupt = oob->interrupt};
    void *all = calloc((size_t)self->size, sizeof(struct rank_address));
    tutti_status status = all ? TUTTI_OK : error_from_errno("allocate the list of ranks");
    oob->size = self->size;
    oob->bootstrap.context = self->callers ? (void *)self->callers : &rendezvous;
    oob->bootstrap.allgather = self->callers ? callers_allgather : rendezvous_allgather;
    TRY(find_ranks(self, oob, &rendezvous, status));
    TRY(attach(self, oob, &rendezvous, all));
    if (self->layout->nodes == 1 || (status = link_nodes(self, oob, all)) == TUTTI_OK) {
        oob->bootstrap.allgather = NULL;
    } else if (self->callers && !oob->is_bootstrap_broken) {
        if (self->rank == 0)
            log_line(LOG_WARN, "the nodes have no link, so only timeouts will find a lost one: %s",
                     tutti_last_error());
        links_close(self->peers, 0);
        peers_unlisten(self->peers);
        status = TUTTI_OK;
    }
done:
    rendezvous_close(&rendezvous);
    free(all);
    return status;
}
