/* The leader on the id's home node, which learns where all ranks are. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "control/boot/rendezvous.h"

/* It turns from the other nodes to its own this often. */
#define SLICE (10 * MILLISECOND)

struct server {
    struct rendezvous *rendezvous;
    struct listener listener;
    int size, *labels, *missing; /* a rank's label is its leader's rank, or -1 */
    struct entry {
        struct leader_info leader;
        bool awaits_outcome;
    } * entries;          /* by the leader's rank */
    int labelled, heard;  /* ranks; the second counts the refused ones too */
    int waiting;          /* leaders that have called, and have not had the outcome */
    struct error outcome; /* TUTTI_IN_PROGRESS at first. It changes once */
};

static void decide(struct server *server, tutti_status status) {
    if (server->outcome.status == TUTTI_IN_PROGRESS)
        server->outcome = error_of(status);
}

static int list_missing(const struct server *server) {
    int count = 0;
    for (int rank = 0; rank < server->size; rank++)
        if (server->labels[rank] < 0)
            server->missing[count++] = rank;
    return count;
}

static tutti_status name_missing(const struct server *server, tutti_status status) {
    return FAIL(status, "%s did not arrive within %" PRId64 " ms; every rank must use the same id",
                name_ranks(server->missing, list_missing(server)).text,
                server->rendezvous->local->timeout_ms);
}

static tutti_status check_report(const struct server *server, const struct node_report *report) {
    tutti_status status;
    int leader = report->hello.rank;
    TRY(hello_compare(&report->hello, &server->rendezvous->local->own));
    bool is_sound = report->count >= 1 && report->count <= TUTTI_MAX_NODE_RANKS &&
                    report->ranks[0] == leader && report->leader.rank == leader &&
                    report->error.status != TUTTI_IN_PROGRESS;
    for (int i = 0; is_sound && i < report->count; i++)
        is_sound = report->ranks[i] >= 0 && report->ranks[i] < server->size;
    if (!is_sound)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d sent a malformed report", leader);
    if (server->labels[leader] >= 0 &&
        (server->labels[leader] != leader ||
         server->entries[leader].leader.contact.process != report->leader.contact.process))
        return refuse_duplicate_rank(leader);
done:
    return status;
}

/* Takes any bytes as a report. Fails if its leader has no part in the outcome. */
static tutti_status note_report(struct server *server, const struct node_report *report) {
    tutti_status status = check_report(server, report);
    if (status != TUTTI_OK) {
        server->heard++;
        decide(server, status);
        return status;
    }
    server->entries[report->hello.rank].leader = report->leader;
    for (const int32_t *rank = report->ranks; rank < report->ranks + report->count; rank++)
        if (server->labels[*rank] < 0) {
            server->labels[*rank] = report->hello.rank;
            server->labelled++;
            server->heard++;
        } else if (server->labels[*rank] != report->hello.rank) {
            server->heard += server->outcome.status == TUTTI_IN_PROGRESS;
            decide(server, refuse_duplicate_rank(*rank));
        }
    if (report->error.status != TUTTI_OK)
        decide(server, error_raise(&report->error));
    if (server->outcome.status == TUTTI_IN_PROGRESS && server->labelled == server->size)
        decide(server, layout_make(server->rendezvous->layout, server->rendezvous->own.rank,
                                   server->size, server->labels));
    return TUTTI_OK;
}

static void list_neighbours(const struct server *server, int rank, struct leader_info *neighbours) {
    const struct layout *layout = server->rendezvous->layout;
    for (int edge = 0, node; edge < TREE_EDGES && server->outcome.status == TUTTI_OK; edge++)
        if ((node = tree_neighbour(layout, layout->node_of[rank], edge)) >= 0)
            neighbours[edge] =
                server->entries[server->labels[layout_ranks(layout, node)[0]]].leader;
}

