/* A datagram socket that sends to itself. */
#include "control/net/locker.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"
#include "control/net/packet.h"

/* The kernel chooses the name. Once the socket is connected, no other can send to it. */
tutti_status locker_open(int *locker) {
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    socklen_t length = sizeof name;
    *locker = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*locker < 0 || bind(*locker, (struct sockaddr *)&name, sizeof name.sun_family) < 0 ||
        getsockname(*locker, (struct sockaddr *)&name, &length) < 0 ||
        connect(*locker, (struct sockaddr *)&name, length) < 0)
        return error_from_errno("open a socket");
    /* Whatever a stranger sent before that. */
    while (recv(*locker, NULL, 0, 0) >= 0)
        continue;
    return TUTTI_OK;
}

void locker_put(int locker, int socket, const void *tag, size_t bytes) {
    packet_send(locker, UNKNOWN_PEER, tag, bytes, socket, (struct deadline){0});
}

bool locker_take(int locker, int *socket, void *tag, size_t bytes) {
    return packet_receive(locker, UNKNOWN_PEER, tag, bytes, socket, (struct deadline){0}) ==
           TUTTI_OK;
}
