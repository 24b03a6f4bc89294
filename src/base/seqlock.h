/* A record that one thread rewrites while others, in any process, read it. Nobody waits for the
   writer, which may have been stopped or killed halfway. */
#ifndef BASE_SEQLOCK_H
#define BASE_SEQLOCK_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* A version, which is odd during a rewrite, and then the record. Its size is a multiple of 8. */
typedef _Atomic uint64_t seqlock;
#define SEQLOCK_WORDS(bytes) (1 + (bytes) / sizeof(uint64_t))

static inline void seqlock_write(seqlock *words, const void *record, size_t bytes) {
    uint64_t version = atomic_load(words) | 1, word;
    atomic_store_explicit(words, version, memory_order_relaxed);
    /* The record that every call writes then goes straight from registers. */
#pragma GCC unroll 8
    for (size_t i = 0; i < bytes / sizeof word; i++) {
        memcpy(&word, (const char *)record + i * sizeof word, sizeof word);
        atomic_store_explicit(&words[1 + i], word, memory_order_release);
    }
    atomic_store_explicit(words, version + 1, memory_order_release);
}

/* Gives zeroes if no whole record can be had. */
static inline void seqlock_read(const seqlock *words, void *record, size_t bytes) {
    enum { TRIES = 16 };
    for (int tried = 0; tried < TRIES; tried++) {
        uint64_t version = atomic_load(words), word;
        for (size_t i = 0; i < bytes / sizeof word; i++) {
            word = atomic_load_explicit(&words[1 + i], memory_order_acquire);
            memcpy((char *)record + i * sizeof word, &word, sizeof word);
        }
        if (version % 2 == 0 && version == atomic_load(words))
            return;
        sched_yield();
    }
    memset(record, 0, bytes);
}

#endif
