/* A set of a node's ranks, with a bit for each local rank. A zeroed one is empty. */
#ifndef BASE_RANK_SET_H
#define BASE_RANK_SET_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <tutti/comm.h>

enum { RANK_SET_WORDS = 4, RANK_SET_CAPACITY = 64 * RANK_SET_WORDS };

static_assert(TUTTI_MAX_NODE_RANKS <= (int)RANK_SET_CAPACITY, "a set holds a node's ranks");

struct rank_set {
    uint64_t words[RANK_SET_WORDS];
};

static inline unsigned rank_word(int rank) {
    return (unsigned)rank / 64;
}

static inline uint64_t rank_bit(int rank) {
    return UINT64_C(1) << (unsigned)rank % 64;
}

static inline bool rank_set_has(const struct rank_set *set, int rank) {
    return set->words[rank_word(rank)] & rank_bit(rank);
}

static inline void rank_set_add(struct rank_set *set, int rank) {
    set->words[rank_word(rank)] |= rank_bit(rank);
}

static inline void rank_set_remove(struct rank_set *set, int rank) {
    set->words[rank_word(rank)] &= ~rank_bit(rank);
}

static inline void rank_set_add_if(struct rank_set *set, int rank, bool condition) {
    set->words[rank_word(rank)] |= condition ? rank_bit(rank) : 0;
}

static inline struct rank_set rank_set_of(int rank) {
    struct rank_set set = {{0}};
    rank_set_add(&set, rank);
    return set;
}

/* Ranks 0 to count - 1. */
static inline struct rank_set rank_set_below(int count) {
    struct rank_set set = {{0}};
    for (int word = 0; count > 0; word++, count -= 64)
        set.words[word] = count < 64 ? rank_bit(count) - 1 : UINT64_MAX;
    return set;
}

static inline struct rank_set rank_set_union(struct rank_set set, struct rank_set other) {
    for (int word = 0; word < RANK_SET_WORDS; word++)
        set.words[word] |= other.words[word];
    return set;
}

static inline struct rank_set rank_set_intersect(struct rank_set set, struct rank_set other) {
    for (int word = 0; word < RANK_SET_WORDS; word++)
        set.words[word] &= other.words[word];
    return set;
}

static inline struct rank_set rank_set_minus(struct rank_set set, struct rank_set other) {
    for (int word = 0; word < RANK_SET_WORDS; word++)
        set.words[word] &= ~other.words[word];
    return set;
}

static inline bool rank_set_is_empty(struct rank_set set) {
    uint64_t any = 0;
    for (int word = 0; word < RANK_SET_WORDS; word++)
        any |= set.words[word];
    return !any;
}

static inline bool rank_set_equal(struct rank_set set, struct rank_set other) {
    uint64_t differences = 0;
    for (int word = 0; word < RANK_SET_WORDS; word++)
        differences |= set.words[word] ^ other.words[word];
    return !differences;
}

static inline bool rank_set_overlaps(struct rank_set set, struct rank_set other) {
    return !rank_set_is_empty(rank_set_intersect(set, other));
}

static inline int rank_set_count(struct rank_set set) {
    int count = 0;
    for (int word = 0; word < RANK_SET_WORDS; word++)
        count += __builtin_popcountll(set.words[word]);
    return count;
}

/* The lowest rank from `from` on, or -1. */
static inline int rank_set_next(const struct rank_set *set, int from) {
    uint64_t wanted = -rank_bit(from);
    for (unsigned word = rank_word(from); word < RANK_SET_WORDS; word++, wanted = UINT64_MAX)
        if (set->words[word] & wanted)
            return (int)word * 64 + __builtin_ctzll(set->words[word] & wanted);
    return -1;
}

static inline int rank_set_first(struct rank_set set) {
    return rank_set_next(&set, 0);
}

/* In rank order. `set` is an lvalue, and is read again at each turn. */
#define FOR_EACH_RANK_IN(set, rank)                                                                \
    for (int rank = rank_set_next(&(set), 0); (rank) >= 0;                                         \
         (rank) = rank_set_next(&(set), (rank) + 1))

/* For sets that threads or processes share. Each word is atomic and sequentially consistent, but
   the whole is not: a reader may see a part of a change to several ranks. */
struct atomic_rank_set {
    _Atomic uint64_t words[RANK_SET_WORDS];
};

static inline struct rank_set atomic_rank_set_load(const struct atomic_rank_set *shared) {
    struct rank_set set;
    for (int word = 0; word < RANK_SET_WORDS; word++)
        set.words[word] = atomic_load(&shared->words[word]);
    return set;
}

static inline void atomic_rank_set_store(struct atomic_rank_set *shared, struct rank_set set) {
    for (int word = 0; word < RANK_SET_WORDS; word++)
        atomic_store(&shared->words[word], set.words[word]);
}

static inline bool atomic_rank_set_has(const struct atomic_rank_set *shared, int rank) {
    return atomic_load(&shared->words[rank_word(rank)]) & rank_bit(rank);
}

/* Whether the rank is new. */
static inline bool atomic_rank_set_add(struct atomic_rank_set *shared, int rank) {
    return !(atomic_fetch_or(&shared->words[rank_word(rank)], rank_bit(rank)) & rank_bit(rank));
}

/* Adds `ranks`, and gives whether any is new. It writes only words that change. */
static inline bool atomic_rank_set_merge(struct atomic_rank_set *shared, struct rank_set ranks) {
    for (int word = 0; word < RANK_SET_WORDS; word++) {
        ranks.words[word] &= ~atomic_load(&shared->words[word]);
        if (ranks.words[word])
            ranks.words[word] &= ~atomic_fetch_or(&shared->words[word], ranks.words[word]);
    }
    return !rank_set_is_empty(ranks);
}

/* Removes `ranks`, and returns those that were there. It writes only words that change. */
static inline struct rank_set atomic_rank_set_take(struct atomic_rank_set *shared,
                                                   struct rank_set ranks) {
    for (int word = 0; word < RANK_SET_WORDS; word++) {
        ranks.words[word] &= atomic_load(&shared->words[word]);
        if (ranks.words[word])
            ranks.words[word] &= atomic_fetch_and(&shared->words[word], ~ranks.words[word]);
    }
    return ranks;
}

#endif
