/* Accepts connections, and takes them through their handshakes. */
#include "control/sock/listener.h"

#include <stdlib.h>

#include "base/descriptors.h"

bool listener_open(struct listener *listener, const void *address, socklen_t length, int epoll) {
    union socket_address bound = {0};
    int family = *(const sa_family_t *)address, socket = socket_open(family, SOCK_STREAM);
    int room = family == AF_UNIX ? UNIX_PENDING : TCP_PENDING;
    /* An id may be used again while its last connections are still closing. */
    if (socket < 0 || setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(socket, address, length) < 0 || listen(socket, SOMAXCONN) < 0 ||
        !socket_watch(epoll, socket) ||
        !(listener->pending = calloc((size_t)room, sizeof *listener->pending))) {
        descriptor_close(&socket);
        return false;
    }
    getsockname(socket, &bound.any, &(socklen_t){sizeof bound});
    *listener = (struct listener){true, socket, epoll, listener->pending, .room = room};
    listener->port = ntohs(bound.v4.sin_port);
    return true;
}

tutti_status listener_open_tcp(struct listener *listener, const uint16_t *ports, int epoll) {
    for (int i = 0; i == 0 || (ports && i < MAX_PORTS && ports[i] != 0); i++) {
        uint16_t port = htons(ports ? ports[i] : 0);
        struct sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = port};
        struct sockaddr_in only_v4 = {.sin_family = AF_INET, .sin_port = port};
        if (listener_open(listener, &both, sizeof both, epoll) ||
            (errno != EADDRINUSE && listener_open(listener, &only_v4, sizeof only_v4, epoll)))
            return TUTTI_OK;
    }
    return error_from_errno("listen on a TCP port");
}

void listener_close(struct listener *listener) {
    if (listener->is_open)
        descriptor_close(&listener->socket);
    for (int i = 0; i < listener->room; i++)
        conn_close(&listener->pending[i]);
    free(listener->pending);
    *listener = (struct listener){0};
}

bool listener_has_caller(const struct listener *listener) {
    for (int i = 0; i < listener->room; i++)
        if (listener->pending[i].handshake.step > 0)
            return true;
    return false;
}

bool socket_is_own_user(int socket) {
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.uid == (uid_t)-1 || peer.uid == geteuid();
}

/* A free entry, or else one whose caller has proved nothing, or else any. But on a node a
   proof cannot be replayed, so there it gives NULL in the last case, and the backlog waits. */
static struct conn *make_room(struct listener *listener) {
    struct conn *found = &listener->pending[listener->next % listener->room];
    for (int i = 1; i < listener->room && found->is_open; i++) {
        struct conn *conn = &listener->pending[(listener->next + i) % listener->room];
        if (!conn->is_open || conn->handshake.step < found->handshake.step)
            found = conn;
    }
    listener->next = (int)(found - listener->pending) + 1;
    if (found->handshake.step > 0 && listener->room == UNIX_PENDING)
        return NULL;
    conn_close(found);
    return found;
}

/* Most errors of accept belong to the new connection, and are no fault of the listener's. */
tutti_status listener_accept(struct listener *listener, const struct key *keys, struct conn *conn) {
    for (int i = 0; i < listener->room; i++)
        if (conn_take_proven(&listener->pending[i], keys, conn))
            return TUTTI_OK;
    const struct conn backlog = {listener->is_open, .socket = listener->socket};
    struct conn *pending;
    for (int i = 0;
         i < listener->room && conn_has_input(&backlog) && (pending = make_room(listener)); i++) {
        descriptors_reserve_standard();
        *pending =
            conn_over(descriptor_close_on_fork(accept4(backlog.socket, NULL, NULL, SOCKET_FLAGS)));
        if (pending->error ? errno_is_shortage(errno)
                           : !socket_watch(listener->epoll, pending->socket))
            return conn_close(pending), error_from_errno("accept a connection");
        if (!socket_is_own_user(pending->socket))
            conn_close(pending);
        if (conn_take_proven(pending, keys, conn))
            return TUTTI_OK;
    }
    return TUTTI_IN_PROGRESS;
}
