/* How the two ends of any connection show each other that they hold a key, without sending it.

   They take turns to send four messages, the caller first. Each has a proof that covers its step
   and the nonces so far, so none can be replayed or reflected. On a Unix socket it also covers the
   name of the caller's socket: any local process could have taken the listener's name first, but
   cannot then pass the messages on. No message has a length, and a listener says nothing to a
   caller that has not sent the magic. */
#ifndef CONTROL_SOCK_HANDSHAKE_H
#define CONTROL_SOCK_HANDSHAKE_H

#include <stdbool.h>

#include "base/siphash.h"

#define HANDSHAKE_MAGIC "tuttih2"
enum { HANDSHAKE_STEPS = 4 };

/* A listener may take any key of a list. */
struct key {
    unsigned char bytes[SIPHASH_KEY_BYTES];
    uint64_t listener; /* which one is meant, where several of them hold the key */
    struct key *next;
};

struct handshake_message {
    char magic[sizeof HANDSHAKE_MAGIC];
    unsigned char nonce[16];
    uint64_t proof;
};

struct handshake {
    bool is_caller;
    int step;                    /* the message that is due */
    struct key key;              /* the caller's from the start, and the listener's from step 1 */
    unsigned char nonces[2][16]; /* the caller's and the listener's */
    struct handshake_message coming; /* as far as it has */
};

struct conn;

/* Goes on as far as it can without waiting, and gives true at the end. Only a listener has `keys`.
   If the other end lacks the key, the connection's error becomes EKEYREJECTED. */
bool handshake_advance(struct conn *conn, const struct key *keys);

#endif
