/* Moving bytes between caches. */
#ifndef SHM_COPY_H
#define SHM_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/numbers.h"
#include "reduce/reduce.h"

enum {
    SHM_CACHE_LINE = 64,
    SHM_ALIGN = 2 * SHM_CACHE_LINE, /* CPUs fetch lines in pairs */
};

/* Where GCC knows a bound on the length it expands memcpy to `rep movsq`, which is slow to
   start. */
static inline void shm_copy(char *to, const char *from, size_t bytes) {
    __asm__("" : "+r"(bytes));
    memcpy(to, from, bytes);
}

typedef void shm_copier(char *to, const char *from, size_t bytes);

/* It writes past the caches. Only shm_end_copies orders its stores before later ones. */
shm_copier *shm_streaming_copier(reduce_level level);

static inline void shm_end_copies(bool streamed) {
#ifdef __x86_64__
    if (streamed)
        __builtin_ia32_sfence();
#endif
}

/* On a Xeon, reading another core's cache is hardly faster than reading memory. */
static inline bool shm_peer_caches_are_slow(void) {
#ifdef __x86_64__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}

/* The empty statement keeps GCC from dropping a function that does nothing but prefetch. */
#define PREFETCH(address, writes, locality)                                                        \
    do {                                                                                           \
        __builtin_prefetch(address, writes, locality);                                             \
        __asm__ volatile("");                                                                      \
    } while (0)

/* Start to fetch what this rank will read next, read later, or write. */
static inline void shm_prefetch(const char *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += SHM_CACHE_LINE)
        PREFETCH(start + at, 0, 3);
}

static inline void shm_prefetch_far(const char *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += SHM_CACHE_LINE)
        PREFETCH(start + at, 0, 2);
}

static inline void shm_prefetch_for_writing(char *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += SHM_CACHE_LINE) {
#ifdef __x86_64__
        /* The builtin needs a compiler flag. CPUs without the instruction ignore it. */
        __asm__ volatile("prefetchw (%0)" : : "r"(start + at));
#else
        PREFETCH(start + at, 1, 3);
#endif
    }
}

/* Moves lines that this rank has written out to the shared cache. It is a hint, which CPUs without
   the instruction ignore. */
static inline void shm_demote(const char *start, size_t bytes) {
#ifdef __x86_64__
    for (size_t at = 0; at < bytes; at += SHM_CACHE_LINE)
        __asm__ volatile("cldemote (%0)" : : "r"(start + at) : "memory");
#endif
}

#endif
