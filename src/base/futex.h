/* Sleeping on a word that processes share. */
#ifndef BASE_FUTEX_H
#define BASE_FUTEX_H

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* May return early for any reason, so callers check again. */
static inline void futex_wait(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
    struct timespec span = clock_span(nanoseconds);
    syscall(SYS_futex, word, FUTEX_WAIT, value, &span, NULL, 0);
}

static inline void futex_wake_all(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* As futex_wait, for sleepers that are woken by kind: a wake reaches those that share a bit. */
static inline void futex_wait_bits(_Atomic uint32_t *word, uint32_t value, uint32_t bits,
                                   int64_t nanoseconds) {
    struct timespec until = clock_span(clock_monotonic() + nanoseconds);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, value, &until, NULL, bits);
}

static inline void futex_wake_bits(_Atomic uint32_t *word, uint32_t bits) {
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, bits);
}

#endif
