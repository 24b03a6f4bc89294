/* The clock, and the seeded choices of the engine's thread. */
#ifndef SIM_ENGINE_RANDOM_H
#define SIM_ENGINE_RANDOM_H

#include <stdbool.h>
#include <time.h>

#include "settings.h"
#include "support/random.h"

extern uint64_t engine_random_state;

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline unsigned engine_random_below(unsigned limit) {
    return (unsigned)((random_next(&engine_random_state) >> 32) * limit >> 32);
}

static inline bool one_in(unsigned odds) {
    return engine_random_below(odds) == 0;
}

/* When a stall that starts now ends. Most are short, and a few long. */
static inline uint64_t engine_random_stall_end(void) {
    return now_ns() + ((uint64_t)settings.delay_us * 1000 >> engine_random_below(6));
}

#endif
