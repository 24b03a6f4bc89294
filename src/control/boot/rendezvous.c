/* A node's leader, and the ranks that connect to it. */
#include "control/boot/rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include <tutti/version.h>

/* How long a leader waits for all ranks to come to its own node, so that a job on one node seldom
   opens a port. A process that has been part of a job on several nodes hardly does. */
#define LOCAL_WAIT (500 * MILLISECOND)
#define SHORT_LOCAL_WAIT (5 * MILLISECOND)
/* How long it stays to tell of a rank that does not fit the job, or the home of any failure. */
#define MISFIT_LINGER (2 * SECOND)
#define HOME_LINGER (300 * MILLISECOND)

static _Atomic bool has_spanned_nodes;

static bool leads(const struct rendezvous *self) {
    return self->leader == self->own.rank;
}

/* A leader sees better who is missing, so the others wait longer. */
static struct deadline deadline_of(const struct rendezvous *self) {
    int64_t slack = !leads(self) ? 2 * SECOND : self->up.is_open ? SECOND : 0;
    return (struct deadline){clock_now() + self->settings->timeout_ms * MILLISECOND + slack,
                             self->interrupt};
}

/* TUTTI_IN_PROGRESS if there is no leader now. The kernel names the socket, for the handshake. */
static tutti_status connect_to_leader(struct rendezvous *self, const void *name, socklen_t length) {
    struct conn *conn = &self->up;
    *conn = conn_over(socket_open(AF_UNIX, SOCK_STREAM));
    conn->handshake = (struct handshake){true, .key = id_key(self->id, FOR_NODE, 0)};
    if (conn->error || bind(conn->socket, name, sizeof(sa_family_t)) < 0 ||
        connect(conn->socket, name, length) < 0) {
        conn_close(conn);
        bool may_come = errno == ECONNREFUSED || errno == EAGAIN;
        return may_come ? TUTTI_IN_PROGRESS : error_from_errno("connect to another rank");
    }
    if (!socket_is_own_user(conn->socket))
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "a rank on this node belongs to another user; all ranks must run as one");
    handshake_advance(conn, NULL);
    return TUTTI_OK;
}

tutti_status rendezvous_open(struct rendezvous *self) {
    tutti_status status = TUTTI_OK;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    struct text path = text_over(name.sun_path + 1, sizeof name.sun_path - 1);
    text_add(&path, "tutti-");
    for (size_t i = 0; i < sizeof self->id->address; i++)
        text_add(&path, "%02x", self->id->address[i]);
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + path.length);
    strncpy(self->own.version, tutti_version(), sizeof self->own.version - 1);
    self->leader = NO_RANK;
    int64_t start = clock_now(), end = deadline_of(self).at;
    while (self->own.size > 1 && !listener_open(&self->local, &name, length, -1)) {
        TRY(errno == EADDRINUSE ? TUTTI_OK : error_from_errno("listen on a socket"));
        if ((status = connect_to_leader(self, &name, length)) != TUTTI_IN_PROGRESS)
            return status;
        if (clock_now() > end)
            return FAIL(TUTTI_ERR_TIMEOUT, "no rank of this node answered in time");
        TRY(interrupt_check(self->interrupt));
        clock_back_off(start - MILLISECOND);
    }
    self->leader = self->own.rank;
    self->arrived = self->local_size = 1;
    self->expected = self->own.size;
    if (!(self->via = calloc(2 * (size_t)self->own.size, sizeof *self->via)))
        return error_from_errno("allocate the list of ranks");
done:
    return status;
}

/* At once when all have come, so that a rank which goes on may use the id again. */
static void stop_listening(struct rendezvous *self) {
    listener_close(&self->local);
    listener_close(&self->remote);
    dialer_close(&self->dialer);
}

void rendezvous_close(struct rendezvous *self) {
    stop_listening(self);
    conn_close(&self->up);
    while (self->count > 0)
        conn_close(&self->down[--self->count]);
    free(self->down);
    free(self->via);
}

tutti_status rendezvous_fail(struct rendezvous *self, tutti_status status) {
    if (self->error.status == TUTTI_OK && status != TUTTI_OK) {
        self->error = error_to_send(self->own.rank, status);
        for (int i = -1; i < self->count; i++)
            conn_send_error(i < 0 ? &self->up : &self->down[i], &self->error);
    }
    return error_raise(&self->error);
}

