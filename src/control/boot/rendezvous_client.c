/* The leaders of the other nodes, which report to the id's home. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "control/boot/rendezvous.h"
#include "control/sock/dialer.h"

#define LAST_REPORT_TIMEOUT (300 * MILLISECOND)

struct client {
    struct rendezvous *rendezvous;
    int *labels;
    int64_t call_timeout;
    bool has_reached_home, has_warned, has_stopped_calling;
    struct error timeout; /* what a timeout would say now */
};

static tutti_status call(struct client *client, struct node_answer *answer,
                         struct deadline deadline) {
    struct rendezvous *rendezvous = client->rendezvous;
    struct conn conn = {0};
    tutti_status status = dial(&rendezvous->home, &rendezvous->key, deadline, &conn);
    if (status != TUTTI_OK)
        return status;
    struct node_report report = rendezvous_report(rendezvous);
    TRY(conn_send(&conn, &report, sizeof report, -1, deadline));
    TRY(conn_receive(&conn, answer, sizeof *answer, NULL, deadline));
    if (answer->error.status == TUTTI_OK)
        TRY(conn_receive(&conn, client->labels, (size_t)report.hello.size * sizeof(int), NULL,
                         deadline));
done:
    conn_close(&conn);
    /* Only a refused connection shows that the server has gone. */
    return status == TUTTI_ERR_PEER_LOST ? TUTTI_ERR_TIMEOUT : status;
}

/* Until there is an answer, the labels' room is free. */
static void note_silence(struct client *client) {
    const struct local_rendezvous *local = client->rendezvous->local;
    int count = 0;
    for (int rank = 0; rank < local->own.size; rank++) {
        bool is_here = false;
        for (int i = 0; i < local->count; i++)
            is_here |= local->ranks[i] == rank;
        client->labels[count] = rank;
        count += !is_here;
    }
    client->timeout = error_of(
        FAIL(TUTTI_ERR_TIMEOUT,
             "%s did not arrive here, and rank %d could not reach the node that made the id, "
             "which must run a rank (see TUTTI_SOCKET_IFNAME and TUTTI_RENDEZVOUS_HOST): %s",
             name_ranks(client->labels, count).text, local->own.rank, tutti_last_error()));
    if (!client->has_warned &&
        (client->has_warned = clock_now() - client->rendezvous->start > HOME_WARNING_TIME))
        log_line(LOG_WARN, "still trying, but %s", client->timeout.text);
}

/* A job on one node must not wait for a home that a firewall hides. */
static tutti_status admit_meanwhile(void *context) {
    struct client *client = context;
    struct local_rendezvous *local = client->rendezvous->local;
    bool are_all_here = local_rendezvous_admit(local, 0, false) && !client->has_reached_home;
    client->has_stopped_calling = are_all_here || local->error.status != TUTTI_OK;
    return client->has_stopped_calling ? TUTTI_ERR_ABORTED : TUTTI_OK;
}

/* TUTTI_IN_PROGRESS while there is no outcome. */
static tutti_status report(struct client *client) {
    struct rendezvous *rendezvous = client->rendezvous;
    const struct hello *own = &rendezvous->local->own;
    struct deadline deadline = {
        time_clamp(clock_now() + client->call_timeout, 0, rendezvous->deadline),
        {admit_meanwhile, client}};
    struct node_answer answer;
    tutti_status status = call(client, &answer, deadline);
    if (client->has_stopped_calling)
        return TUTTI_IN_PROGRESS;
    if (status == TUTTI_OK) {
        client->has_reached_home = true;
        client->timeout = answer.error;
        client->timeout.status = TUTTI_ERR_TIMEOUT;
        memcpy(rendezvous->neighbours, answer.neighbours, sizeof answer.neighbours);
        status = error_raise(&answer.error);
        return status == TUTTI_OK
                   ? layout_make(rendezvous->layout, own->rank, own->size, client->labels)
                   : status;
    }
    if (status == TUTTI_ERR_PEER_LOST && client->has_reached_home)
        return FAIL(status, "the node on which the id was made went away during set-up: %s",
                    tutti_last_error());
    if (status != TUTTI_ERR_TIMEOUT && status != TUTTI_ERR_PEER_LOST)
        local_rendezvous_fail(rendezvous->local, status);
    else if (status == TUTTI_ERR_PEER_LOST || client->timeout.status == TUTTI_OK ||
             clock_now() < rendezvous->deadline)
        note_silence(client);
    if (status == TUTTI_ERR_TIMEOUT && client->call_timeout < CONNECT_TIMEOUT / 4)
        client->call_timeout *= 2;
    return TUTTI_IN_PROGRESS;
}

/* The pause grows with the wait and with the job, so that the server can keep up. */
static bool admit_between_calls(const struct rendezvous *rendezvous) {
    int64_t pause =
        (clock_now() - rendezvous->start) / 16 + rendezvous->local->own.size * 50 * MICROSECOND;
    return local_rendezvous_admit(rendezvous->local, time_clamp(pause, MILLISECOND, SECOND / 2),
                                  false);
}

tutti_status rendezvous_call_home(struct rendezvous *rendezvous) {
    struct local_rendezvous *local = rendezvous->local;
    struct client client = {rendezvous, malloc((size_t)local->own.size * sizeof(int)),
                            .call_timeout = REPORT_TIMEOUT};
    tutti_status status =
        client.labels ? TUTTI_IN_PROGRESS : error_from_errno("allocate the list of ranks");
    while (status == TUTTI_IN_PROGRESS && local->error.status == TUTTI_OK &&
           (status = report(&client)) == TUTTI_IN_PROGRESS)
        if (admit_between_calls(rendezvous) && !client.has_reached_home)
            status = TUTTI_OK;
        else if (clock_now() > rendezvous->deadline)
            local_rendezvous_fail(local, error_raise(&client.timeout));
    /* A last report carries this node's failure. After a misfit, the server may be still to come.
     */
    struct node_answer answer;
    for (int64_t end = clock_now() + (status_is_misfit(local->error.status) ? MISFIT_LINGER : 0);
         status == TUTTI_IN_PROGRESS &&
         call(&client, &answer, (struct deadline){.at = clock_now() + LAST_REPORT_TIMEOUT}) !=
             TUTTI_OK &&
         clock_now() < end && !admit_between_calls(rendezvous);)
        continue;
    free(client.labels);
    return status == TUTTI_IN_PROGRESS ? local->error.status : status;
}
