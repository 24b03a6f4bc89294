/* Labels, and their descriptions. */
#include "core/net/label.h"

#include <inttypes.h>
#include <string.h>

#include "control/health/monitor.h"

struct call call_of_bytes(bool sends, int peer, void *data, size_t bytes) {
    struct signature signature = {sends ? SEND : RECV, TUTTI_U8, .root = peer, .count = bytes,
                                  .tag = UINT64_C(1) << 32};
    return (struct call){signature, bytes, data, data, .hash = signature_hash(&signature)};
}

struct message message_of_transfer(const struct call *call) {
    bool sends = call->signature.kind == SEND;
    return (struct message){call,        call->signature.root,
                            sends,       sends ? (char *)call->send : call->recv,
                            call->bytes, true};
}

struct label label_of(const struct message *message, int rank, uint64_t number) {
    struct label label = {.signature = message->call->whole ? *message->call->whole
                                                            : message->call->signature,
                          .bytes = message->bytes,
                          .sender = message->sends ? rank : message->peer,
                          .receiver = message->sends ? message->peer : rank,
                          .number = number};
    if (call_is_pairwise(message->call)) {
        label.signature.kind = SEND;
        label.signature.root = 0;
        label.number = 0;
    }
    return label;
}

static struct phrase name_of(const struct label *label) {
    return signature_name(&label->signature, NULL);
}

static tutti_status explain(const struct label *received, const struct label *expected) {
    struct phrase theirs = name_of(received), ours = name_of(expected);
    const struct signature *signature = &expected->signature;
    int peer = expected->sender, rank = expected->receiver;
    size_t element = tutti_type_size(signature->type);
    bool same_call = memcmp(&received->signature, signature, sizeof *signature) == 0;
    if (signature->kind == SEND)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "rank %d called send(%s, peer %d), rank %d called recv(%s, peer %d)", peer,
                    theirs.text, rank, rank, ours.text, peer);
    if (same_call && signature->kind == ALLTOALLV && received->bytes != expected->bytes)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "call %" PRIu64 ": in alltoallv, rank %d sends %" PRIu64
                    " x %s to rank %d, which expects %" PRIu64,
                    expected->number, peer, received->bytes / element,
                    tutti_type_name(signature->type), rank, expected->bytes / element);
    if (received->number != expected->number)
        return FAIL(TUTTI_ERR_MISMATCH,
                    "call %" PRIu64 ": rank %d called %s, but got data from call %" PRIu64
                    " of rank %d, %s",
                    expected->number, rank, ours.text, received->number, peer, theirs.text);
    return FAIL(TUTTI_ERR_MISMATCH, "call %" PRIu64 ": rank %d called %s, rank %d called %s",
                expected->number, peer, theirs.text, rank, ours.text);
}

tutti_status label_mismatch(struct monitor *monitor, const struct label *received,
                            const struct label *expected, bool may_wait) {
    tutti_status status = explain(received, expected);
    if (!may_wait)
        return status;
    uint64_t call = received->number < expected->number ? received->number : expected->number;
    bool same_call =
        memcmp(&received->signature, &expected->signature, sizeof expected->signature) == 0;
    if (call > 0 && !(same_call && received->number == expected->number))
        return diagnose_mismatch(monitor, call, expected->sender);
    return monitor_blame(monitor, status,
                         (struct blame){call, (int[]){expected->sender, expected->receiver}, 2});
}

static struct phrase number_of(const struct label *label) {
    return label->number > 0 ? phrase_of("call %" PRIu64 ": ", label->number) : (struct phrase){0};
}

static struct phrase call_of(const struct label *label) {
    return phrase_of("%s%s", label->number > 0 ? "" : "a send or receive of ", name_of(label).text);
}

tutti_status label_departure(struct monitor *monitor, const struct label *label, int peer) {
    tutti_status status = FAIL(
        TUTTI_ERR_PEER_LOST, "%srank %d destroyed its communicator, but rank %d needs it for %s",
        number_of(label).text, peer, monitor->layout->rank, call_of(label).text);
    return monitor_blame(monitor, status, (struct blame){label->number, &peer, 1});
}

tutti_status label_timeout(struct monitor *monitor, const struct label *label, int peer) {
    int64_t timeout_ms = monitor->settings->timeout_ms;
    tutti_private_error("%srank %d kept rank %d waiting in %s for %" PRId64 " ms; " RAISE_TIMEOUT,
                        number_of(label).text, peer, monitor->layout->rank, call_of(label).text,
                        timeout_ms);
    return diagnose_timeout(monitor, (struct timed_out_wait){BLOCKED_IN_CALL, label->number, peer,
                                                             .waited_ms = timeout_ms});
}

tutti_status label_unpaired(int rank, bool sends) {
    return FAIL(TUTTI_ERR_MISMATCH,
                "rank %d waits for itself in a %s; put a send to oneself and its receive in one "
                "group",
                rank, sends ? "send" : "receive");
}
