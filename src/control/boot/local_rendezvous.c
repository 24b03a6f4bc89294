/* A node's leader, and the ranks that connect to it. */
#include "control/boot/local_rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include <tutti/version.h>

struct deadline local_rendezvous_deadline(const struct local_rendezvous *local) {
    int64_t span =
        local->timeout_ms * MILLISECOND + (local_rendezvous_leads(local) ? 0 : 2 * SECOND);
    return (struct deadline){clock_now() + span, local->interrupt};
}

/* TUTTI_IN_PROGRESS if there is no leader now. The kernel gives the socket a name, for the
 * handshake. */
static tutti_status connect_to_leader(struct local_rendezvous *local,
                                      const struct sockaddr_un *name, socklen_t length) {
    struct conn *conn = &local->conns[0];
    conn_close(conn);
    *conn = conn_over(socket_open(AF_UNIX, SOCK_STREAM));
    conn->handshake = (struct handshake){.is_caller = true, .key = local->key};
    if (conn->error ||
        bind(conn->socket, (const struct sockaddr *)name, sizeof name->sun_family) < 0 ||
        connect(conn->socket, (const struct sockaddr *)name, length) < 0)
        return errno == ECONNREFUSED || errno == EAGAIN
                   ? TUTTI_IN_PROGRESS
                   : error_from_errno("connect to another rank");
    if (!socket_is_own_user(conn->socket))
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "a rank on this node belongs to another user; all ranks must run as one");
    handshake_advance(conn, NULL);
    return TUTTI_OK;
}

tutti_status local_rendezvous_open(struct local_rendezvous *local, const struct job_id *id,
                                   int rank, int size, int64_t timeout_ms,
                                   struct interrupt interrupt) {
    tutti_status status = TUTTI_OK;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    struct text path = text_over(name.sun_path + 1, sizeof name.sun_path - 1);
    text_add(&path, "tutti-");
    for (size_t i = 0; i < sizeof id->address; i++)
        text_add(&path, "%02x", id->address[i]);
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + path.length);
    *local = (struct local_rendezvous){{"", rank, size}, id_key(id, ID_FOR_NODE, 0),
                                       timeout_ms,       interrupt,
                                       NO_RANK,          1,
                                       {rank},           .arrived = 1,
                                       .expected = size};
    strncpy(local->own.version, tutti_version(), sizeof local->own.version - 1);
    int64_t start = clock_now(), end = local_rendezvous_deadline(local).at;
    for (; size > 1 && !listener_open(&local->listener, &name, length);
         clock_back_off(start - MILLISECOND)) {
        status = errno == EADDRINUSE ? connect_to_leader(local, &name, length)
                                     : error_from_errno("listen on a socket");
        if (status != TUTTI_IN_PROGRESS)
            return status;
        TRY(clock_now() < end ? interrupt_check(interrupt)
                              : FAIL(TUTTI_ERR_TIMEOUT, "no rank of this node answered in time"));
    }
    conn_close(&local->conns[0]);
    local->leader = rank;
done:
    return status;
}

void local_rendezvous_close(struct local_rendezvous *local) {
    listener_close(&local->listener);
    for (int i = 0; i < local->count; i++)
        conn_close(&local->conns[i]);
}

tutti_status local_rendezvous_join(struct local_rendezvous *local) {
    tutti_status status;
    struct conn *conn = &local->conns[0];
    struct deadline deadline = local_rendezvous_deadline(local);
    while (!handshake_advance(conn, NULL))
        TRY(conn->error == EKEYREJECTED
                ? FAIL(TUTTI_ERR_MISMATCH,
                       "a process that lacks the id holds this job's socket; make a new id")
                : conn_await(conn, deadline));
    TRY(conn_send(conn, &local->own, sizeof local->own, -1, deadline));
    TRY(conn_receive(conn, &conn->peer, sizeof conn->peer, NULL, deadline));
    if ((local->leader = conn->peer) == local->own.rank || conn->peer < 0 ||
        conn->peer >= local->own.size)
        return FAIL(TUTTI_ERR_MISMATCH, "the first rank of this node sent a malformed message");
done:
    return status;
}

tutti_status hello_compare(const struct hello *other, const struct hello *own) {
    if (memcmp(other->version, own->version, sizeof own->version) != 0)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d runs Tutti %.15s but rank %d runs %s", other->rank,
                    other->version, own->rank, own->version);
    if (other->size != own->size || other->rank < 0 || other->rank >= own->size)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d expects %d ranks but rank %d expects %d ranks",
                    other->rank, other->size, own->rank, own->size);
    return TUTTI_OK;
}

