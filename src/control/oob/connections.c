/* The process's TCP port, and its connections to processes on other nodes. */
#include <linux/filter.h>
#include <stdlib.h>
#include <string.h>

#include "control/oob/context.h"
#include "control/sock/listener.h"

static struct connections {
    struct listener listener;
    int listeners, epoll;
    struct error shortage; /* of the last accept */
    LIST_HEAD(, connection) all;
} state;

void connections_open(int epoll) {
    state = (struct connections){.epoll = epoll};
}

tutti_status connections_listen(uint16_t *port) {
    tutti_status status =
        state.listeners ? TUTTI_OK : listener_open_tcp(&state.listener, NULL, state.epoll);
    state.listeners += status == TUTTI_OK;
    *port = state.listener.port;
    return status;
}

void connections_unlisten(void) {
    if (--state.listeners == 0)
        listener_close(&state.listener);
}

tutti_status connections_shortage(void) {
    return error_raise(&state.shortage);
}

static struct connection *add(struct connection value) {
    struct connection *connection = malloc(sizeof *connection);
    if (connection) {
        *connection = value;
        LIST_INSERT_HEAD(&state.all, connection, others);
    }
    return connection;
}

/* One that is still being dialled under another job's key may yet be refused. The key names the
   process, since an address that nodes have in common, such as Docker's, may lead to another. */
struct connection *connection_to(struct contact contact, struct addresses addresses,
                                 struct key key) {
    struct connection *found = LIST_FIRST(&state.all);
    for (; found; found = LIST_NEXT(found, others))
        if (found->process == contact.process &&
            (found->dialer ? memcmp(found->dialer->key.bytes, key.bytes, sizeof key.bytes) == 0
                           : conn_works(&found->conn)))
            return found->references++, found;
    struct dialer *dialer = malloc(sizeof *dialer);
    key.listener = contact.process;
    struct connection fresh = {.dialer = dialer, .process = contact.process, .references = 1};
    if (dialer && (found = add(fresh)))
        dialer_start(dialer, (struct endpoint){addresses, {contact.port}}, key, state.epoll);
    else
        free(dialer);
    process_wake(NULL);
    return found;
}

static void stop_dialling(struct connection *connection) {
    if (connection->dialer)
        dialer_close(connection->dialer);
    free(connection->dialer);
    connection->dialer = NULL;
}

static void destroy(struct connection *connection) {
    LIST_REMOVE(connection, others);
    stop_dialling(connection);
    conn_close(&connection->conn);
    free(connection->message);
    free(connection);
}

void connection_release(struct connection *connection) {
    if (--connection->references == 0)
        destroy(connection);
}

/* A filter that drops every packet makes the cut last a little longer, and loses nothing. */
void connection_mute(struct connection *in, struct connection *out) {
    struct sock_fprog filter = {1, &(struct sock_filter){.code = BPF_RET | BPF_K}};
    setsockopt(in->conn.socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    if (!in->muted_for)
        (in->muted_for = out)->references++;
}

static void unmute(struct connection *in) {
    struct connection *out = in->muted_for;
    if (!out || (!in->conn.error && conn_is_unacknowledged(&out->conn)))
        return;
    setsockopt(in->conn.socket, SOL_SOCKET, SO_DETACH_FILTER, &(int){0}, sizeof(int));
    out->references--; /* the loop may be about to visit it, so that destroys it */
    in->muted_for = NULL;
}

void connections_close(void) {
    while (!LIST_EMPTY(&state.all))
        destroy(LIST_FIRST(&state.all));
    listener_close(&state.listener);
}

static void deliver(struct connection *connection, const struct frame *frame) {
    struct handler *handler = frame->tag ? context_find(frame->tag, frame->to, NULL) : NULL;
    if (handler && (frame->kind == FRAME_CLOSED ||
                    !handler->receive(handler, connection, frame, connection->message->body)))
        connection->conn.error = EBADMSG;
    if (handler)
        handler->due = 0;
    else if (frame->kind == FRAME_HELLO)
        conn_post(&connection->conn,
                  (struct frame){FRAME_UNKNOWN, 0, 0, frame->tag, frame->to, frame->from}, "");
}

/* Without memory, the frame waits for a later round. */
static void read_frames(struct connection *connection) {
    struct conn *conn = &connection->conn;
    struct frame *frame = &connection->frame;
    while (conn_works(conn) && (connection->has_frame || conn_read(conn, frame, sizeof *frame))) {
        connection->has_frame = true;
        if (frame->bytes > FRAME_MAX_BYTES)
            conn->error = EBADMSG;
        else if (!connection->message)
            connection->message = malloc(sizeof(struct received_frame) + frame->bytes);
        if (!connection->message || !conn_read(conn, connection->message->body, frame->bytes))
            return;
        deliver(connection, frame);
        free(connection->message);
        connection->message = NULL;
        connection->has_frame = false;
    }
}

/* Links keep a dialled connection, to see its error. */
static void progress(struct connection *connection) {
    if (connection->dialer) {
        tutti_status status = dialer_advance(connection->dialer, &connection->conn);
        if (status == TUTTI_IN_PROGRESS)
            return;
        connection->address = address_name(&connection->dialer->endpoint.addresses, 0);
        connection->dial_error = error_of(status);
        stop_dialling(connection);
    } else if (!connection->conn.is_open) {
        return;
    } else {
        conn_flush(&connection->conn);
        read_frames(connection);
        unmute(connection);
        if (!connection->conn.error)
            return;
        conn_close(&connection->conn);
    }
    for (struct handler *each = NULL; (each = context_find(0, 0, each)); each->due = 0)
        if (!connection->process)
            each->receive(each, connection, &(struct frame){.kind = FRAME_CLOSED}, NULL);
    if (!connection->process)
        destroy(connection);
}

void connections_progress(const struct key *keys) {
    tutti_status status;
    for (struct conn conn; (status = listener_accept(&state.listener, keys, &conn)) == TUTTI_OK;)
        if (!add((struct connection){.conn = conn}))
            conn_close(&conn);
    state.shortage = error_of(status == TUTTI_IN_PROGRESS ? TUTTI_OK : status);
    for (struct connection *each = LIST_FIRST(&state.all), *next; each; each = next) {
        next = LIST_NEXT(each, others);
        (each->process && each->references == 0 ? destroy : progress)(each);
    }
}
