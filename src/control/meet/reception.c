/* The porter and its guests. */
#include "control/meet/reception.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <tutti/version.h>

#include "base/clock.h"
#include "control/net/wire.h"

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

tutti_status reception_miss(const struct hub *hub, const int *ranks, int count) {
    char missing[ERROR_TEXT_SIZE / 4];
    struct text text = text_over(missing, sizeof missing);
    text_add_ranks(&text, ranks, count);
    return FAIL(TUTTI_ERR_TIMEOUT,
                "%s%s did not arrive within %" PRId64 " ms; every rank must use the same id",
                missing, text.length < sizeof missing ? "" : "...", hub->timeout_ms);
}

static tutti_status become_porter(struct reception *reception, int *listener) {
    int socket = reception->lobby[0].fd = *listener;
    *listener = -1;
    reception->is_porter = true;
    /* Guests may have to wait there while the porter is in a caller's allgather. */
    return listen(socket, SOMAXCONN) < 0 ? error_from_errno("listen on a socket") : TUTTI_OK;
}

static tutti_status become_guest(struct reception *reception, int *caller,
                                 struct deadline deadline) {
    struct hub *hub = reception->hub;
    int socket = hub->sockets[0] = *caller;
    *caller = -1;
    hub->rank = 1;
    if (!is_our_user(socket))
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "a rank on this node belongs to another user; all ranks must run as one");
    hello_sign(&reception->own, reception->secret, socket);
    return packet_send(socket, UNKNOWN_PEER, &reception->own, sizeof reception->own, -1, deadline);
}

static tutti_status find_porter(struct reception *reception, const struct address *address,
                                bool may_be_porter) {
    tutti_status status;
    const struct sockaddr *name = (const struct sockaddr *)&address->name;
    struct deadline deadline = hub_deadline(reception->hub);
    int listener = -1, caller = -1;
    deadline.at += SECOND;
    if (may_be_porter)
        TRY(open_socket(&listener));
    for (int64_t start = clock_now(); clock_now() < deadline.at;
         clock_back_off(start - MILLISECOND)) {
        if (may_be_porter && bind(listener, name, address->length) == 0) {
            status = become_porter(reception, &listener);
            goto done;
        }
        if (may_be_porter && errno != EADDRINUSE)
            TRY(error_from_errno("bind a socket"));
        if (caller < 0) {
            TRY(open_socket(&caller));
            TRY(greeting_name_socket(caller));
        }
        if (connect(caller, name, address->length) == 0) {
            status = become_guest(reception, &caller, deadline);
            goto done;
        }
        if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR)
            TRY(error_from_errno("connect to another rank"));
        TRY(deadline_interrupted(deadline));
    }
    status = FAIL(TUTTI_ERR_TIMEOUT, "no rank of this node answered in time");
done:
    wire_close(&listener);
    wire_close(&caller);
    return status;
}

tutti_status reception_enter(struct reception *reception, struct hub *hub, const struct job_id *id,
                             int rank, int size, bool may_be_porter) {
    struct address address = address_of(id);
    *reception = (struct reception){
        .hub = hub, .own = {.rank = rank, .size = size}, .arrived = 1, .expected = size};
    memcpy(reception->secret, id->secret, sizeof id->secret);
    strncpy(reception->own.version, tutti_version(), sizeof reception->own.version - 1);
    for (int i = 0; i <= LOBBY_SIZE; i++)
        reception->lobby[i] = (struct pollfd){-1, POLLIN, 0};
    for (int i = 0; i < TUTTI_MAX_NODE_RANKS; i++)
        hub->sockets[i] = -1;
    hub->size = 1;
    hub->ranks[0] = rank;
    reception->is_porter = size == 1;
    return size == 1 ? TUTTI_OK : find_porter(reception, &address, may_be_porter);
}

tutti_status hello_compare(const struct hello *other, const struct hello *own) {
    if (memcmp(other->version, own->version, sizeof own->version) != 0)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d runs Tutti %.15s but rank %d runs %s", other->rank,
                    other->version, own->rank, own->version);
    if (other->size != own->size || other->rank < 0 || other->rank >= own->size)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d expects %d ranks but rank %d expects %d ranks",
                    other->rank, other->size, own->rank, own->size);
    return TUTTI_OK;
}

tutti_status reception_refuse_twin(int rank) {
    return FAIL(TUTTI_ERR_MISMATCH, "two callers both claim to be rank %d", rank);
}

static tutti_status check_guest(const struct reception *reception, const struct hello *hello) {
    const struct hub *hub = reception->hub;
    tutti_status status;
    TRY(hello_compare(hello, &reception->own));
    for (int i = 0; i < hub->size; i++)
        if (hub->ranks[i] == hello->rank)
            return reception_refuse_twin(hello->rank);
    if (hub->size == TUTTI_MAX_NODE_RANKS)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "rank %d is one too many on its node; the limit is %d ranks per node",
                    hello->rank, TUTTI_MAX_NODE_RANKS);
done:
    return status;
}

static void admit(struct reception *reception, int socket) {
    struct hub *hub = reception->hub;
    const struct deadline at_once = {0};
    struct hello hello;
    struct welcome welcome;
    if (packet_receive(socket, UNKNOWN_PEER, &hello, sizeof hello, NULL, at_once) != TUTTI_OK ||
        !hello_is_signed(&hello, reception->secret, socket)) {
        close(socket);
        return;
    }
    reception->arrived++;
    if (hello.size > reception->own.size && hello.size > reception->expected)
        reception->expected = hello.size;
    if (hub->failure == TUTTI_OK) {
        tutti_status status = check_guest(reception, &hello);
        if (status == TUTTI_OK)
            status = welcome_make(&welcome, reception->own.rank, &hello, reception->secret,
                                  &reception->replies[hub->size]);
        if (status == TUTTI_OK) {
            hub->ranks[hub->size] = hello.rank;
            hub->sockets[hub->size++] = socket;
            /* If the guest has gone, a later message finds that. */
            packet_send(socket, hello.rank, &welcome, sizeof welcome, -1, at_once);
            return;
        }
        hub_break(hub, status);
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

tutti_status reception_admit(struct reception *reception, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    while (reception->arrived < reception->expected) {
        int places = reception->next_place < LOBBY_SIZE ? reception->next_place : LOBBY_SIZE;
        TRY(packet_poll(reception->lobby, 1 + places, deadline));
        for (struct pollfd *place = reception->lobby + 1; place <= reception->lobby + places;
             place++)
            if (place->fd >= 0 && place->revents) {
                admit(reception, place->fd);
                place->fd = -1;
            }
        if (reception->lobby[0].revents)
            TRY(let_into_lobby(reception));
    }
done:
    return status;
}
