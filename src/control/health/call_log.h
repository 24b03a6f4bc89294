/* What a rank has called. It lies in the node's shared memory, so that peers can read it while the
   rank is stopped. Only the thread that makes its calls writes it, with plain stores to lines that
   others read a few times a second at most. */
#ifndef CONTROL_HEALTH_CALL_LOG_H
#define CONTROL_HEALTH_CALL_LOG_H

#include <stdatomic.h>

#include <tutti/comm.h>

#include "control/health/signature.h"

/* The public function that the rank's caller is in. Until that returns, it makes no other call. */
enum blocked_in { NOT_BLOCKED, BLOCKED_IN_CALL, BLOCKED_IN_ALLOCATION, BLOCKED_IN_SPLIT };
enum { BLOCKED_KINDS = 4, LOGGED_CALLS = 1024, LOGGED_SIGNATURES = 512, COUNT_LISTS = 8 };

/* Counts for each peer are kept in communicators of up to this many ranks. */
enum { TRACKED_PEERS = 64 };

struct call_log {
    _Alignas(64) _Atomic uint64_t begun[BLOCKED_KINDS]; /* collectives, allocations and splits */
    _Atomic uint64_t blocked; /* a serial number times BLOCKED_KINDS, plus its kind */
    _Atomic uint64_t last_hash;
    _Atomic uint64_t queued; /* collectives on host streams; their threads write it too */
    _Atomic int32_t last_kind, last_peer; /* which the hash of a send or receive leaves out */
    /* Replays run no host code, so a capture ends the numbering: 1 + the collectives before it. */
    _Atomic uint64_t captured_from;
    _Atomic uint64_t transfers[2][TRACKED_PEERS]; /* how many receives, then sends, by peer */
    _Atomic uint64_t hashes[LOGGED_CALLS];        /* of the collectives, by number */
    struct logged_signature {
        _Atomic uint64_t shape, count, counts_digest;
    } signatures[LOGGED_SIGNATURES]; /* by hash, since a kernel reports no more than that */
    /* Of recent variable collectives, by digest. */
    _Atomic uint64_t digests[COUNT_LISTS], counts[COUNT_LISTS][TRACKED_PEERS];
};

#define LOG_GET(field) atomic_load_explicit(&(field), memory_order_acquire)
#define LOG_SET(field, value) atomic_store_explicit(&(field), value, memory_order_release)

/* Notes the latest call without counting it, and gives its hash. A torn signature no longer gives
   that hash, so its stores need no order. */
static inline uint64_t call_log_note(struct call_log *log, const struct signature *call) {
    uint64_t shape = signature_shape(call), count = call->count, digest = call->counts_digest;
    uint64_t hash = signature_hash_of(shape, count, digest);
    struct logged_signature *entry = &log->signatures[hash % LOGGED_SIGNATURES];
    atomic_store_explicit(&entry->shape, shape, memory_order_relaxed);
    atomic_store_explicit(&entry->count, count, memory_order_relaxed);
    atomic_store_explicit(&entry->counts_digest, digest, memory_order_relaxed);
    LOG_SET(log->last_hash, hash);
    LOG_SET(log->last_kind, (int32_t)call->kind);
    LOG_SET(log->last_peer, call->root);
    return hash;
}

static inline _Atomic uint64_t *call_counter(struct call_log *log, const struct signature *call) {
    return collectives[call->kind].pairwise
               ? &log->transfers[call->kind == SEND][call->root % TRACKED_PEERS]
               : &log->begun[BLOCKED_IN_CALL];
}

/* Notes and counts it. For a call that is then refused, the counter is taken down again. */
__attribute__((always_inline)) static inline uint64_t call_log_add(struct call_log *log,
                                                                   const struct signature *call) {
    _Atomic uint64_t *counter = call_counter(log, call);
    uint64_t hash = call_log_note(log, call), number = LOG_GET(*counter) + 1;
    if (counter == &log->begun[BLOCKED_IN_CALL])
        LOG_SET(log->hashes[number % LOGGED_CALLS], hash);
    LOG_SET(*counter, number);
    return hash;
}

static inline void call_log_block(struct call_log *log, enum blocked_in kind) {
    LOG_SET(log->blocked, (LOG_GET(log->blocked) | (BLOCKED_KINDS - 1)) + 1 + kind);
}

/* Counts an allocation or a split, and marks the rank as blocked in it. */
static inline void call_log_begin(struct call_log *log, enum blocked_in kind) {
    LOG_SET(log->begun[kind], LOG_GET(log->begun[kind]) + 1);
    call_log_block(log, kind);
}

/* Before the calls of a capture are added. */
static inline void call_log_note_capture(struct call_log *log) {
    if (!LOG_GET(log->captured_from))
        LOG_SET(log->captured_from, LOG_GET(log->begun[BLOCKED_IN_CALL]) + 1);
}

/* How many collectives have a known number. */
static inline uint64_t call_log_numbered(const struct call_log *log) {
    uint64_t made = LOG_GET(log->begun[BLOCKED_IN_CALL]), from = LOG_GET(log->captured_from);
    return from ? from - 1 : made;
}

static inline uint64_t call_log_dequeued(const struct call_log *log) {
    uint64_t queued = LOG_GET(log->queued);
    return LOG_GET(log->begun[BLOCKED_IN_CALL]) - queued;
}

/* These are false for what has not come yet, or has been overwritten. */
bool call_log_hash(const struct call_log *log, uint64_t number, uint64_t *hash);
bool call_log_find(const struct call_log *log, uint64_t hash, struct signature *signature);
bool call_log_counts(const struct call_log *log, uint64_t digest, int ranks, uint64_t *counts);
struct phrase call_log_name(const struct call_log *log, uint64_t hash);

#endif
