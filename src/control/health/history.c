/* Reads and corrects a rank's history. */
#include "control/health/history.h"

enum { LINE_INDEX_BITS = 8 };

static _Atomic uint64_t *line_of(struct history *history, const struct signature *call) {
    return &history->transfers[call->kind == SEND][call->root % TABLED_RANKS];
}

static uint8_t line_index(bool sends, int peer) {
    return (uint8_t)(sends * TABLED_RANKS + peer % TABLED_RANKS);
}

/* What a transfer adds to its line, after `count` others. */
static uint64_t transfer_term(uint64_t hash, uint32_t count) {
    return hash * (2 * (uint64_t)count + 1) << 32 | 1;
}

void history_add_transfer(struct history *history, const struct signature *call, uint64_t hash) {
    uint64_t line = HISTORY_GET(*line_of(history, call));
    uint64_t made = HISTORY_GET(history->transfers_made);
    line += transfer_term(hash, (uint32_t)line);
    HISTORY_SET(history->last_peer, call->root);
    HISTORY_SET(history->transfer_trail[made % TRAIL_LENGTH].line, line);
    HISTORY_SET(history->transfer_trail[made % TRAIL_LENGTH].call,
                hash << LINE_INDEX_BITS | line_index(call->kind == SEND, call->root));
    HISTORY_SET(history->transfers_made, made + 1);
    HISTORY_SET(*line_of(history, call), line);
}

bool history_past_line(const struct history *history, bool sends, int peer, uint32_t count,
                       uint64_t *line, uint64_t *hash) {
    for (uint64_t index = HISTORY_GET(history->transfers_made); index-- > 0;) {
        uint64_t call = HISTORY_GET(history->transfer_trail[index % TRAIL_LENGTH].call);
        *line = HISTORY_GET(history->transfer_trail[index % TRAIL_LENGTH].line);
        *hash = call >> LINE_INDEX_BITS;
        /* Asked afterwards, and with room for the entry that is being written. */
        if (HISTORY_GET(history->transfers_made) - index >= TRAIL_LENGTH)
            return false;
        if ((uint8_t)call == line_index(sends, peer) && (uint32_t)*line == count)
            return true;
    }
    return false;
}

void history_take_back(struct history *history, const struct signature *call, uint64_t hash) {
    if (!collectives[call->kind].pairwise) {
        atomic_fetch_sub(&history->begun[ENGAGED_IN_CALLS], 1);
        return;
    }
    _Atomic uint64_t *line = line_of(history, call);
    atomic_fetch_sub(line, transfer_term(hash, (uint32_t)atomic_load(line) - 1));
}

void history_note_capture(struct history *history) {
    if (!HISTORY_GET(history->captured_from))
        HISTORY_SET(history->captured_from, HISTORY_GET(history->begun[ENGAGED_IN_CALLS]) + 1);
}

uint64_t history_numbered(const struct history *history) {
    uint64_t made = HISTORY_GET(history->begun[ENGAGED_IN_CALLS]);
    uint64_t captured_from = HISTORY_GET(history->captured_from);
    return captured_from ? captured_from - 1 : made;
}

bool history_digest(const struct history *history, uint64_t number, uint64_t *digest) {
    if (number > history_numbered(history))
        return false;
    *digest = HISTORY_GET(history->trail[number % TRAIL_LENGTH]);
    /* Asked afterwards, and with room for the entry that is being written. */
    return HISTORY_GET(history->begun[ENGAGED_IN_CALLS]) - number < TRAIL_LENGTH - 1;
}

bool history_hash(const struct history *history, uint64_t number, uint64_t *hash) {
    uint64_t digest, before;
    if (number == 0 || !history_digest(history, number, &digest) ||
        !history_digest(history, number - 1, &before))
        return false;
    *hash = digest - before * TRAIL_FACTOR;
    return true;
}

bool history_counts(const struct history *history, uint64_t digest, int ranks, uint64_t *counts) {
    uint64_t found = 0;
    for (int rank = 0; rank < ranks && rank < TABLED_RANKS; rank++) {
        counts[rank] = HISTORY_GET(history->count_lists[digest % COUNT_LISTS].counts[rank]);
        found = journal_digest(found, counts[rank]);
    }
    return found == digest;
}
