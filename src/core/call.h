/* One plain description of any call, and the two verbs that direct transports lower it to. */
#ifndef CORE_CALL_H
#define CORE_CALL_H

#include <tutti/collectives.h>

#include "control/journal.h"

/* Its arguments have been checked. A pointer is NULL where this rank reads or writes nothing. */
struct call {
    struct signature signature;
    size_t bytes; /* of `count` elements */
    const void *send;
    void *recv;
    tutti_stream stream;
    uint64_t hash;
};

/* The verb "reduce" is the call itself: all ranks' `send` are combined into all ranks' `recv`. */
static inline bool call_reduces(const struct call *call) {
    return collectives[call->signature.kind].reduces;
}

#endif
