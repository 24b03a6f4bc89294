/* Tries all addresses and ports of a listener. */
#include "control/sock/dialer.h"

#include "base/text.h"

#define REDIAL_PERIOD (200 * MILLISECOND)

static union socket_address address_of(const struct dialer *dialer, int attempt) {
    return addresses_at(&dialer->endpoint.addresses, attempt / dialer->ports,
                        dialer->endpoint.ports[attempt % dialer->ports]);
}

static void start_attempt(struct dialer *dialer, int index) {
    const union socket_address address = address_of(dialer, index);
    struct conn *conn = &dialer->attempts[index];
    *conn = conn_over(socket_open(address.any.sa_family, SOCK_STREAM));
    conn->handshake = (struct handshake){.is_caller = true, .key = dialer->key};
    if (!conn->error && (!socket_watch(dialer->epoll, conn->socket) ||
                         connect(conn->socket, &address.any, sizeof address) < 0))
        conn->error = errno == EINPROGRESS ? 0 : errno;
}

void dialer_start(struct dialer *dialer, struct endpoint endpoint, struct key key, int epoll) {
    key.next = NULL;
    *dialer = (struct dialer){endpoint, key, epoll, .redial_at = clock_now() + REDIAL_PERIOD};
    while (dialer->ports < MAX_PORTS && endpoint.ports[dialer->ports] != 0)
        dialer->ports++;
    while (dialer->count < addresses_count(&endpoint.addresses) * dialer->ports)
        start_attempt(dialer, dialer->count++);
}

void dialer_close(struct dialer *dialer) {
    for (int i = 0; i < dialer->count; i++)
        conn_close(&dialer->attempts[i]);
    dialer->count = 0;
}

/* A listener that has too many callers hangs up on some. */
static bool may_yet_answer(int error) {
    return error == 0 || error == EPIPE || error == ECONNRESET;
}

/* An address that drops everything must not keep the caller from a port that opens late. */
tutti_status dialer_advance(struct dialer *dialer, struct conn *connected) {
    bool has_hope = false, redials = clock_now() >= dialer->redial_at;
    if (redials)
        dialer->redial_at = clock_now() + REDIAL_PERIOD;
    for (int i = 0; i < dialer->count; i++) {
        struct conn *conn = &dialer->attempts[i];
        if (handshake_advance(conn, NULL)) {
            union socket_address address = address_of(dialer, i);
            *connected = *conn;
            *conn = (struct conn){0};
            dialer->endpoint = (struct endpoint){.ports = {ntohs(address.v4.sin_port)}};
            addresses_add(&dialer->endpoint.addresses, &address.any);
            return TUTTI_OK;
        }
        has_hope |= may_yet_answer(conn->error);
        if (conn->error)
            conn_close(conn);
    }
    for (int i = 0; i < dialer->count && has_hope && redials; i++) {
        int error = dialer->attempts[i].error;
        if (error == ECONNREFUSED || (error && may_yet_answer(error)))
            start_attempt(dialer, i);
    }
    return has_hope ? TUTTI_IN_PROGRESS : dialer_explain(dialer);
}

tutti_status dialer_explain(const struct dialer *dialer) {
    char tried[ERROR_TEXT_SIZE], name[INET6_ADDRSTRLEN];
    struct text text = text_over(tried, sizeof tried);
    tutti_status status = TUTTI_ERR_PEER_LOST;
    if (dialer->count == 0)
        return FAIL(status, "it has no address to try");
    for (int i = 0; i < dialer->ports; i++)
        text_add(&text, "%s%d", i ? ", " : "", dialer->endpoint.ports[i]);
    for (int first = 0; first < dialer->count; first += dialer->ports) {
        union socket_address address = address_of(dialer, first);
        const char *outcome = NULL;
        for (int i = first; i < first + dialer->ports; i++) {
            if (errno_is_shortage(errno = dialer->attempts[i].error))
                return error_from_errno("open a socket");
            status = may_yet_answer(errno) ? TUTTI_ERR_TIMEOUT : status;
            if (errno == EKEYREJECTED || (!outcome && may_yet_answer(errno)))
                outcome = errno == EKEYREJECTED ? "not this job"
                          : errno               ? "it hung up"
                                                : "no answer";
        }
        text_add(&text, "%s %s", first ? "," : " of", address_text(&address, name));
        errno = dialer->attempts[first].error;
        text_add(&text, outcome ? " (%s)" : " (%m)", outcome);
    }
    return FAIL(status, "tried port%s %s", dialer->ports > 1 ? "s" : "", tried);
}
