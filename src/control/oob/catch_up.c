/* When a peer last caught up. */
#include "control/oob/catch_up.h"

#include <stdatomic.h>

#include "base/clock.h"

/* Shorter waits are left alone, and longer ones ask several times in the second of these. */
#define LONG_WAIT (10 * MILLISECOND)
#define ASKING_TIME SECOND

static _Atomic int64_t asked_at, advanced_at, calls_made_at;

/* Calls from after the wait's start do not count, or another thread could keep it alive. */
int64_t catch_up_idle_time(int64_t idle) {
    if (idle < LONG_WAIT)
        return idle;
    int64_t now = clock_now(), since = now - advanced_at;
    asked_at = now;
    return calls_made_at <= now - idle && since < idle ? since : idle;
}

bool catch_up_is_awaited(void) {
    return asked_at != 0 && clock_now() - asked_at < ASKING_TIME;
}

void catch_up_note(int64_t made_at) {
    calls_made_at = made_at;
    advanced_at = clock_now();
}
