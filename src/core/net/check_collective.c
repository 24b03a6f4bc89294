/* Compares the ranks' collectives on a GPU transport. */
#include <inttypes.h>

#include "control/health/monitor.h"
#include "core/net/compose.h"
#include "core/net/count_sketch.h"

_Static_assert(1 + MAX_SKETCH_WORDS <= MAX_CHECK_WORDS && sizeof(struct check_report) <= 4096 &&
                   sizeof(struct check_state) <= PRIVATE_BYTES,
               "the words fit");

static struct call sum_of(const struct net *net, size_t words) {
    uint64_t *own = net->check.dev_comm.state->words;
    size_t bytes = words * sizeof *own;
    return (struct call){{ALLREDUCE, TUTTI_U64, TUTTI_SUM, .count = words},
                         bytes,
                         .send = own,
                         .recv = own,
                         .send_bytes = bytes,
                         .recv_bytes = bytes};
}

bool check_goes_whole(const struct net *net) {
    struct call sum = sum_of(net, 1);
    return batch_takes(net, &sum);
}

/* The sums of different calls may differ in length, so the proxy compares labels first. */
static void swap_sums(struct net *net, const struct call *sum, int peer, bool sends, bool adds) {
    const struct call *call = net->check.call;
    char *own = sum->recv, *received = (char *)net->check.dev_comm.state->received;
    if (sends)
        compose_post(net, (struct message){call, peer, true, own, sum->bytes, true});
    if (adds || !sends)
        compose_post(net,
                     (struct message){call, peer, false, adds ? received : own, sum->bytes, true});
    compose_finish(net);
    if (adds)
        compose_reduce(net, &(struct reduce_args){own, own, .stride = (size_t)(received - own),
                                                  sum->bytes, .count = 2, .own = -1,
                                                  .type = TUTTI_U64, TUTTI_SUM});
}

/* By recursive doubling. A rank past the last power of two goes through a partner below it. */
static void compose_sum(struct net *net, const struct call *sum) {
    int rank = net->layout->rank, ranks = net->layout->size;
    int doubling = 1 << (31 - __builtin_clz((unsigned)ranks)), partner = rank ^ doubling;
    bool doubles = rank < doubling;
    if (partner < ranks)
        swap_sums(net, sum, partner, !doubles, doubles);
    for (int distance = 1; doubles && distance < doubling; distance *= 2)
        swap_sums(net, sum, rank ^ distance, true, true);
    if (partner < ranks)
        swap_sums(net, sum, partner, doubles, false);
}

static void launch(struct net *net, enum check_kernel kernel, struct collective_check args) {
    args.comm = net->check.dev_comm;
    compose_check(net, kernel, &args);
}

static size_t write_sketch(struct net *net, const struct call *call) {
    uint64_t sketch[MAX_SKETCH_WORDS];
    size_t words = sketch_words(net->layout->size);
    sketch_make(call->table, tutti_type_size(call->signature.type), net->layout->rank,
                net->layout->size, sketch);
    compose_write(net, net->check.dev_comm.state->words + 1, sketch, words * sizeof *sketch);
    return words;
}

static void queue_sum(struct net *net, size_t words, bool fuses_with_next) {
    struct call sum = sum_of(net, words);
    if (batch_takes(net, &sum))
        batch_add_call(net, &sum, fuses_with_next);
    else
        compose_sum(net, &sum);
    if (!fuses_with_next)
        batch_submit(net, net->stream);
}

/* A composed call waits for the comparison, since moves of unequal lengths may hang or overflow. */
void check_before_collective(struct net *net, const struct call *call, bool is_composed) {
    size_t words = 1 + (call->signature.kind == ALLTOALLV ? write_sketch(net, call) : 0);
    net->check.call = call;
    launch(net, BEGIN_COLLECTIVE, (struct collective_check){.hash = call->hash});
    queue_sum(net, words, !is_composed && call->bytes > 0);
    if (is_composed)
        launch(net, END_COLLECTIVE,
               (struct collective_check){.words = (uint32_t)words, .data_follows = true});
}

