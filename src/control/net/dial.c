/* The calling side of a door. */
#include <sys/socket.h>

#include "base/clock.h"
#include "base/entropy.h"
#include "base/text.h"
#include "control/net/door.h"

#define REDIAL_TIME (200 * MILLISECOND)

/* Outcomes that are no errno, in the order of how much they say. */
enum { SILENT = -1, HUNG_UP = -2, STRANGER = -3 };

struct attempt {
    union socket_address address;
    int outcome;
    size_t got;
    struct challenge challenge;
};

/* Address by address, each with all its ports. */
struct dialling {
    const unsigned char *key;
    struct knock knock;
    int count, ports, open;
    struct attempt attempts[MOST_ADDRESSES * MOST_PORTS];
    struct pollfd sockets[MOST_ADDRESSES * MOST_PORTS];
};

static void give_up(struct dialling *dialling, int index, int outcome) {
    dialling->attempts[index].outcome = outcome;
    wire_close(&dialling->sockets[index].fd);
    dialling->open--;
}

static void begin(struct dialling *dialling, int index) {
    const union socket_address address = dialling->attempts[index].address;
    int socket = wire_open(address.any.sa_family);
    dialling->sockets[index] = (struct pollfd){socket, POLLOUT, 0};
    dialling->open++;
    if (socket < 0 || (connect(socket, &address.any, sizeof address) < 0 && errno != EINPROGRESS))
        give_up(dialling, index, errno);
}

/* True once the other end has proved itself, and has been sent our proof. */
static bool advance(struct dialling *dialling, int index) {
    struct attempt *attempt = &dialling->attempts[index];
    struct challenge *challenge = &attempt->challenge;
    struct pollfd *socket = &dialling->sockets[index];
    if (socket->events == POLLOUT) {
        socket->events = POLLIN;
        if (send(socket->fd, &dialling->knock, sizeof dialling->knock, MSG_NOSIGNAL) < 0)
            give_up(dialling, index, errno == EPIPE || errno == ECONNRESET ? HUNG_UP : errno);
    } else if (!wire_receive_some(socket->fd, challenge, sizeof *challenge, &attempt->got)) {
        give_up(dialling, index, HUNG_UP);
    } else if (attempt->got == sizeof *challenge) {
        uint64_t proof = proof_by(PROVER_CALLER, dialling->key, &dialling->knock, challenge);
        if (challenge->proof != proof_by(PROVER_DOOR, dialling->key, &dialling->knock, challenge))
            give_up(dialling, index, STRANGER);
        else if (send(socket->fd, &proof, sizeof proof, MSG_NOSIGNAL) != sizeof proof)
            give_up(dialling, index, HUNG_UP);
        else
            return true;
    }
    return false;
}

static void add_outcome(struct text *text, int outcome) {
    static const char *const words[] = {"no answer", "it hung up", "not this job"};
    errno = outcome;
    if (outcome < 0)
        text_add(text, " (%s)", words[-1 - outcome]);
    else
        text_add(text, " (%m)");
}

static tutti_status list_attempts(const struct dialling *dialling, const uint16_t *ports) {
    char tried[ERROR_TEXT_SIZE], name[INET6_ADDRSTRLEN];
    struct text text = text_over(tried, sizeof tried);
    tutti_status status = TUTTI_ERR_PEER_LOST;
    if (dialling->count == 0)
        return FAIL(status, "it has no address to try");
    for (int i = 0; i < dialling->count; i++) {
        errno = dialling->attempts[i].outcome;
        if (wire_is_shortage(errno))
            return error_from_errno("open a socket");
    }
    for (int i = 0; i < dialling->ports; i++)
        text_add(&text, "%s%d", i ? ", " : "", ports[i]);
    for (int first = 0; first < dialling->count; first += dialling->ports) {
        int outcome = dialling->attempts[first].outcome;
        for (int i = first; i < first + dialling->ports; i++) {
            int each = dialling->attempts[i].outcome;
            outcome = each < 0 && each < outcome ? each : outcome;
            if (each == SILENT || each == HUNG_UP)
                status = TUTTI_ERR_TIMEOUT;
        }
        text_add(&text, "%s %s", first ? "," : " of",
                 address_text(&dialling->attempts[first].address, name));
        add_outcome(&text, outcome);
    }
    return FAIL(status, "tried port%s %s", dialling->ports > 1 ? "s" : "", tried);
}

/* Also TUTTI_IN_PROGRESS once every attempt has ended. */
static tutti_status await_proof(struct dialling *dialling, struct deadline deadline, int *winner) {
    tutti_status status = TUTTI_OK;
    while (dialling->open > 0) {
        TRY(packet_poll(dialling->sockets, dialling->count, deadline));
        for (*winner = 0; *winner < dialling->count; ++*winner)
            if (dialling->sockets[*winner].revents && advance(dialling, *winner))
                return TUTTI_OK;
    }
    status = TUTTI_IN_PROGRESS;
done:
    return status;
}

/* An address that drops everything must not keep the caller from a door that opens late. */
static tutti_status await_winner(struct dialling *dialling, struct deadline deadline, int *winner) {
    for (struct deadline round = deadline;;) {
        round.at = clock_now() + REDIAL_TIME;
        bool is_last = round.at >= deadline.at;
        tutti_status status = await_proof(dialling, is_last ? deadline : round, winner);
        if (status != TUTTI_IN_PROGRESS || is_last || dialling->open == 0)
            return status;
        for (int i = 0; i < dialling->count; i++)
            if (dialling->sockets[i].fd < 0 && dialling->attempts[i].outcome == ECONNREFUSED)
                begin(dialling, i);
    }
}

tutti_status door_dial(struct endpoint *endpoint, const unsigned char *key,
                       struct deadline deadline, int *socket) {
    tutti_status status;
    struct dialling dialling = {.key = key, .knock.magic = KNOCK_MAGIC};
    int winner = 0;
    TRY(entropy_fill(dialling.knock.nonce, sizeof dialling.knock.nonce));
    while (dialling.ports < MOST_PORTS && endpoint->ports[dialling.ports] != 0)
        dialling.ports++;
    for (int i = 0; i < addresses_count(&endpoint->addresses); i++)
        for (int port = 0; port < dialling.ports; port++)
            dialling.attempts[dialling.count++] = (struct attempt){
                addresses_at(&endpoint->addresses, i, endpoint->ports[port]), .outcome = SILENT};
    for (int i = 0; i < dialling.count; i++)
        begin(&dialling, i);
    TRY(await_winner(&dialling, deadline, &winner));
    *socket = dialling.sockets[winner].fd;
    dialling.sockets[winner].fd = -1;
    *endpoint = (struct endpoint){.ports = {endpoint->ports[winner % dialling.ports]}};
    addresses_add(&endpoint->addresses, &dialling.attempts[winner].address.any);
done:
    for (int i = 0; i < dialling.count; i++)
        wire_close(&dialling.sockets[i].fd);
    return status == TUTTI_IN_PROGRESS ? list_attempts(&dialling, endpoint->ports) : status;
}
