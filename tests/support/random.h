/* Seeded random numbers (SplitMix64): the state is one word, and any value is a good seed. */
#ifndef SUPPORT_RANDOM_H
#define SUPPORT_RANDOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline uint64_t random_next(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* A seed that depends on both arguments. */
static inline uint64_t random_derive(uint64_t seed, uint64_t key) {
    uint64_t state = random_next(&seed) ^ key;
    return random_next(&state);
}

static inline size_t random_below(uint64_t *state, size_t limit) {
    return (size_t)(random_next(state) % limit);
}

static inline bool random_one_in(uint64_t *state, size_t odds) {
    return random_below(state, odds) == 0;
}

#endif