static tutti_status join(struct rendezvous *self) {
    struct conn *conn = &self->up;
    struct deadline deadline = deadline_of(self);
    tutti_status status = conn_finish_handshake(conn, deadline);
    if (conn->error == EKEYREJECTED)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "a process that lacks the id holds this job's socket; make a new id");
    TRY(status);
    TRY(conn_send(conn, &self->own, sizeof self->own, -1, deadline));
    TRY(conn_receive(conn, &conn->peer, sizeof conn->peer, NULL, deadline));
    self->leader = conn->peer == self->own.rank ? NO_RANK : conn->peer;
done:
    return status;
}

static bool is_local(const struct conn *conn) {
    int family = 0;
    getsockopt(conn->socket, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family == AF_UNIX;
}

static tutti_status check_hello(struct rendezvous *self, const struct hello *other, bool is_here) {
    const struct hello *own = &self->own;
    self->arrived++;
    self->expected = other->size > self->expected ? other->size : self->expected;
    if (memcmp(other->version, own->version, sizeof own->version) != 0)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d runs Tutti %.15s but rank %d runs %s", other->rank,
                    other->version, own->rank, own->version);
    if (other->size != own->size || other->rank < 0 || other->rank >= own->size)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d expects %d ranks but rank %d expects %d ranks",
                    other->rank, other->size, own->rank, own->size);
    if (other->rank == own->rank || self->via[other->rank])
        return FAIL(TUTTI_ERR_MISMATCH, "two callers both claim to be rank %d", other->rank);
    if (is_here && self->local_size++ == TUTTI_MAX_NODE_RANKS)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "the node of rank %d has too many ranks; the limit is %d ranks per node",
                    other->rank, TUTTI_MAX_NODE_RANKS);
    return TUTTI_OK;
}

/* One that goes away before its hello was no rank. When another leader's time is up, the home says
   who is missing. */
static void receive_hello(struct rendezvous *self, int index) {
    struct conn *conn = &self->down[index];
    struct hello hello;
    tutti_status status = conn_receive(conn, &hello, sizeof hello, NULL, deadline_of(self));
    if (status == TUTTI_OK) {
        conn->peer = conn->peer == NO_RANK ? hello.rank : conn->peer;
        if (rendezvous_fail(self, check_hello(self, &hello, is_local(conn))) == TUTTI_OK) {
            self->via[hello.rank] = 1 + index;
            conn_post(&self->up, DATA_FRAME(hello), &hello);
        }
    } else if (conn->peer != NO_RANK || status != TUTTI_ERR_PEER_LOST) {
        rendezvous_fail(self, status == TUTTI_ERR_TIMEOUT ? rendezvous_time_out(self) : status);
    }
    if (conn->error || (self->local_size > TUTTI_MAX_NODE_RANKS && is_local(conn)))
        conn_close(conn);
}

/* Gives whether some caller has yet to be heard. Too many are refused before descriptors run out.
 */
static bool admit(struct rendezvous *self, struct listener *listener, enum id_purpose purpose) {
    struct key key = id_key(self->id, purpose, 0);
    struct conn conn, *longer;
    tutti_status status = TUTTI_OK;
    for (int i = 0; i < TCP_PENDING && !(status = listener_accept(listener, &key, &conn)); i++) {
        if ((longer = realloc(self->down, ((size_t)self->count + 1) * sizeof conn)))
            (self->down = longer)[self->count++] = conn;
        if (rendezvous_fail(self, longer ? TUTTI_OK : error_from_errno("list a rank")) != TUTTI_OK)
            conn_send_error(&conn, &self->error);
        if (!longer)
            conn_close(&conn);
    }
    rendezvous_fail(self, status == TUTTI_IN_PROGRESS ? TUTTI_OK : status);
    bool is_busy = status == TUTTI_OK || listener_has_caller(listener);
    for (int i = 0; i < self->count; i++) {
        while (conn_has_input(&self->down[i]) && !self->down[i].error &&
               self->arrived < self->expected)
            receive_hello(self, i);
        is_busy |= self->down[i].is_open && self->down[i].peer == NO_RANK;
    }
    return is_busy;
}

static void reach_home(struct rendezvous *self, int64_t waited) {
    int64_t wait = has_spanned_nodes ? SHORT_LOCAL_WAIT : LOCAL_WAIT;
    bool is_early = waited < time_clamp(wait, 0, self->settings->timeout_ms * MILLISECOND / 2);
    if (self->up.is_open || self->remote.is_open ||
        (is_early && self->own.size <= TUTTI_MAX_NODE_RANKS))
        return;
    rendezvous_reach_home(self, waited);
    struct hello hello = self->own;
    for (hello.rank = 0; self->up.is_open && hello.rank < hello.size; hello.rank++)
        if (self->via[hello.rank] || hello.rank == self->own.rank)
            conn_post(&self->up, DATA_FRAME(hello), &hello);
    if (self->error.status != TUTTI_OK)
        conn_send_error(&self->up, &self->error);
}

