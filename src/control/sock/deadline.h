/* When a wait in set-up ends. */
#ifndef CONTROL_SOCK_DEADLINE_H
#define CONTROL_SOCK_DEADLINE_H

#include "base/clock.h"
#include "base/error.h"

/* Asked now and then during a wait. Any status but TUTTI_OK ends the wait with that status. */
struct interrupt {
    tutti_status (*check)(void *context); /* may be NULL */
    void *context;
};

struct deadline {
    int64_t at; /* on clock_now */
    struct interrupt interrupt;
};

/* Nothing wakes a sleeper for an interrupt, so it sleeps no longer than this. */
#define INTERRUPT_PERIOD (50 * MILLISECOND)

static inline tutti_status interrupt_check(struct interrupt interrupt) {
    return interrupt.check ? interrupt.check(interrupt.context) : TUTTI_OK;
}

static inline int64_t time_clamp(int64_t time, int64_t least, int64_t most) {
    return time < least ? least : time > most ? most : time;
}

#endif
