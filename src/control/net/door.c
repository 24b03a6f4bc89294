/* The listening side of a door. It never waits for any one connection. */
#include "control/net/door.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/entropy.h"

static int listen_on(uint16_t port) {
    union socket_address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    int listener = wire_open(AF_INET6), on = 1;
    if (listener < 0) {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        listener = wire_open(AF_INET);
    }
    /* An id may be used again while its last connections are still closing. */
    if (listener >= 0 && port != 0)
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (listener >= 0 &&
        (bind(listener, &address.any, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)) {
        int reason = errno;
        wire_close(&listener);
        errno = reason;
    }
    return listener;
}

tutti_status door_open(struct door *door, const uint16_t *ports) {
    union socket_address address = {0};
    socklen_t length = sizeof address;
    int listener = listen_on(ports ? ports[0] : 0);
    for (int i = 1; listener < 0 && ports && i < MOST_PORTS && ports[i] != 0; i++)
        listener = listen_on(ports[i]);
    if (listener < 0 || getsockname(listener, &address.any, &length) < 0) {
        tutti_status status = error_from_errno("listen on a TCP port");
        wire_close(&listener);
        return status;
    }
    *door = (struct door){.port = ntohs(address.v4.sin_port)};
    for (int i = 0; i <= DOOR_LOBBY_SIZE; i++)
        door->sockets[i] = (struct pollfd){i == 0 ? listener : -1, POLLIN, 0};
    return TUTTI_OK;
}

void door_close(struct door *door) {
    for (int i = 0; door->port != 0 && i <= DOOR_LOBBY_SIZE; i++)
        wire_close(&door->sockets[i].fd);
    door->port = 0;
}

static int free_or_oldest_seat(const struct door *door) {
    int oldest = 0;
    for (int seat = 0; seat < DOOR_LOBBY_SIZE; seat++) {
        if (door->sockets[1 + seat].fd < 0)
            return seat;
        if (door->visitors[seat].arrival < door->visitors[oldest].arrival)
            oldest = seat;
    }
    return oldest;
}

/* Most errors of accept belong to the new connection, and are no fault of the door's. */
static tutti_status let_into_lobby(struct door *door) {
    int seat = free_or_oldest_seat(door);
    wire_close(&door->sockets[1 + seat].fd);
    int socket = accept4(door->sockets[0].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0 && wire_is_shortage(errno))
        return error_from_errno("accept another node's connection");
    door->sockets[1 + seat].fd = socket;
    door->visitors[seat] = (struct visitor){.arrival = ++door->arrivals};
    return TUTTI_OK;
}

static bool challenge_visitor(struct visitor *visitor, int socket, const unsigned char *key) {
    struct challenge challenge;
    if (memcmp(visitor->knock.magic, KNOCK_MAGIC, sizeof KNOCK_MAGIC) != 0 ||
        entropy_fill(challenge.nonce, sizeof challenge.nonce) != TUTTI_OK)
        return false;
    challenge.proof = proof_by(PROVER_DOOR, key, &visitor->knock, &challenge);
    visitor->right_proof = proof_by(PROVER_CALLER, key, &visitor->knock, &challenge);
    visitor->challenged = true;
    visitor->got = 0;
    return send(socket, &challenge, sizeof challenge, MSG_NOSIGNAL) == sizeof challenge;
}

enum decision { DROP, KEEP, ADMIT };

static enum decision hear(struct visitor *visitor, int socket, const unsigned char *key) {
    void *due = visitor->challenged ? (void *)&visitor->proof : &visitor->knock;
    size_t bytes = visitor->challenged ? sizeof visitor->proof : sizeof visitor->knock;
    if (!wire_receive_some(socket, due, bytes, &visitor->got))
        return DROP;
    if (visitor->got < bytes)
        return KEEP;
    if (visitor->challenged)
        return visitor->proof == visitor->right_proof ? ADMIT : DROP;
    return challenge_visitor(visitor, socket, key) ? KEEP : DROP;
}

tutti_status door_admit(struct door *door, const unsigned char *key, struct deadline deadline,
                        int *socket) {
    tutti_status status;
    do {
        TRY(packet_poll(door->sockets, 1 + DOOR_LOBBY_SIZE, deadline));
        for (int seat = 0; seat < DOOR_LOBBY_SIZE; seat++) {
            struct pollfd *held = &door->sockets[1 + seat];
            enum decision decision =
                held->revents ? hear(&door->visitors[seat], held->fd, key) : KEEP;
            if (decision == DROP)
                wire_close(&held->fd);
            if (decision == ADMIT) {
                *socket = held->fd;
                held->fd = -1;
                return TUTTI_OK;
            }
        }
        if (door->sockets[0].revents)
            TRY(let_into_lobby(door));
        TRY(deadline_interrupted(deadline));
    } while (clock_now() < deadline.at);
    status = TUTTI_IN_PROGRESS;
done:
    return status;
}
