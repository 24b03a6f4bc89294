/* How the holders of an id find each other: rank 0 listens on an abstract Unix socket, which leaves
   no file behind, and admits whoever knows the secret. */
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <tutti/version.h>

#include "base/clock.h"
#include "base/text.h"
#include "control/hub.h"

/* Connections that have not yet shown the secret. Past this, the oldest is dropped. */
enum { LOBBY_SIZE = TUTTI_MAX_NODE_RANKS };

/* After a bad arrival, how long rank 0 stays to tell the ranks that are still on their way. */
#define LINGER (2 * SECOND)

/* Never change this struct: it is how different versions recognise each other. */
struct hello {
    unsigned char secret[16];
    char version[16];
    int32_t rank, size;
};

struct address {
    struct sockaddr_un name;
    socklen_t length;
};

static struct address address_of(const struct job_id *id) {
    struct address address = {.name.sun_family = AF_UNIX};
    struct text path = text_over(address.name.sun_path + 1, sizeof address.name.sun_path - 1);
    text_add(&path, "tutti-");
    for (size_t i = 0; i < sizeof id->address; i++)
        text_add(&path, "%02x", id->address[i]);
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + path.length);
    return address;
}

static tutti_status open_socket(int *opened) {
    *opened = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *opened < 0 ? error_from_errno("open a socket") : TUTTI_OK;
}

static bool is_our_user(int socket) {
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

static tutti_status visit(struct hub *hub, const struct address *address,
                          const struct hello *hello) {
    tutti_status status;
    int64_t start = clock_now();
    struct deadline deadline = hub_deadline(hub);
    TRY(open_socket(&hub->sockets[0]));
    while (connect(hub->sockets[0], (const struct sockaddr *)&address->name, address->length) < 0) {
        if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR)
            return error_from_errno("connect to rank 0");
        TRY(deadline_interrupted(deadline));
        if (clock_now() > deadline.at)
            return FAIL(TUTTI_ERR_TIMEOUT,
                        "rank 0 did not arrive within %" PRId64 " ms; every rank must use the same "
                        "id, on one node and in one network namespace",
                        hub->timeout_ms);
        clock_back_off(start - MILLISECOND);
    }
    if (!is_our_user(hub->sockets[0]))
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "rank 0 belongs to another user; all ranks must run as one");
    TRY(packet_send(hub->sockets[0], 0, hello, sizeof *hello, -1, deadline));
    TRY(packet_receive(hub->sockets[0], 0, NULL, 0, NULL, hub_deadline(hub)));
done:
    return status;
}

struct reception {
    struct hub *hub;
    const struct hello *own;
    struct pollfd lobby[1 + LOBBY_SIZE]; /* the listener, then the connections */
    int next_place;
    int arrived, expected;
    struct deadline deadline;
};

static bool knows_secret(const struct hello *hello, const struct hello *own) {
    unsigned difference = 0;
    for (size_t i = 0; i < sizeof own->secret; i++)
        difference |= hello->secret[i] ^ own->secret[i];
    return difference == 0;
}

static tutti_status check_hello(const struct hub *hub, const struct hello *hello,
                                const struct hello *own) {
    if (memcmp(hello->version, own->version, sizeof own->version) != 0)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d runs Tutti %.15s but rank 0 runs %s", hello->rank,
                    hello->version, own->version);
    if (hello->size != hub->size || hello->rank < 0 || hello->rank >= hub->size)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d expects %d ranks but rank 0 expects %d",
                    hello->rank, hello->size, hub->size);
    if (hello->rank == 0 || hub->sockets[hello->rank] >= 0)
        return FAIL(TUTTI_ERR_MISMATCH, "two callers both claim to be rank %d", hello->rank);
    return TUTTI_OK;
}

static void admit(struct reception *reception, int socket) {
    struct hub *hub = reception->hub;
    struct hello hello;
    if (packet_receive(socket, -1, &hello, sizeof hello, NULL, (struct deadline){0}) != TUTTI_OK ||
        !knows_secret(&hello, reception->own)) {
        close(socket);
        return;
    }
    reception->arrived++;
    if (hello.size > reception->expected)
        reception->expected = hello.size;
    if (hub->failure == TUTTI_OK) {
        tutti_status status = check_hello(hub, &hello, reception->own);
        if (status == TUTTI_OK) {
            hub->sockets[hello.rank] = socket;
            return;
        }
        hub_break(hub, status);
        reception->deadline.at = clock_now() + LINGER;
    }
    packet_send_failure(socket, FAIL(hub->failure, "%s", hub->reason));
    close(socket);
}

