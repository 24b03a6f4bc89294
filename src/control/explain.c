/* Puts a wait's fault into words. */
#include "control/explain.h"

#include <inttypes.h>

enum { CALL_TEXT_SIZE = 160 };

static const char *describe(const struct seat *seat, uint64_t hash, const char *before,
                            char *call) {
    struct text text = text_over(call, CALL_TEXT_SIZE);
    text_add(&text, "%s", before);
    journal_describe(&seat->journal, hash, &text);
    return call;
}

static tutti_status explain_length(const struct fault *fault, const struct seat *own, int rank) {
    struct signature call;
    tutti_type type = journal_find(&own->journal, fault->hash, &call) ? call.type : TUTTI_U8;
    return FAIL(TUTTI_ERR_MISMATCH,
                "call %" PRIu64 ": in alltoallv, rank %d sends %" PRIu64
                " x %s to rank %d, which expects %" PRIu64,
                fault->call, (int)fault->peer, fault->theirs / tutti_type_size(type),
                tutti_type_name(type), rank, fault->ours / tutti_type_size(type));
}

static tutti_status explain_mismatch(const struct fault *fault, const struct seat *seats,
                                     int rank) {
    char ours[CALL_TEXT_SIZE], theirs[CALL_TEXT_SIZE];
    int peer = (int)fault->peer;
    describe(&seats[rank], fault->hash, "", ours);
    describe(&seats[peer], fault->theirs, "", theirs);
    if (fault->call == 0)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "rank %d called send(%s, peer %d), rank %d called recv(%s, peer %d)", peer,
                    theirs, rank, rank, ours, peer);
    return FAIL(TUTTI_ERR_MISMATCH, "call %" PRIu64 ": rank %d called %s, rank %d called %s",
                fault->call, peer, theirs, rank, ours);
}

tutti_status explain_fault(const struct fault *fault, const struct board *board, int rank,
                           int64_t timeout_ms) {
    char call[CALL_TEXT_SIZE], number[32];
    int peer = (int)fault->peer, pid = board->seats[peer].pid;
    struct text text = text_over(number, sizeof number);
    if (fault->call > 0)
        text_add(&text, "call %" PRIu64 ": ", fault->call);
    describe(&board->seats[rank], fault->hash, fault->call > 0 ? "" : "a send or receive of ",
             call);
    switch (fault->kind) {
    case FAULT_MISMATCH: return explain_mismatch(fault, board->seats, rank);
    case FAULT_LENGTH: return explain_length(fault, &board->seats[rank], rank);
    case FAULT_UNPAIRED:
        return FAIL(
            TUTTI_ERR_MISMATCH,
            "rank %d waits for itself in %s; put a send to oneself and its receive in one group",
            rank, call);
    case FAULT_TIMEOUT:
        return FAIL(TUTTI_ERR_TIMEOUT,
                    "%srank %d (process %d) kept rank %d waiting in %s for %" PRId64
                    " ms; if it is only slow, raise TUTTI_TIMEOUT_MS",
                    number, peer, pid, rank, call, timeout_ms);
    default:
        return FAIL(
            TUTTI_ERR_PEER_LOST,
            "%srank %d (process %d) destroyed its communicator, but rank %d needs it for %s",
            number, peer, pid, rank, call);
    }
}
