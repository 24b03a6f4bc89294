/* A leader's way to the id's home, and what it says when ranks do not come. */
#include <inttypes.h>

#include "base/log.h"
#include "control/boot/rendezvous.h"

/* Listens if this node is the home, and otherwise starts to dial. A cluster may publish the home's
   name only once that has started, so every failure is tried again. */
static tutti_status listen_or_dial(struct rendezvous *self) {
    tutti_status status;
    struct endpoint home = self->id->home;
    bool is_here = false;
    TRY(addresses_find(self->settings->interfaces, &(struct addresses){0}));
    if (home.ports[0] == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "the id is for one node");
    if (self->settings->home[0])
        TRY(addresses_resolve(self->settings->home, &home.addresses, &is_here));
    else if (addresses_count(&home.addresses) == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "the id was made where no interface had an address");
    else
        is_here = addresses_are_here(&home.addresses);
    if (!(self->is_away = !is_here) &&
        (status = listener_open_tcp(&self->remote, home.ports, -1)) != TUTTI_OK)
        return FAIL(status, "it %s", tutti_last_error());
    if (self->is_away)
        dialer_start(&self->dialer, home, id_key(self->id, FOR_RENDEZVOUS, 0), -1);
done:
    return status;
}

void rendezvous_reach_home(struct rendezvous *self, int64_t waited) {
    tutti_status status = TUTTI_OK;
    if (waited < self->retry_at)
        return;
    if (self->dialer.count == 0)
        status = listen_or_dial(self);
    if (status == TUTTI_OK && self->is_away &&
        (status = dialer_advance(&self->dialer, &self->up)) == TUTTI_IN_PROGRESS)
        return;
    self->obstacle = error_of(status);
    if (self->is_away && status_is_shortage(status))
        rendezvous_fail(self, status);
    dialer_close(&self->dialer);
    self->retry_at = waited + time_clamp(waited / 16, MILLISECOND, SECOND / 2);
}

/* The list has room after `via`. */
static int list_missing(const struct rendezvous *self) {
    int count = 0;
    for (int rank = 0; rank < self->own.size; rank++)
        if (!self->via[rank] && rank != self->own.rank)
            self->via[self->own.size + count++] = rank;
    return count;
}

tutti_status rendezvous_time_out(struct rendezvous *self) {
    struct phrase missing = name_ranks(self->via + self->own.size, list_missing(self));
    if (self->dialer.count > 0)
        self->obstacle = error_of(dialer_explain(&self->dialer));
    if (self->is_away)
        return FAIL(
            TUTTI_ERR_TIMEOUT,
            "%s did not arrive here, and rank %d could not reach the node that made the id, "
            "which must run a rank (see TUTTI_SOCKET_IFNAME and TUTTI_RENDEZVOUS_HOST): %s",
            missing.text, self->own.rank, self->obstacle.text);
    struct text text = error_text();
    text_add(&text, "%s did not arrive within %" PRId64 " ms; every rank must use the same id",
             missing.text, self->settings->timeout_ms);
    if (self->remote.is_open)
        text_add(&text, ", and other nodes must be able to reach port %d of this one",
                 self->remote.port);
    else if (self->obstacle.status != TUTTI_OK)
        text_add(&text, ", and be on this node, since %s", self->obstacle.text);
    return TUTTI_ERR_TIMEOUT;
}

void rendezvous_warn(struct rendezvous *self, int64_t waited) {
    int *missing = self->via + self->own.size;
    if (!self->is_away)
        warn_of_absence(self->own.rank, waited, "tutti_comm_create", missing, list_missing(self));
    else if (!self->up.is_open && rendezvous_time_out(self) != TUTTI_OK)
        log_line(LOG_WARN, "still trying, but %s", tutti_last_error());
}
