/* Bytes over a TCP connection, with a deadline. */
#ifndef CONTROL_NET_WIRE_H
#define CONTROL_NET_WIRE_H

#include <errno.h>
#include <stdbool.h>

#include "control/net/packet.h"

/* Gives -1 and errno as socket does. */
int wire_open(int family);

/* Whether an errno says nothing of the other end. */
static inline bool wire_is_shortage(int error) {
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

/* TUTTI_ERR_TIMEOUT at the deadline, and TUTTI_ERR_PEER_LOST if the connection ends. */
tutti_status wire_send(int socket, const void *data, size_t bytes, struct deadline deadline);
tutti_status wire_receive(int socket, void *data, size_t bytes, struct deadline deadline);

/* Without waiting, adds to the *got bytes that `data` holds. False if the connection has ended. */
bool wire_receive_some(int socket, void *data, size_t bytes, size_t *got);

/* Makes an idle connection end once the other machine has been silent for about that long. */
void wire_watch(int socket, int64_t silence_ms);

/* For one that has bytes to send: whether the other machine has been silent for longer. */
bool wire_is_silent(int socket, int64_t silence_ms);

/* Sets *socket to -1, which is fine to close again. */
void wire_close(int *socket);

#endif
