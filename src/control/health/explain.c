/* Puts faults into words. */
#include "control/health/explain.h"

#include <inttypes.h>

enum { CALL_TEXT_SIZE = 160 };

static const char *describe(const struct seat *seat, uint64_t hash, const char *before,
                            char *call) {
    struct text text = text_over(call, CALL_TEXT_SIZE);
    text_add(&text, "%s", before);
    journal_describe(&seat->journal, hash, &text);
    return call;
}

static tutti_status explain_length(const struct fault *fault, const struct seat *own, int rank,
                                   int peer) {
    struct signature call;
    tutti_type type = journal_find(&own->journal, fault->hash, &call) ? call.type : TUTTI_U8;
    return FAIL(TUTTI_ERR_MISMATCH,
                "call %" PRIu64 ": in alltoallv, rank %d sends %" PRIu64
                " x %s to rank %d, which expects %" PRIu64,
                fault->call, peer, fault->theirs / tutti_type_size(type), tutti_type_name(type),
                rank, fault->ours / tutti_type_size(type));
}

static tutti_status explain_mismatch(const struct fault *fault, const struct seat *own,
                                     const struct seat *other, int rank, int peer) {
    char ours[CALL_TEXT_SIZE], theirs[CALL_TEXT_SIZE];
    describe(own, fault->hash, "", ours);
    describe(other, fault->theirs, "", theirs);
    if (fault->call == 0)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "rank %d called send(%s, peer %d), rank %d called recv(%s, peer %d)", peer,
                    theirs, rank, rank, ours, peer);
    return FAIL(TUTTI_ERR_MISMATCH, "call %" PRIu64 ": rank %d called %s, rank %d called %s",
                fault->call, peer, theirs, rank, ours);
}

tutti_status explain_fault(const struct fault *fault, const struct board *board,
                           const struct layout *layout, int64_t timeout_ms) {
    char call[CALL_TEXT_SIZE], number[32];
    const struct seat *own = &board->seats[layout->local_rank], *other = &board->seats[fault->peer];
    int rank = layout->rank, peer = layout_global_rank(layout, (int)fault->peer), pid = other->pid;
    struct text text = text_over(number, sizeof number);
    if (fault->call > 0)
        text_add(&text, "call %" PRIu64 ": ", fault->call);
    describe(own, fault->hash, fault->call > 0 ? "" : "a send or receive of ", call);
    switch (fault->kind) {
    case FAULT_MISMATCH: return explain_mismatch(fault, own, other, rank, peer);
    case FAULT_LENGTH: return explain_length(fault, own, rank, peer);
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

void explain_ranks(struct text *text, const int *ranks, int count) {
    enum { MOST_RUNS = 8 };
    text_add(text, count == 1 ? "rank " : "ranks ");
    for (int first = 0, last = 0, runs = 0; first < count; first = ++last, runs++) {
        if (runs == MOST_RUNS) {
            text_add(text, " and %d more", count - first);
            return;
        }
        while (last + 1 < count && ranks[last + 1] == ranks[last] + 1)
            last++;
        text_add(text, "%s%d", first ? "," : "", ranks[first]);
        if (last > first)
            text_add(text, "-%d", ranks[last]);
    }
}

void explain_who(struct text *text, const struct member *members, const int *ranks, int count) {
    enum { MOST_PROCESSES = 8 };
    const char *host = members[ranks[0]].host;
    explain_ranks(text, ranks, count);
    for (int i = 1; i < count; i++)
        if (strncmp(members[ranks[i]].host, host, sizeof members->host) != 0)
            return;
    text_add(text, count == 1 ? " (process" : " (processes");
    for (int i = 0; i < count && i < MOST_PROCESSES; i++)
        text_add(text, "%s %d", i ? "," : "", members[ranks[i]].pid);
    text_add(text, "%s on %.*s)", count > MOST_PROCESSES ? ", ..." : "", (int)sizeof members->host,
             host);
}

tutti_status explain_deaths(const struct member *members, const int *ranks, int count) {
    char who[ERROR_TEXT_SIZE];
    struct text text = text_over(who, sizeof who);
    explain_who(&text, members, ranks, count);
    return FAIL(TUTTI_ERR_PEER_LOST, "%s died, or exited without tutti_comm_destroy", who);
}
