/* Reads a rank's call log. */
#include "control/health/call_log.h"

#include <inttypes.h>

void call_log_note_capture(struct call_log *log) {
    if (!LOG_GET(log->captured_from))
        LOG_SET(log->captured_from, LOG_GET(log->begun[BLOCKED_IN_CALL]) + 1);
}

uint64_t call_log_numbered(const struct call_log *log) {
    uint64_t made = LOG_GET(log->begun[BLOCKED_IN_CALL]);
    uint64_t captured_from = LOG_GET(log->captured_from);
    return captured_from ? captured_from - 1 : made;
}

bool call_log_hash(const struct call_log *log, uint64_t number, uint64_t *hash) {
    if (number == 0 || number > call_log_numbered(log))
        return false;
    uint64_t found = LOG_GET(log->hashes[number % LOGGED_CALLS]);
    /* Asked afterwards, and with room for the entry that is being written. */
    if (LOG_GET(log->begun[BLOCKED_IN_CALL]) - number >= LOGGED_CALLS - 1)
        return false;
    *hash = found;
    return true;
}

bool call_log_counts(const struct call_log *log, uint64_t digest, int ranks, uint64_t *counts) {
    uint64_t found = 0;
    for (int rank = 0; rank < ranks && rank < TRACKED_PEERS; rank++) {
        counts[rank] = LOG_GET(log->count_lists[digest % COUNT_LISTS].counts[rank]);
        found = digest_add(found, counts[rank]);
    }
    return found == digest;
}

bool call_log_find(const struct call_log *log, uint64_t hash, struct signature *signature) {
    const struct logged_signature *entry = &log->signatures[hash % LOGGED_SIGNATURES];
    uint64_t shape = atomic_load(&entry->shape);
    *signature = (struct signature){.kind = shape & 0xff,
                                    .type = shape >> 8 & 0xff,
                                    .op = (tutti_op)(shape >> 16 & 0xffff),
                                    .root = (shape & 0xff) == SEND ? 0 : (int)(shape >> 32),
                                    .count = atomic_load(&entry->count),
                                    .counts_digest = atomic_load(&entry->counts_digest)};
    return signature_hash_of(shape, signature->count, signature->counts_digest) == hash;
}

void call_log_describe(const struct call_log *log, uint64_t hash, struct text *text) {
    struct signature call;
    if (call_log_find(log, hash, &call))
        signature_describe(&call, NULL, text);
    else
        text_add(text, "a call that is no longer on record (hash %" PRIx64 ")", hash);
}