void check_before_fusion(struct net *net, const struct fusion *fusion) {
    struct fusion_check args = {net->check.dev_comm, .hash = fusion->calls[0]->hash};
    for (size_t i = 0; i < fusion->count; i++) {
        args.calls[2 * i] = signature_shape(&fusion->calls[i]->signature);
        args.calls[2 * i + 1] = fusion->calls[i]->signature.count;
    }
    args.fusion = signature_fusion(args.calls, fusion->count);
    net->check.call = fusion->calls[0];
    compose_check(net, BEGIN_FUSION, &args);
    queue_sum(net, 1, true);
}

/* The moves behind a local phase that has failed send its garbage, to ranks that may be unable to
   hear of the failure. Nodes without links never hear. So there a second sum tells them. */
void check_after_collective(struct net *net, bool is_composed, bool may_be_hierarchical) {
    bool is_unlinked = net->layout->nodes > 1 && net->monitor->peers.contacts == NULL;
    bool closes = is_unlinked || (may_be_hierarchical && net->is_hierarchical);
    if (closes && !is_composed)
        launch(net, END_COLLECTIVE, (struct collective_check){.words = 1, .data_follows = true});
    if (closes) {
        launch(net, BEGIN_COLLECTIVE, (struct collective_check){.closes = true});
        queue_sum(net, 1, false);
    }
    launch(net, END_COLLECTIVE,
           (struct collective_check){.words = closes || !is_composed, .closes = closes});
}

static tutti_status fail_by_counts(struct net *net, struct started_call call, bool may_wait) {
    struct signature signature = {.type = TUTTI_U8};
    struct unequal_pair pair;
    call_log_find(net->monitor->log, call.hash, &signature);
    if (!sketch_find(net->check.dev_comm.report->sums + 1, net->layout->size, &pair)) {
        tutti_status status =
            FAIL(TUTTI_ERR_MISMATCH,
                 "call %" PRIu64 ": in alltoallv, many ranks send other counts than their "
                 "receivers expect",
                 call.number);
        return may_wait ? monitor_blame(net->monitor, status, (struct blame){.call = call.number})
                        : status;
    }
    size_t element = tutti_type_size(signature.type);
    signature.kind = ALLTOALLV;
    struct label sent = {signature, pair.sent * element, pair.sender, pair.receiver,
                         .number = call.number},
                 expected = sent;
    expected.bytes = pair.expected * element;
    return label_mismatch(net->monitor, &sent, &expected, may_wait);
}

tutti_status check_collective_status(struct net *net, bool may_wait) {
    const struct check_report *report = net->check.dev_comm.report;
    struct started_call call;
    if (!__atomic_load_n(&report->collective_differs, __ATOMIC_ACQUIRE) ||
        !abort_page_started_call(net->monitor->abort_page, &call))
        return TUTTI_OK;
    if (report->closes)
        return FAIL(TUTTI_ERR_PEER_LOST, "call %" PRIu64 ": another rank failed during it",
                    call.number);
    if (report->sums[0] == report->expected_sum)
        return fail_by_counts(net, call, may_wait);
    tutti_status status =
        FAIL(TUTTI_ERR_MISMATCH,
             "call %" PRIu64 ": rank %d called %s, but another rank made a "
             "different call, or had failed",
             call.number, net->layout->rank, call_log_name(net->monitor->log, call.hash).text);
    return may_wait ? diagnose_mismatch(net->monitor, call.number, -1) : status;
}

struct running_call check_running_collective(struct net *net, int64_t now) {
    struct started_call call;
    bool is_running = abort_page_started_call(net->monitor->abort_page, &call) && !call.has_ended;
    return (struct running_call){observe(&net->check.collective, is_running ? call.number : 0, now),
                                 call.number, call.hash, -1};
}
