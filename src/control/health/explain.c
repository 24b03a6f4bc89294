/* Puts faults into words. */
#include "control/health/explain.h"

#include <inttypes.h>

enum { CALL_TEXT_SIZE = 160 };

static const char *describe(const struct rank_state *state, uint64_t hash, const char *before,
                            char *call) {
    struct text text = text_over(call, CALL_TEXT_SIZE);
    text_add(&text, "%s", before);
    call_log_describe(&state->log, hash, &text);
    return call;
}

static tutti_status explain_length(const struct fault *fault, const struct rank_state *own,
                                   int rank, int peer) {
    struct signature call;
    tutti_type type = call_log_find(&own->log, fault->hash, &call) ? call.type : TUTTI_U8;
    return FAIL(TUTTI_ERR_MISMATCH,
                "call %" PRIu64 ": in alltoallv, rank %d sends %" PRIu64
                " x %s to rank %d, which expects %" PRIu64,
                fault->call, peer, fault->theirs / tutti_type_size(type), tutti_type_name(type),
                rank, fault->ours / tutti_type_size(type));
}

static tutti_status explain_mismatch(const struct fault *fault, const struct rank_state *own,
                                     const struct rank_state *other, int rank, int peer) {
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

tutti_status explain_fault(const struct fault *fault, const struct peers *peers,
                           const struct member *members, int64_t timeout_ms) {
    char call[CALL_TEXT_SIZE], number[32];
    const struct layout *layout = peers->layout;
    const struct rank_state *own = &health_of(peers)->ranks[layout->local_rank],
                            *other = &health_of(peers)->ranks[fault->peer];
    int rank = layout->rank, peer = layout_global_rank(layout, (int)fault->peer),
        pid = members[peer].pid;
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

void explain_who(struct text *text, const struct member *members, const int *ranks, int count) {
    enum { MAX_PROCESSES = 8 };
    text_add(text, "%s", name_ranks(ranks, count).text);
    for (int i = 0; i < count; i++)
        if (!members ||
            strncmp(members[ranks[i]].host, members[ranks[0]].host, sizeof members->host) != 0)
            return;
    text_add(text, count == 1 ? " (process" : " (processes");
    for (int i = 0; i < count && i < MAX_PROCESSES; i++)
        text_add(text, "%s %d", i ? "," : "", members[ranks[i]].pid);
    text_add(text, "%s on %.*s)", count > MAX_PROCESSES ? ", ..." : "", (int)sizeof members->host,
             members[ranks[0]].host);
}
