/* Messages on a node's Unix socket. Their seeds are what the other end really sends. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz/messages.h"

enum { MOST_PACKET_BYTES = 8192 };

static void seed_packets(FILE *seed, int ends[2]) {
    unsigned char packet[MOST_PACKET_BYTES];
    for (ssize_t bytes; (bytes = recv(ends[1], packet, sizeof packet, 0)) > 0;)
        seed_piece(seed, packet, (size_t)bytes);
    close(ends[0]);
    close(ends[1]);
}

static void admit_one(struct reception *reception, int socket) {
    reception->expected = 2;
    reception->lobby[++reception->next_place].fd = socket;
    reception_admit(reception, (struct deadline){0});
}

/* Of a hello from a socket without a name. */
static bool could_be_signed(struct input input, const unsigned char *secret) {
    struct input first = input_take_piece(&input);
    struct hello hello;
    if (first.bytes == 0) /* which reads as the socket's end, and so gets a second look */
        first = input_take_piece(&input);
    if (first.bytes < sizeof hello)
        return false;
    memcpy(&hello, first.data + first.bytes - sizeof hello, sizeof hello);
    return hello_is_signed(&hello, secret, -1);
}

/* A guest without the secret gets no place, and not one byte, so no descriptor either. */
bool parse_hello(struct input input) {
    struct reception reception;
    struct hub hub;
    int ends[2];
    enter_alone(&reception, &hub, 0);
    feed(SOCK_SEQPACKET, input, ends);
    admit_one(&reception, ends[0]);
    if (!could_be_signed(input, reception.secret))
        REQUIRE(hub.size == 1 && hub.failure == TUTTI_OK && recv(ends[1], &(char){0}, 1, 0) <= 0);
    REQUIRE(hub.size == 1 || (hub.ranks[1] > 0 && hub.ranks[1] < RANKS));
    /* The reply covers a fresh nonce, so no input gets a seat. */
    REQUIRE(hub.size == 1 || reception_seat(&reception, TUTTI_OK) != TUTTI_OK);
    hub_close(&hub);
    close(ends[1]);
    return hub.size == 2;
}

static void send_hello(int socket, int rank) {
    struct reception guest;
    struct hub hub;
    enter_alone(&guest, &hub, rank);
    hello_sign(&guest.own, guest.secret, -1);
    REQUIRE(packet_send(socket, 0, &guest.own, sizeof guest.own, -1, (struct deadline){0}) ==
            TUTTI_OK);
}

void seed_hello(FILE *seed) {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    send_hello(ends[0], 1);
    REQUIRE(packet_send(ends[0], 0, &(uint64_t){0}, sizeof(uint64_t), -1, (struct deadline){0}) ==
            TUTTI_OK);
    seed_packets(seed, ends);
}

/* A guest gets its seat, and takes part in a vote. */
bool parse_seat(struct input input) {
    struct reception reception;
    struct hub hub;
    int ends[2];
    enter_alone(&reception, &hub, 1);
    feed(SOCK_SEQPACKET, input, ends);
    reception.is_porter = false;
    hello_sign(&reception.own, reception.secret, -1);
    hub.rank = 1;
    hub.sockets[0] = ends[0];
    tutti_status status = reception_seat(&reception, TUTTI_OK);
    if (status == TUTTI_OK) {
        REQUIRE(hub.size <= RANKS && hub.rank < hub.size && hub.ranks[hub.rank] == 1);
        REQUIRE(reception.porters_place >= 0 && reception.porters_place < hub.size);
        status = hub_vote(&hub, TUTTI_OK);
    }
    hub_close(&hub);
    close(ends[1]);
    return status == TUTTI_OK;
}

void seed_seat(FILE *seed) {
    const struct verdict verdict = verdict_of(1, TUTTI_OK);
    struct reception porter;
    struct hub hub;
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    enter_alone(&porter, &hub, 0);
    send_hello(ends[1], 1);
    admit_one(&porter, ends[0]);
    REQUIRE(packet_send(ends[1], 0, &porter.replies[1], sizeof porter.replies[1], -1,
                        (struct deadline){0}) == TUTTI_OK);
    REQUIRE(packet_send(ends[1], 0, &verdict, sizeof verdict, -1, (struct deadline){0}) ==
            TUTTI_OK);
    REQUIRE(reception_seat(&porter, TUTTI_OK) == TUTTI_OK && hub_vote(&hub, TUTTI_OK) == TUTTI_OK);
    seed_packets(seed, ends);
}
