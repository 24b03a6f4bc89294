/* Reads and corrects a rank's history. */
#include "control/health/history.h"

static _Atomic uint64_t *line_of(struct history *history, const struct signature *call) {
    return &history->transfers[call->kind == SEND][call->root % TABLED_RANKS];
}

void history_add_transfer(struct history *history, const struct signature *call) {
    HISTORY_SET(history->last_peer, call->root);
    HISTORY_SET(*line_of(history, call), HISTORY_GET(*line_of(history, call)) + 1);
}

void history_take_back(struct history *history, const struct signature *call) {
    atomic_fetch_sub(collectives[call->kind].pairwise ? line_of(history, call)
                                                      : &history->begun[ENGAGED_IN_CALLS],
                     1);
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

bool history_hash(const struct history *history, uint64_t number, uint64_t *hash) {
    if (number == 0 || number > history_numbered(history))
        return false;
    uint64_t found = HISTORY_GET(history->trail[number % TRAIL_LENGTH]);
    /* Asked afterwards, and with room for the entry that is being written. */
    if (HISTORY_GET(history->begun[ENGAGED_IN_CALLS]) - number >= TRAIL_LENGTH - 1)
        return false;
    *hash = found;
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
