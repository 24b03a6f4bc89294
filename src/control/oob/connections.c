/* The process's TCP port, and its connections to processes on other nodes. */
#include <stdlib.h>
#include <string.h>

#include "control/oob/context.h"

/* Of one connection in a row, so that it cannot keep the loop from all else. */
enum { MAX_FRAMES = 256 };

static struct connections {
    struct listener listener;
    int listeners;
    struct error shortage; /* of the last accept */
    LIST_HEAD(, connection) all;
} state;

tutti_status connections_listen(uint16_t *port) {
    tutti_status status = state.listeners > 0 ? TUTTI_OK : listener_open_tcp(&state.listener, NULL);
    if (status == TUTTI_OK && state.listeners++ == 0)
        process_wake(NULL);
    *port = state.listener.port;
    return status;
}

/* The loop's poll keeps a closed socket open, which a shutdown does not wait for. */
void connections_unlisten(void) {
    if (--state.listeners > 0)
        return;
    shutdown(state.listener.socket, SHUT_RDWR);
    listener_close(&state.listener);
    state.shortage.status = TUTTI_OK;
}

tutti_status connections_shortage(void) {
    return error_raise(&state.shortage);
}

static struct connection *add(struct conn conn, uint64_t process, struct dialer *dialer) {
    struct connection *connection = malloc(sizeof *connection);
    if (connection) {
        *connection = (struct connection){conn, dialer, .process = process, .references = 1,
                                          .poll_index = -1};
        LIST_INSERT_HEAD(&state.all, connection, others);
    }
    return connection;
}

/* One that is still being dialled under another job's key may yet be refused. */
struct connection *connection_to(struct contact contact, const struct addresses *addresses,
                                 const struct key *key) {
    for (struct connection *each = LIST_FIRST(&state.all); each; each = LIST_NEXT(each, others))
        if (each->process == contact.process &&
            (each->dialer ? memcmp(each->dialer->key.bytes, key->bytes, sizeof key->bytes) == 0
                          : conn_works(&each->conn))) {
            each->references++;
            return each;
        }
    /* An address that nodes have in common, such as Docker's, may lead to another process of the
     * job. */
    struct key addressed = *key;
    addressed.listener = contact.process;
    struct dialer *dialer = malloc(sizeof *dialer);
    struct connection *connection = dialer ? add((struct conn){0}, contact.process, dialer) : NULL;
    if (connection)
        dialer_start(dialer, &(struct endpoint){*addresses, {contact.port}}, &addressed);
    else
        free(dialer);
    process_wake(NULL);
    return connection;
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
    free(connection->body);
    free(connection);
}

void connection_release(struct connection *connection) {
    if (--connection->references > 0)
        return;
    destroy(connection);
    process_wake(NULL);
}

void connection_reset(struct connection *connection) {
    (void)connect(connection->conn.socket, &(struct sockaddr){.sa_family = AF_UNSPEC},
                  sizeof(struct sockaddr));
    connection->conn.error = ETIMEDOUT;
    process_wake(NULL);
}

/* In a forked child too, where a reset would end the parent's connection as well. */
void connections_close(void) {
    for (struct connection *each; (each = LIST_FIRST(&state.all)); destroy(each)) {
        free(each->conn.unsent);
        each->conn.unsent = NULL;
    }
    listener_close(&state.listener);
    state = (struct connections){0};
}

/* A port that cannot accept would end every poll at once. */
int connections_pollfds(struct pollfd *sockets, int room) {
    int count = sockets ? listener_pollfds(&state.listener, sockets) : LISTENER_POLLFDS;
    if (sockets && state.shortage.status != TUTTI_OK)
        sockets[0].fd = -1;
    for (struct connection *each = LIST_FIRST(&state.all); each; each = LIST_NEXT(each, others)) {
        int needed = each->dialer ? each->dialer->count : 1;
        each->poll_index = each->dialer || count + needed > room ? -1 : count;
        if (!sockets)
            count += needed;
        else if (each->dialer && count + needed <= room)
            count += dialer_pollfds(each->dialer, sockets + count);
        else if (each->poll_index >= 0)
            sockets[count++] = conn_pollfd(&each->conn);
    }
    return count;
}

static void deliver(struct connection *connection, const struct frame *frame) {
    struct handler *handler = frame->tag ? context_find(frame->tag, frame->to, NULL) : NULL;
    if (handler && (frame->kind == FRAME_CLOSED ||
                    !handler->receive(handler, connection, frame, connection->body)))
        connection->conn.error = EBADMSG;
    if (handler)
        handler->due = 0;
    else if (frame->kind == FRAME_HELLO)
        conn_post(&connection->conn,
                  (struct frame){FRAME_UNKNOWN, 0, 0, frame->tag, frame->to, frame->from}, "");
}

static void read_frames(struct connection *connection) {
    struct conn *conn = &connection->conn;
    struct frame *frame = &connection->frame;
    for (int i = 0; i < MAX_FRAMES && conn_works(conn); i++) {
        if (!connection->body && conn_read(conn, frame, sizeof *frame) &&
            (frame->bytes > FRAME_MAX_BYTES || !(connection->body = malloc(frame->bytes + 1))))
            conn->error = frame->bytes > FRAME_MAX_BYTES ? EBADMSG : ENOMEM;
        if (!connection->body || !conn_read(conn, connection->body, frame->bytes))
            return;
        deliver(connection, frame);
        free(connection->body);
        connection->body = NULL;
    }
}

/* Links keep a dialled connection, to see its error. */
static void progress(struct connection *connection) {
    if (connection->dialer) {
        tutti_status status = dialer_advance(connection->dialer, &connection->conn);
        if (status == TUTTI_IN_PROGRESS)
            return;
        union socket_address address = addresses_at(&connection->dialer->endpoint.addresses, 0, 0);
        address_text(&address, connection->address);
        connection->dial_error = error_of(status);
        stop_dialling(connection);
    } else if (!connection->conn.is_open) {
        return;
    } else {
        conn_flush(&connection->conn);
        read_frames(connection);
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

void connections_progress(const struct pollfd *polled, const struct key *keys) {
    tutti_status status = TUTTI_IN_PROGRESS;
    for (struct conn conn; state.listener.is_open &&
                           (status = listener_accept(&state.listener, keys, (struct deadline){0},
                                                     &conn)) == TUTTI_OK;)
        if (!add(conn, 0, NULL))
            conn_close(&conn);
    state.shortage = error_of(status == TUTTI_IN_PROGRESS ? TUTTI_OK : status);
    for (struct connection *each = LIST_FIRST(&state.all), *next; each; each = next) {
        next = LIST_NEXT(each, others);
        if (!polled || each->poll_index < 0 || polled[each->poll_index].revents || each->conn.error)
            progress(each);
    }
}
