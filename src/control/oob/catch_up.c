/* When a peer last caught up. */
#include "control/oob/catch_up.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "device/abort_page.h"

/* A slow wait asks several times in this. */
#define ASKING_TIME SECOND
/* Notes this close come from one round of the control thread. */
#define SAME_ROUND (20 * MILLISECOND)

static _Atomic int64_t asked_at, advanced_at, calls_made_at;

/* Calls from after the wait's start do not count, or another thread could keep it alive. */
int64_t catch_up_idle_time(int64_t idle) {
    if (idle < SLOW_WAIT_NS)
        return idle;
    int64_t now = clock_now(), since = now - advanced_at;
    asked_at = now;
    return calls_made_at <= now - idle && since < idle ? since : idle;
}

bool catch_up_is_awaited(void) {
    return asked_at != 0 && clock_now() - asked_at < ASKING_TIME;
}

/* Of several communicators' notes, that of the oldest calls serves every wait that the others do.
 */
void catch_up_note(int64_t made_at) {
    if (made_at > calls_made_at && clock_now() - advanced_at < SAME_ROUND)
        return;
    calls_made_at = made_at;
    advanced_at = clock_now();
}