/* A caller that fails here calls again, or is missed. */
static void answer_call(struct server *server, struct conn *conn) {
    struct deadline deadline = {.at = clock_now() + REPORT_TIMEOUT};
    struct node_report report;
    if (conn_receive(conn, &report, sizeof report, NULL, deadline) != TUTTI_OK)
        return;
    struct node_answer answer = {.error = error_of(note_report(server, &report))};
    if (answer.error.status == TUTTI_OK) {
        bool *awaits = &server->entries[report.hello.rank].awaits_outcome;
        server->waiting -= *awaits;
        server->waiting += *awaits = server->outcome.status == TUTTI_IN_PROGRESS;
        answer.error =
            *awaits ? error_of(name_missing(server, TUTTI_IN_PROGRESS)) : server->outcome;
        list_neighbours(server, report.hello.rank, answer.neighbours);
    }
    if (conn_send(conn, &answer, sizeof answer, -1, deadline) == TUTTI_OK &&
        answer.error.status == TUTTI_OK)
        conn_send(conn, server->labels, (size_t)server->size * sizeof(int), -1, deadline);
}

/* True if every rank has come to this node. */
static bool serve_slice(struct server *server) {
    struct rendezvous *rendezvous = server->rendezvous;
    struct conn conn = {0};
    if (local_rendezvous_admit(rendezvous->local, server->listener.is_open ? 0 : SLICE, false) &&
        server->waiting == 0)
        return true;
    struct node_report own = rendezvous_report(rendezvous);
    note_report(server, &own);
    tutti_status status =
        !server->listener.is_open
            ? TUTTI_IN_PROGRESS
            : listener_accept(&server->listener, &rendezvous->key,
                              (struct deadline){.at = clock_now() + SLICE}, &conn);
    if (status == TUTTI_OK)
        answer_call(server, &conn);
    else if (status != TUTTI_IN_PROGRESS)
        decide(server, status);
    conn_close(&conn);
    return false;
}

static tutti_status time_out(const struct server *server) {
    tutti_status status = name_missing(server, TUTTI_ERR_TIMEOUT);
    if (!server->listener.is_open)
        return FAIL(status, "%s, and be on this node, since %s", tutti_last_error(),
                    server->rendezvous->obstacle.text);
    return FAIL(status, "%s, and other nodes must be able to reach port %d of this one",
                tutti_last_error(), server->listener.port);
}

static tutti_status serve(struct server *server) {
    struct rendezvous *rendezvous = server->rendezvous;
    struct local_rendezvous *local = rendezvous->local;
    for (bool has_warned = false; server->outcome.status == TUTTI_IN_PROGRESS;) {
        int64_t now = clock_now(), waited = now - rendezvous->start;
        if (serve_slice(server))
            return TUTTI_OK;
        if (!has_warned && (has_warned = waited > warning_time(local->timeout_ms)))
            warn_of_absence(local->own.rank, waited, "tutti_comm_create", server->missing,
                            list_missing(server));
        if (now > rendezvous->deadline)
            decide(server, time_out(server));
    }
    bool has_failed = local_rendezvous_fail(local, error_raise(&server->outcome)) != TUTTI_OK;
    /* Linking the nodes finds and names one that never comes back for its answer. */
    for (int64_t end = clock_now() + (has_failed ? MISFIT_LINGER : CONNECT_TIMEOUT);
         (server->waiting > 0 ||
          (status_is_misfit(server->outcome.status) && server->heard < server->size)) &&
         clock_now() < end && (has_failed || local->error.status == TUTTI_OK) &&
         !serve_slice(server);)
        continue;
    list_neighbours(server, local->own.rank, rendezvous->neighbours);
    return TUTTI_OK;
}

tutti_status rendezvous_serve(struct rendezvous *rendezvous) {
    size_t size = (size_t)rendezvous->local->own.size;
    struct server server = {rendezvous, .size = (int)size, .labels = malloc(2 * size * sizeof(int)),
                            .entries = calloc(size, sizeof *server.entries),
                            .outcome.status = TUTTI_IN_PROGRESS};
    tutti_status status;
    TRY(server.labels && server.entries ? TUTTI_OK
                                        : error_from_errno("allocate the list of ranks"));
    memset(server.labels, -1, size * sizeof(int));
    server.missing = server.labels + size;
    if (rendezvous->obstacle.status == TUTTI_OK &&
        (status = listener_open_tcp(&server.listener, rendezvous->home.ports)) != TUTTI_OK)
        rendezvous->obstacle = error_of(FAIL(status, "it %s", tutti_last_error()));
    TRY(serve(&server));
done:
    listener_close(&server.listener);
    free(server.labels);
    free(server.entries);
    return status;
}
