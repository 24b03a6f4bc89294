/* A TCP port that admits only those who prove that they hold a key, and the way to call at one. */
#ifndef CONTROL_NET_DOOR_H
#define CONTROL_NET_DOOR_H

#include "control/net/address.h"
#include "control/net/proof.h"
#include "control/net/wire.h"

/* Connections that have proved nothing yet. Past this, the oldest is dropped. */
enum { DOOR_LOBBY_SIZE = 32 };

struct door {
    uint16_t port;                              /* 0 while it is closed */
    struct pollfd sockets[1 + DOOR_LOBBY_SIZE]; /* the listener, then the lobby's */
    struct visitor {
        uint64_t arrival;
        bool challenged;
        size_t got; /* of the message that is due */
        struct knock knock;
        uint64_t proof, right_proof;
    } visitors[DOOR_LOBBY_SIZE];
    uint64_t arrivals;
};

/* On the first of MOST_PORTS `ports` that is free, or with NULL on any. */
tutti_status door_open(struct door *door, const uint16_t *ports);

/* A zeroed or closed door is fine. */
void door_close(struct door *door);

/* The next connection that proves itself. TUTTI_IN_PROGRESS at the deadline. */
tutti_status door_admit(struct door *door, const unsigned char *key, struct deadline deadline,
                        int *socket);

/* dial.c. Tries all addresses and ports at once, and narrows *endpoint to the first that proves
   itself. Unless it is a shortage, a failure lists what was tried. It is TUTTI_ERR_PEER_LOST if it
   is certain that the door is at none of them, and TUTTI_ERR_TIMEOUT if it may yet be. */
tutti_status door_dial(struct endpoint *endpoint, const unsigned char *key,
                       struct deadline deadline, int *socket);

#endif
