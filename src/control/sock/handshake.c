/* Makes and checks the proofs of a handshake. */
#include <string.h>
#include <sys/un.h>

#include "base/entropy.h"
#include "control/sock/conn.h"

static uint64_t proof_of(const struct conn *conn, const struct key *key) {
    const struct handshake *handshake = &conn->handshake;
    struct {
        uint64_t listener;
        unsigned char nonces[sizeof handshake->nonces];
        char name[sizeof((struct sockaddr_un){0}.sun_path)];
        int step;
    } text = {key->listener, {0}, "", handshake->step};
    struct sockaddr_un name = {0};
    socklen_t length = sizeof name;
    (handshake->is_caller ? getsockname : getpeername)(conn->socket, (void *)&name, &length);
    if (name.sun_family == AF_UNIX)
        memcpy(text.name, name.sun_path, sizeof text.name);
    memcpy(text.nonces, handshake->nonces, sizeof text.nonces);
    return siphash(key->bytes, &text, sizeof text);
}

/* A new socket takes so few bytes whole, or while it is still connecting not at all. */
static bool send_step(struct conn *conn) {
    struct handshake *handshake = &conn->handshake;
    struct handshake_message message = {HANDSHAKE_MAGIC, {0}, 0};
    if (handshake->step < 2) {
        conn->error = entropy_fill(message.nonce, sizeof message.nonce) == TUTTI_OK ? 0 : errno;
        memcpy(handshake->nonces[handshake->step], message.nonce, sizeof message.nonce);
    }
    message.proof = proof_of(conn, &handshake->key);
    if (conn->error || send(conn->socket, &message, sizeof message, MSG_NOSIGNAL) > 0)
        return !conn->error;
    conn->error = errno == EAGAIN ? 0 : errno;
    return false;
}

static bool receive_step(struct conn *conn, const struct key *keys) {
    struct handshake *handshake = &conn->handshake;
    struct handshake_message *message = &handshake->coming;
    if (!conn_read(conn, message, sizeof *message))
        return false;
    if (handshake->step < 2)
        memcpy(handshake->nonces[handshake->step], message->nonce, sizeof message->nonce);
    bool has_magic = memcmp(message->magic, HANDSHAKE_MAGIC, sizeof message->magic) == 0;
    for (const struct key *key = handshake->step ? &handshake->key : keys; key; key = key->next)
        if (has_magic && message->proof == proof_of(conn, key)) {
            handshake->key = *key;
            handshake->key.next = NULL;
            return true;
        }
    /* A caller that only saw the connection end would try again. */
    if (has_magic && handshake->step == 0)
        send(conn->socket, message, sizeof *message, MSG_NOSIGNAL);
    conn->error = EKEYREJECTED;
    return false;
}

bool handshake_advance(struct conn *conn, const struct key *keys) {
    struct handshake *handshake = &conn->handshake;
    for (; conn_works(conn) && handshake->step < HANDSHAKE_STEPS; handshake->step++)
        if (handshake->step % 2 == handshake->is_caller ? !receive_step(conn, keys)
                                                        : !send_step(conn))
            break;
    return conn->is_open && handshake->step == HANDSHAKE_STEPS;
}
