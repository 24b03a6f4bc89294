/* Puts faults into words. */
#include <inttypes.h>

#include "control/health/monitor.h"
#include "device/routed_args.h"

static tutti_status explain_length(const struct monitor *monitor, struct fault fault, int peer) {
    struct signature call;
    tutti_type type = call_log_find(monitor->log, fault.hash, &call) ? call.type : TUTTI_U8;
    return FAIL(TUTTI_ERR_MISMATCH,
                "call %" PRIu64 ": in alltoallv, rank %d sends %" PRIu64
                " x %s to rank %d, which expects %" PRIu64,
                fault.call, peer, fault.theirs / tutti_type_size(type), tutti_type_name(type),
                monitor->layout->rank, fault.ours / tutti_type_size(type));
}

static tutti_status explain_bad_input(struct fault fault) {
    static const char *const words[][3] = {
        [BAD_ROWS - BAD_EXPERT] = {"dispatch", "is sent", "rows, but its capacity is"},
        [BAD_COUNT -
            BAD_EXPERT] = {"alltoallv_device", "has a count of", "elements, but max_count is"},
        [BAD_SENT - BAD_EXPERT] = {"alltoallv_device", "sends", "elements, but its capacity is"},
        [BAD_RECEIVED -
            BAD_EXPERT] = {"alltoallv_device", "is sent", "elements, but its capacity is"}};
    uint32_t kind = (uint32_t)fault.kind, rank = (uint32_t)(fault.kind >> 32);
    if (kind == BAD_EXPERT || kind == BAD_REPEAT)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "in dispatch, token %" PRIu64 " of rank %u chose expert %" PRId64 "%s",
                    fault.theirs, rank, (int64_t)fault.ours,
                    kind == BAD_REPEAT ? " twice" : ", which is outside -1 to num_experts - 1");
    if (kind == BAD_PLAN || kind > BAD_RECEIVED)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "rank %u passed a plan that no dispatch with the same routing has filled",
                    rank);
    const char *const *own = words[kind - BAD_EXPERT];
    return FAIL(TUTTI_ERR_MISMATCH, "in %s, rank %u %s %" PRIu64 " %s %" PRIu64, own[0], rank,
                own[1], fault.theirs, own[2], fault.ours);
}

tutti_status explain_fault(const struct monitor *monitor, struct fault fault) {
    if (fault.kind > FAULT_UNPAIRED)
        return explain_bad_input(fault);
    const struct call_log *peers_log = &health_of(&monitor->peers)->ranks[fault.peer].log;
    int rank = monitor->layout->rank, peer = layout_global_rank(monitor->layout, (int)fault.peer);
    struct phrase ours = call_log_name(monitor->log, fault.hash);
    struct phrase theirs = call_log_name(peers_log, fault.theirs);
    if (fault.kind == FAULT_LENGTH)
        return explain_length(monitor, fault, peer);
    if (fault.kind == FAULT_MISMATCH && fault.call == 0)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "rank %d called send(%s, peer %d), rank %d called recv(%s, peer %d)", peer,
                    theirs.text, rank, rank, ours.text, peer);
    if (fault.kind == FAULT_MISMATCH)
        return FAIL(TUTTI_ERR_MISMATCH, "call %" PRIu64 ": rank %d called %s, rank %d called %s",
                    fault.call, peer, theirs.text, rank, ours.text);
    struct phrase who = phrase_of("rank %d (process %d)", peer, monitor->members[peer].pid);
    if (fault.call > 0)
        who = phrase_of("call %" PRIu64 ": %s", fault.call, who.text);
    else
        ours = phrase_of("a send or receive of %s", ours.text);
    if (fault.kind == FAULT_UNPAIRED)
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d waits for itself in %s; %s", rank, ours.text,
                    "put a send to oneself and its receive in one group");
    if (fault.kind == FAULT_TIMEOUT)
        return FAIL(TUTTI_ERR_TIMEOUT,
                    "%s kept rank %d waiting in %s for %" PRId64 " ms; " RAISE_TIMEOUT, who.text,
                    rank, ours.text, monitor->settings->timeout_ms);
    return FAIL(TUTTI_ERR_PEER_LOST, "%s destroyed its communicator, but rank %d needs it for %s",
                who.text, rank, ours.text);
}

void explain_who(struct text *text, const struct member *members, const int *ranks, int count) {
    enum { MAX_PROCESSES = 8, HOST_BYTES = sizeof members->host };
    text_add(text, "%s", name_ranks(ranks, count).text);
    for (int i = 0; i < count; i++)
        if (!members || strncmp(members[ranks[i]].host, members[ranks[0]].host, HOST_BYTES) != 0)
            return;
    text_add(text, count == 1 ? " (process" : " (processes");
    for (int i = 0; i < count && i < MAX_PROCESSES; i++)
        text_add(text, "%s %d", i ? "," : "", members[ranks[i]].pid);
    text_add(text, "%s", count > MAX_PROCESSES ? ", ..." : "");
    text_add(text, " on %.*s)", HOST_BYTES, members[ranks[0]].host);
}
