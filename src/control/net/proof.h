/* How the two ends of a TCP connection show each other that they hold a key, without sending it.

       caller -> door   struct knock
       door -> caller   struct challenge
       caller -> door   its proof

   Each proof covers both nonces and the side that gives it, so none can be replayed or reflected.
   No message has a length, and a door says nothing to a caller that has not knocked. */
#ifndef CONTROL_NET_PROOF_H
#define CONTROL_NET_PROOF_H

#include <string.h>

#include "base/siphash.h"

#define KNOCK_MAGIC "tuttin1"

struct knock {
    char magic[sizeof KNOCK_MAGIC];
    unsigned char nonce[16];
};

struct challenge {
    unsigned char nonce[16];
    uint64_t proof;
};

enum prover { PROVER_DOOR, PROVER_CALLER };

static inline uint64_t proof_by(enum prover prover, const unsigned char *key,
                                const struct knock *knock, const struct challenge *challenge) {
    unsigned char text[1 + sizeof *knock + sizeof challenge->nonce] = {(unsigned char)prover};
    memcpy(text + 1, knock, sizeof *knock);
    memcpy(text + 1 + sizeof *knock, challenge->nonce, sizeof challenge->nonce);
    return siphash(key, text, sizeof text);
}

#endif
