/* Reads a rank's call log. */
#include "control/health/call_log.h"

#include <inttypes.h>

bool call_log_hash(const struct call_log *log, uint64_t number, uint64_t *hash) {
    if (number == 0 || number > call_log_numbered(log))
        return false;
    uint64_t found = LOG_GET(log->hashes[number % LOGGED_CALLS]);
    /* Asked afterwards, and with room for the entry that is being written. */
    bool is_kept = LOG_GET(log->begun[BLOCKED_IN_CALL]) - number < LOGGED_CALLS - 1;
    *hash = is_kept ? found : *hash;
    return is_kept;
}

bool call_log_counts(const struct call_log *log, uint64_t digest, int ranks, uint64_t *counts) {
    uint64_t found = 0;
    for (int rank = 0; rank < ranks && rank < TRACKED_PEERS; rank++) {
        counts[rank] = LOG_GET(log->counts[digest % COUNT_LISTS][rank]);
        found = digest_add(found, counts[rank]);
    }
    return found == digest;
}

bool call_log_find(const struct call_log *log, uint64_t hash, struct signature *signature) {
    const struct logged_signature *entry = &log->signatures[hash % LOGGED_SIGNATURES];
    uint64_t shape = atomic_load(&entry->shape);
    *signature = signature_of(shape, atomic_load(&entry->count));
    signature->counts_digest = atomic_load(&entry->counts_digest);
    return signature_hash_of(shape, signature->count, signature->counts_digest) == hash;
}

struct phrase call_log_name(const struct call_log *log, uint64_t hash) {
    struct signature call;
    if (!call_log_find(log, hash, &call))
        return phrase_of("a call that is no longer on record (hash %" PRIx64 ")", hash);
    return signature_name(&call, NULL);
}
