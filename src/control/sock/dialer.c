/* Tries all addresses and ports of a listener. */
#include "control/sock/dialer.h"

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
    dialer->redial_at = redials ? clock_now() + REDIAL_PERIOD : dialer->redial_at;
    for (int i = 0; i < dialer->count; i++) {
        if (conn_take_proven(&dialer->attempts[i], NULL, connected)) {
            union socket_address address = address_of(dialer, i);
            dialer->endpoint = (struct endpoint){.ports = {ntohs(address.v4.sin_port)}};
            addresses_add(&dialer->endpoint.addresses, &address.any);
            return TUTTI_OK;
        }
        has_hope |= may_yet_answer(dialer->attempts[i].error);
    }
    for (int i = 0; i < dialer->count && has_hope && redials; i++) {
        int error = dialer->attempts[i].error;
        if (error == ECONNREFUSED || (error && may_yet_answer(error)))
            start_attempt(dialer, i);
    }
    return has_hope ? TUTTI_IN_PROGRESS : dialer_explain(dialer);
}

tutti_status dialer_explain(const struct dialer *dialer) {
    struct text text = error_text();
    tutti_status status = TUTTI_ERR_PEER_LOST;
    if (dialer->count == 0)
        return FAIL(status, "it has no address to try");
    text_add(&text, "tried port%s", dialer->ports > 1 ? "s" : "");
    for (int i = 0; i < dialer->ports; i++)
        text_add(&text, "%s %d", i ? "," : "", dialer->endpoint.ports[i]);
    for (int address = 0; address * dialer->ports < dialer->count; address++) {
        const struct conn *attempts = &dialer->attempts[address * dialer->ports];
        const char *outcome = NULL;
        for (int i = dialer->ports - 1; i >= 0; i--) {
            if (errno_is_shortage(errno = attempts[i].error))
                return error_from_errno("open a socket");
            status = may_yet_answer(errno) ? TUTTI_ERR_TIMEOUT : status;
            if (errno == EKEYREJECTED || (!outcome && may_yet_answer(errno)))
                outcome = errno == EKEYREJECTED ? "not this job" : errno ? "hung up" : "no answer";
        }
        text_add(&text, "%s %s", address ? "," : " of",
                 address_name(&dialer->endpoint.addresses, address).text);
        errno = attempts[0].error;
        text_add(&text, outcome ? " (%s)" : " (%m)", outcome);
    }
    return status;
}