tutti_status refuse_duplicate_rank(int rank) {
    return FAIL(TUTTI_ERR_MISMATCH, "two callers both claim to be rank %d", rank);
}

tutti_status local_rendezvous_fail(struct local_rendezvous *local, tutti_status status) {
    if (local->error.status == TUTTI_OK && status != TUTTI_OK) {
        local->error = error_to_send(local->own.rank, status);
        for (int i = 0; i < local->count; i++)
            conn_send_error(&local->conns[i], &local->error);
    }
    return error_raise(&local->error);
}

static tutti_status check_arrival(const struct local_rendezvous *local, const struct hello *hello) {
    tutti_status status;
    TRY(hello_compare(hello, &local->own));
    for (int i = 0; i < local->count; i++)
        if (local->ranks[i] == hello->rank)
            return refuse_duplicate_rank(hello->rank);
    if (local->count == TUTTI_MAX_NODE_RANKS)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "rank %d is one too many on its node; the limit is %d ranks per node",
                    hello->rank, TUTTI_MAX_NODE_RANKS);
done:
    return status;
}

/* If the rank goes away now, a later message finds that. */
static void admit(struct local_rendezvous *local, struct conn conn) {
    struct hello hello;
    struct deadline deadline = local_rendezvous_deadline(local);
    if (conn_receive(&conn, &hello, sizeof hello, NULL, deadline) == TUTTI_OK) {
        local->arrived++;
        local->expected = hello.size > local->expected ? hello.size : local->expected;
        if (local_rendezvous_fail(local, check_arrival(local, &hello)) == TUTTI_OK) {
            local->ranks[local->count] = conn.peer = hello.rank;
            conn_send(&conn, &local->leader, sizeof local->leader, -1, deadline);
            local->conns[local->count++] = conn;
            return;
        }
        conn_send_error(&conn, &local->error);
    }
    conn_close(&conn);
}

bool local_rendezvous_admit(struct local_rendezvous *local, int64_t span, bool finishes) {
    struct deadline deadline = {clock_now() + span, local->interrupt};
    tutti_status status = TUTTI_OK;
    for (struct conn conn; local->arrived < local->expected;) {
        status = listener_accept(&local->listener, &local->key, deadline, &conn);
        if (status == TUTTI_IN_PROGRESS && finishes && listener_has_caller(&local->listener))
            status = listener_accept(&local->listener, &local->key,
                                     local_rendezvous_deadline(local), &conn);
        if (status != TUTTI_OK)
            break;
        admit(local, conn);
    }
    if (status == TUTTI_IN_PROGRESS)
        status = interrupt_check(local->interrupt);
    /* The leader stays a little to tell others, which an interrupt must not turn into a spin. */
    if (status != TUTTI_OK)
        local->interrupt = (struct interrupt){0};
    local_rendezvous_fail(local, status);
    return local->arrived >= local->expected;
}

/* The listener closes first, so that a rank which goes on at once may use the id again. */
tutti_status local_rendezvous_share(struct local_rendezvous *local, struct layout *layout,
                                    int *descriptor) {
    struct deadline deadline = local_rendezvous_deadline(local);
    size_t bytes = (size_t)local->own.size * sizeof(int);
    tutti_status status = TUTTI_OK;
    int *labels = NULL;
    listener_close(&local->listener);
    for (int i = 1; i < local->count; i++)
        TRY(conn_send(&local->conns[i], layout->node_of, bytes, *descriptor, deadline));
    if (local_rendezvous_leads(local))
        return TUTTI_OK;
    TRY((labels = malloc(bytes)) ? TUTTI_OK : error_from_errno("allocate the list of ranks"));
    TRY(conn_receive(&local->conns[0], labels, bytes, descriptor, deadline));
    TRY(layout_make(layout, local->own.rank, local->own.size, labels));
done:
    free(labels);
    return status;
}

tutti_status local_rendezvous_finish(struct local_rendezvous *local, tutti_status status) {
    struct deadline deadline = local_rendezvous_deadline(local);
    if (status == TUTTI_OK && !local_rendezvous_leads(local))
        status = conn_send(&local->conns[0], "", 0, -1, deadline);
    for (int i = 1; i < local->count && status == TUTTI_OK; i++)
        status = conn_receive(&local->conns[i], NULL, 0, NULL, deadline);
    return local_rendezvous_fail(local, status);
}
