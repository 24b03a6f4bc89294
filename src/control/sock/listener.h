/* A listening socket that admits only holders of a key. It never waits. */
#ifndef CONTROL_SOCK_LISTENER_H
#define CONTROL_SOCK_LISTENER_H

#include <tutti/comm.h>

#include "control/sock/address.h"
#include "control/sock/conn.h"

/* Connections in their handshake. Past this, one is dropped. A node's ranks may all call at once.
 */
enum { TCP_PENDING = 64, UNIX_PENDING = TUTTI_MAX_NODE_RANKS };

/* Zeroed, it is closed. */
struct listener {
    bool is_open;
    int socket, epoll; /* the second watches its sockets, unless it is -1 */
    struct conn *pending;
    int room, next; /* its entries, and where the search for a free one starts */
    uint16_t port;  /* of TCP */
};

/* Listens on the first of MAX_PORTS TCP `ports` that is free, or with NULL on any. */
tutti_status listener_open_tcp(struct listener *listener, const uint16_t *ports, int epoll);
/* False, with errno, if it cannot listen there. */
bool listener_open(struct listener *listener, const void *address, socklen_t length, int epoll);
void listener_close(struct listener *listener);

/* Gives the next connection that has proved a key, or TUTTI_IN_PROGRESS. */
tutti_status listener_accept(struct listener *listener, const struct key *keys, struct conn *conn);
/* Whether a caller has proved a key, and has yet to finish its handshake. */
bool listener_has_caller(const struct listener *listener);

/* Whether the other end of a Unix socket is a process of this user. True for TCP. */
bool socket_is_own_user(int socket);

#endif