/* Whether it must stay after a failure. One that came from the home needs no more telling. */
static bool lingers(const struct rendezvous *self, int64_t since_failure) {
    tutti_status status = self->error.status;
    bool is_misfit = status == TUTTI_ERR_MISMATCH || status == TUTTI_ERR_UNSUPPORTED;
    int64_t time = is_misfit ? MISFIT_LINGER : self->dialer.count > 0 ? HOME_LINGER : 0;
    return since_failure < time && !self->up.is_open;
}

/* The home sends its rank once all have come. If this leader's time is up first, it says so. */
static tutti_status await_home(struct rendezvous *self) {
    if (!conn_has_input(&self->up))
        conn_send_error(&self->up, &(struct error){TUTTI_ERR_TIMEOUT, NO_RANK, ""});
    struct deadline soon = {.at = clock_now() + SECOND};
    return conn_receive(&self->up, &self->up.peer, sizeof self->up.peer, NULL, soon);
}

static tutti_status lead(struct rendezvous *self, bool only_local) {
    int64_t start = clock_now(), busy_at = start, failed_at = 0, end = deadline_of(self).at;
    for (bool has_warned = false;; clock_back_off(busy_at - MILLISECOND)) {
        bool is_busy = admit(self, &self->local, FOR_NODE);
        is_busy |= self->remote.is_open && admit(self, &self->remote, FOR_RENDEZVOUS);
        int64_t now = clock_now();
        if (only_local ? !is_busy : self->arrived >= self->expected)
            break;
        if (conn_has_input(&self->up) || (self->up.is_open && now > end))
            return await_home(self);
        if (!only_local)
            reach_home(self, now - start);
        if (!has_warned && (has_warned = now - start > warning_time(self->settings->timeout_ms)))
            rendezvous_warn(self, now - start);
        tutti_status status =
            now > end ? rendezvous_time_out(self) : interrupt_check(self->interrupt);
        if (rendezvous_fail(self, status) != TUTTI_OK &&
            !lingers(self, now - (failed_at = failed_at ? failed_at : now)))
            break;
        busy_at = is_busy ? now : busy_at;
    }
    return TUTTI_OK;
}

/* A descriptor goes only to the node's own ranks. */
static tutti_status send_down(struct rendezvous *self, const void *data, size_t bytes,
                              int descriptor) {
    tutti_status status = TUTTI_OK;
    for (int i = 0; i < self->count && status == TUTTI_OK; i++)
        if (self->down[i].is_open && (descriptor < 0 || is_local(&self->down[i])))
            status = conn_send(&self->down[i], data, bytes, descriptor, deadline_of(self));
    return rendezvous_fail(self, status);
}

tutti_status rendezvous_run(struct rendezvous *self, bool only_local) {
    tutti_status status = rendezvous_fail(self, leads(self) ? lead(self, only_local) : join(self));
    stop_listening(self);
    if (leads(self) && self->local_size == self->own.size)
        conn_close(&self->up);
    else if (leads(self) && !only_local && status == TUTTI_OK)
        has_spanned_nodes = true;
    return status == TUTTI_OK ? send_down(self, &self->leader, sizeof self->leader, -1) : status;
}

/* Items go up one by one, in the order of their ranks, and come down together. */
tutti_status rendezvous_allgather(void *context, const void *mine, void *all, size_t bytes,
                                  int64_t timeout_ms) {
    struct rendezvous *self = context;
    struct deadline deadline = deadline_of(self);
    size_t all_bytes = (size_t)self->own.size * bytes;
    tutti_status status;
    TRY(error_raise(&self->error));
    memmove((char *)all + (size_t)self->own.rank * bytes, mine, bytes);
    for (int rank = 0; rank < self->own.size; rank++) {
        char *item = (char *)all + (size_t)rank * bytes;
        int via = self->via ? self->via[rank] : 0;
        if (via)
            TRY(conn_receive(&self->down[via - 1], item, bytes, NULL, deadline));
        if ((via || rank == self->own.rank) && self->up.is_open)
            TRY(conn_send(&self->up, item, bytes, -1, deadline));
    }
    if (self->up.is_open)
        TRY(conn_receive(&self->up, all, all_bytes, NULL, deadline));
    TRY(send_down(self, all, all_bytes, -1));
done:
    return rendezvous_fail(self, status);
}

tutti_status rendezvous_share_fd(struct rendezvous *self, int *descriptor) {
    if (leads(self))
        return send_down(self, "", 0, *descriptor);
    return rendezvous_fail(self, conn_receive(&self->up, NULL, 0, descriptor, deadline_of(self)));
}
