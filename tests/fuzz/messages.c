/* A network made of the input, on which nothing waits. */
#include "fuzz/messages.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "control/sock/dialer.h"
#include "control/sock/listener.h"

struct network network;

struct conn network_connect(struct input piece) {
    int ends[2];
    if (network.count == MAX_CONNECTIONS)
        return (struct conn){0};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    socket_send(ends[1], &(struct iovec){(void *)piece.data, piece.bytes}, 1, STDERR_FILENO);
    if (!network.stays_open)
        shutdown(ends[1], SHUT_WR);
    network.far_ends[network.count++] = ends[1];
    struct conn conn = conn_over(ends[0]);
    conn.handshake.step = HANDSHAKE_STEPS;
    return conn;
}

void network_hold_back(struct input *input) {
    network.held_back = input_take_piece(input);
    network.stays_open = network.held_back.bytes > 0;
}

void network_go_on(void) {
    for (int i = 0; i < network.count; i++) {
        send(network.far_ends[i], network.held_back.data, network.held_back.bytes, MSG_NOSIGNAL);
        shutdown(network.far_ends[i], SHUT_WR);
    }
}

void network_reset(void) {
    while (network.count > 0)
        close(network.far_ends[--network.count]);
    network = (struct network){0};
}

/* The linker puts these in place of the real ones. So no socket has a name, and every timeout
   passes within a few readings of the clock. */
#define INSTEAD_OF(name, type, ...)                                                                \
    type fake_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                        \
    type fake_##name(__VA_ARGS__)

INSTEAD_OF(listener_open, bool, struct listener *listener, const void *address, socklen_t length,
           int epoll) {
    *listener = (struct listener){true, .socket = -1};
    return true;
}

INSTEAD_OF(listener_open_tcp, tutti_status, struct listener *listener, const uint16_t *ports,
           int epoll) {
    fake_listener_open(listener, NULL, 0, epoll);
    return TUTTI_OK;
}

INSTEAD_OF(listener_accept, tutti_status, struct listener *listener, const struct key *keys,
           struct conn *conn) {
    if (network.accepted.bytes == 0)
        return TUTTI_IN_PROGRESS;
    *conn = network_connect(input_take_piece(&network.accepted));
    return conn->is_open ? TUTTI_OK : TUTTI_IN_PROGRESS;
}

INSTEAD_OF(dialer_start, void, struct dialer *dialer, struct endpoint endpoint, struct key key,
           int epoll) {
    *dialer = (struct dialer){.count = 1, .ports = 1};
}

INSTEAD_OF(dialer_advance, tutti_status, struct dialer *dialer, struct conn *conn) {
    if (dialer->count == 0 || (network.dialled.bytes == 0 && !network.stays_open))
        return FAIL(TUTTI_ERR_PEER_LOST, "the input has ended");
    *conn = network_connect(network.dialled.bytes ? input_take_piece(&network.dialled)
                                                  : network.dialled);
    return TUTTI_OK;
}

INSTEAD_OF(addresses_find, tutti_status, const char *filter, struct addresses *found) {
    return TUTTI_OK;
}

INSTEAD_OF(addresses_are_here, bool, const struct addresses *addresses) {
    return network.dialled.bytes == 0;
}

INSTEAD_OF(clock_now, int64_t, void) {
    static int64_t now;
    return now += 20 * MILLISECOND;
}

INSTEAD_OF(nanosleep, int, const struct timespec *span, struct timespec *rest) {
    return 0;
}

INSTEAD_OF(ppoll, int, struct pollfd *sockets, nfds_t count, const void *span,
           const void *signals) {
    return poll(sockets, count, 0);
}

INSTEAD_OF(syscall, long, long futex, ...) {
    return 0;
}

INSTEAD_OF(process_wake, void, void *process) {}

void *real_malloc(size_t bytes) __asm__("__real_malloc");

/* A frame may announce a body of 1 GiB, which would take the sanitizer long to set up. */
INSTEAD_OF(malloc, void *, size_t bytes) {
    return bytes > MIB ? NULL : real_malloc(bytes);
}

static unsigned char piece[UINT16_MAX];
static size_t piece_bytes;

void seed_frame(struct frame frame, const void *body) {
    memcpy(piece + piece_bytes, &frame, sizeof frame);
    memcpy(piece + piece_bytes + sizeof frame, body, frame.bytes);
    piece_bytes += sizeof frame + frame.bytes;
}

void seed_end_piece(FILE *seed) {
    seed_piece(seed, piece, piece_bytes);
    piece_bytes = 0;
}

const struct parser parsers[] = {
    {"handshake", parse_handshake, seed_handshake},
    {"leader", parse_leader, seed_leader},
    {"follower", parse_follower, seed_follower},
    {"links", parse_links, seed_links},
    {"votes", parse_votes, seed_votes},
    {"decision", parse_decision, seed_decision},
    {0},
};