static tutti_status let_into_lobby(struct reception *reception) {
    int socket = accept4(reception->lobby[0].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0)
        return errno == EAGAIN || errno == EINTR || errno == ECONNABORTED
                   ? TUTTI_OK
                   : error_from_errno("accept a rank's connection");
    if (!is_our_user(socket)) {
        close(socket);
        return TUTTI_OK;
    }
    struct pollfd *place = &reception->lobby[1 + reception->next_place++ % LOBBY_SIZE];
    if (place->fd >= 0)
        close(place->fd);
    *place = (struct pollfd){socket, POLLIN, 0};
    return TUTTI_OK;
}

static tutti_status name_the_missing(const struct hub *hub) {
    char ranks[4 * TUTTI_MAX_NODE_RANKS];
    struct text text = text_over(ranks, sizeof ranks);
    int missing = 0;
    for (int rank = 1; rank < hub->size; rank++)
        if (hub->sockets[rank] < 0)
            text_add(&text, "%s%d", missing++ ? ", " : "", rank);
    return FAIL(TUTTI_ERR_TIMEOUT,
                "rank%s %s did not arrive within %" PRId64 " ms; every rank must use the same id, "
                "on one node and in one network namespace",
                missing > 1 ? "s" : "", ranks, hub->timeout_ms);
}

static tutti_status receive_ranks(struct reception *reception) {
    struct hub *hub = reception->hub;
    tutti_status status = TUTTI_OK;
    while (reception->arrived < reception->expected && clock_now() < reception->deadline.at) {
        int places = reception->next_place < LOBBY_SIZE ? reception->next_place : LOBBY_SIZE;
        tutti_status polled = packet_poll(reception->lobby, 1 + places, reception->deadline);
        if (polled != TUTTI_OK && polled != TUTTI_IN_PROGRESS)
            return polled;
        for (struct pollfd *place = reception->lobby + 1; place <= reception->lobby + places;
             place++)
            if (place->fd >= 0 && place->revents) {
                admit(reception, place->fd);
                place->fd = -1;
            }
        if (reception->lobby[0].revents)
            TRY(let_into_lobby(reception));
    }
    if (hub->failure != TUTTI_OK)
        return FAIL(hub->failure, "%s", hub->reason);
    if (reception->arrived < reception->expected)
        return name_the_missing(hub);
done:
    return status;
}

static tutti_status host(struct hub *hub, const struct address *address, const struct hello *own) {
    tutti_status status;
    struct reception reception = {
        .hub = hub, .own = own, .arrived = 1, .expected = hub->size, .deadline = hub_deadline(hub)};
    for (int i = 0; i <= LOBBY_SIZE; i++)
        reception.lobby[i] = (struct pollfd){-1, POLLIN, 0};
    int *listener = &reception.lobby[0].fd;
    TRY(open_socket(listener));
    if (bind(*listener, (const struct sockaddr *)&address->name, address->length) < 0) {
        /* Another rank 0 is there already. Telling it so fails every rank with the reason. */
        status = errno == EADDRINUSE ? visit(hub, address, own) : error_from_errno("bind a socket");
        goto done;
    }
    if (listen(*listener, 2 * TUTTI_MAX_NODE_RANKS) < 0)
        TRY(error_from_errno("listen on a socket"));
    TRY(receive_ranks(&reception));
done:
    for (int i = 0; i <= LOBBY_SIZE; i++)
        if (reception.lobby[i].fd >= 0)
            close(reception.lobby[i].fd);
    for (int rank = 1; rank < hub->size && status == TUTTI_OK; rank++)
        status = packet_send(hub->sockets[rank], rank, NULL, 0, -1, hub_deadline(hub));
    return status;
}

tutti_status hub_join(struct hub *hub, const struct job_id *id, int rank, int size,
                      int64_t timeout_ms, struct interrupt interrupt) {
    *hub =
        (struct hub){.rank = rank, .size = size, .timeout_ms = timeout_ms, .interrupt = interrupt};
    for (int i = 0; i < size; i++)
        hub->sockets[i] = -1;
    if (size == 1)
        return TUTTI_OK;
    struct hello hello = {.rank = rank, .size = size};
    memcpy(hello.secret, id->secret, sizeof hello.secret);
    strncpy(hello.version, tutti_version(), sizeof hello.version - 1);
    struct address address = address_of(id);
    tutti_status status = (rank == 0 ? host : visit)(hub, &address, &hello);
    return status == TUTTI_OK ? TUTTI_OK : hub_break(hub, status);
}
