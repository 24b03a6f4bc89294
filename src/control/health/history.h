/* What a rank has called, in order. Only the thread that makes its calls writes this, with plain
   stores to lines that others read a few times a second at most. */
#ifndef CONTROL_HEALTH_HISTORY_H
#define CONTROL_HEALTH_HISTORY_H

#include <tutti/comm.h>

#include "control/health/journal.h"

/* What the rank's caller is inside of. Until that ends, the rank makes no other call. */
enum engagement { ENGAGED_NOT, ENGAGED_IN_CALLS, ENGAGED_IN_ALLOCATION, ENGAGED_IN_SPLIT };
enum { ENGAGEMENTS = 4, TRAIL_LENGTH = 1024, COUNT_LISTS = 8 };

/* Tables with an entry for each rank are kept for communicators of up to this many. */
enum { TABLED_RANKS = TUTTI_MAX_NODE_RANKS };

struct history {
    _Alignas(64) _Atomic uint64_t begun[ENGAGEMENTS]; /* collectives, allocations and splits */
    _Atomic uint64_t engagement;                      /* a serial number times ENGAGEMENTS, plus */
    _Atomic uint64_t last_hash;
    _Atomic int32_t last_kind, last_peer; /* which the hash of a send or receive leaves out */
    /* Replays run no host code, so a capture ends the numbering: 1 + the collectives before it. */
    _Atomic uint64_t captured_from;
    _Atomic uint64_t transfers[2][TABLED_RANKS]; /* how many receives, then sends, by peer */
    _Atomic uint64_t trail[TRAIL_LENGTH];        /* the collectives' hashes, by number */
    struct {
        _Atomic uint64_t digest, counts[TABLED_RANKS];
    } count_lists[COUNT_LISTS]; /* of recent variable collectives, by digest */
};

#define HISTORY_GET(field) atomic_load_explicit(&(field), memory_order_acquire)
#define HISTORY_SET(field, value) atomic_store_explicit(&(field), value, memory_order_release)

void history_add_transfer(struct history *history, const struct signature *call);

static inline void history_add(struct history *history, const struct signature *call,
                               uint64_t hash) {
    collective kind = call->kind;
    HISTORY_SET(history->last_hash, hash);
    HISTORY_SET(history->last_kind, (int32_t)kind);
    if (collectives[kind].pairwise) {
        history_add_transfer(history, call);
        return;
    }
    uint64_t made = HISTORY_GET(history->begun[ENGAGED_IN_CALLS]);
    HISTORY_SET(history->trail[(made + 1) % TRAIL_LENGTH], hash);
    HISTORY_SET(history->begun[ENGAGED_IN_CALLS], made + 1);
}

static inline void history_engage(struct history *history, enum engagement engagement) {
    uint64_t next_serial = (HISTORY_GET(history->engagement) | (ENGAGEMENTS - 1)) + 1;
    HISTORY_SET(history->engagement, next_serial + engagement);
}

/* Counts an allocation or a split. */
static inline void history_begin(struct history *history, enum engagement engagement) {
    HISTORY_SET(history->begun[engagement], HISTORY_GET(history->begun[engagement]) + 1);
}

/* For a call that was added, and then refused. */
void history_take_back(struct history *history, const struct signature *call);

/* Before the calls of a capture are added. */
void history_note_capture(struct history *history);

/* How many collectives have a known number. */
uint64_t history_numbered(const struct history *history);

/* False for a number that is not reached, not known or no longer on record. */
bool history_hash(const struct history *history, uint64_t number, uint64_t *hash);

/* The counts of a variable collective, if they are still on record. */
bool history_counts(const struct history *history, uint64_t digest, int ranks, uint64_t *counts);

#endif
