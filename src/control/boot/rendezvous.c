/* Decides whether a node's leader is the server or a client. */
#include "control/boot/rendezvous.h"

#include <stdatomic.h>
#include <string.h>

#include "base/log.h"

/* A process that has been part of a job on several nodes hardly waits. */
#define LOCAL_WAIT (500 * MILLISECOND)
#define SHORT_LOCAL_WAIT (5 * MILLISECOND)

static atomic_bool has_spanned_nodes;

struct node_report rendezvous_report(const struct rendezvous *rendezvous) {
    const struct local_rendezvous *local = rendezvous->local;
    struct node_report report = {local->own, rendezvous->own, local->count, {0}, local->error};
    memcpy(report.ranks, local->ranks, sizeof report.ranks);
    return report;
}

bool rendezvous_wait_locally(struct rendezvous *rendezvous) {
    struct local_rendezvous *local = rendezvous->local;
    int64_t span = local->own.size > TUTTI_MAX_NODE_RANKS ? 0
                   : has_spanned_nodes                    ? SHORT_LOCAL_WAIT
                                                          : LOCAL_WAIT;
    rendezvous->start = clock_now();
    rendezvous->deadline = local_rendezvous_deadline(local).at;
    /* Aborted so early, it is known to no other node. */
    return local_rendezvous_admit(local, time_clamp(span, 0, local->timeout_ms * MILLISECOND / 2),
                                  false) ||
           local->error.status == TUTTI_ERR_ABORTED;
}

/* A cluster may publish a node's name only once that node has started. */
static tutti_status look_up_home(struct rendezvous *rendezvous, bool *is_here) {
    for (bool has_warned = false;;) {
        tutti_status status =
            addresses_resolve(rendezvous->settings->home, &rendezvous->home.addresses, is_here);
        struct error error = error_of(status);
        int64_t waited = clock_now() - rendezvous->start;
        if (status != TUTTI_OK && !has_warned && (has_warned = waited > HOME_WARNING_TIME))
            log_line(LOG_WARN, "still trying, but %s", error.text);
        if (status == TUTTI_OK || clock_now() > rendezvous->deadline ||
            local_rendezvous_admit(rendezvous->local,
                                   time_clamp(waited / 16, 10 * MILLISECOND, SECOND / 2), false) ||
            rendezvous->local->error.status != TUTTI_OK)
            return error_raise(&error);
    }
}

static tutti_status find_home(struct rendezvous *rendezvous, bool *is_here) {
    if (rendezvous->settings->home[0])
        return look_up_home(rendezvous, is_here);
    if (addresses_count(&rendezvous->home.addresses) == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "the id was made where no interface had an address");
    *is_here = addresses_are_here(&rendezvous->home.addresses);
    return TUTTI_OK;
}

tutti_status rendezvous_run(struct rendezvous *rendezvous) {
    const struct layout *layout = rendezvous->layout;
    struct local_rendezvous *local = rendezvous->local;
    bool is_here = false;
    rendezvous->key = id_key(rendezvous->id, ID_FOR_RENDEZVOUS, 0);
    rendezvous->home = rendezvous->id->home;
    if (rendezvous->obstacle.status == TUTTI_OK)
        rendezvous->obstacle = error_of(find_home(rendezvous, &is_here));
    tutti_status status = is_here || rendezvous->obstacle.status != TUTTI_OK
                              ? rendezvous_serve(rendezvous)
                              : rendezvous_call_home(rendezvous);
    /* One that came after the job was complete claims the rank of another. */
    if (status == TUTTI_OK && layout->nodes > 1 && layout->local_size != local->count)
        status = refuse_duplicate_rank(local->ranks[layout->local_size]);
    has_spanned_nodes = has_spanned_nodes || layout->nodes > 1;
    return local_rendezvous_fail(local, status);
}
