/* The example transport, on a network that a test can slow down. */
#ifndef SUPPORT_SLOW_NETWORK_H
#define SUPPORT_SLOW_NETWORK_H

#include <stdlib.h>

#include <tutti/transport.h>

#include "support/check.h"
#include "support/clock.h"

/* Longer than a departure takes to be known, by more than a second. */
enum { SLOW_DELAY_MS = 1300 };

/* Until then, no move of this process is seen to finish. */
static _Atomic int64_t slow_until_ms;

static inline tutti_status slow_advance(void *state, tutti_move *move) {
    const tutti_status status = tutti_plugin()->advance(state, move);
    return status == TUTTI_OK && clock_ms() < slow_until_ms ? TUTTI_IN_PROGRESS : status;
}

/* Makes it the process's one transport between nodes. */
static inline void slow_register(void) {
    tutti_transport slow = *tutti_plugin();
    slow.advance = slow_advance;
    CHECK(unsetenv("TUTTI_PLUGINS") == 0);
    CHECK_OK(tutti_transport_register(&slow));
}

#endif
