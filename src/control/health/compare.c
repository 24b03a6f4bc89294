/* Finds a mismatch afterwards, from the digests in the ranks' histories. Of two ranks, the one that
   is ahead compares. It also finds a rank that left without making a call. */
#include <inttypes.h>

#include "control/health/explain.h"
#include "control/health/inquest.h"

/* The lowest number among the samples at which the digests differ, or else `known`. */
static uint64_t narrow(const struct history *history, const struct samples *samples,
                       uint64_t stride, uint64_t known) {
    uint64_t digest;
    for (uint64_t i = 0; i < samples->count && i < SAMPLES; i++) {
        uint64_t number = samples->newest - i * stride;
        if (number < known && history_digest(history, number, &digest) &&
            (uint32_t)digest != samples->digests[i])
            known = number;
    }
    return known;
}

static void compare_collectives(struct monitor *monitor, int peer, struct testimony *other) {
    const struct history *history = &monitor_seat(monitor)->history;
    uint64_t call = narrow(history, &other->recent, 1, UINT64_MAX);
    if (call == UINT64_MAX)
        return;
    call = narrow(history, &other->spaced, SAMPLES, call);
    if (inquest_ask(monitor, peer, call, other))
        call = narrow(history, &other->recent, 1, call);
    tutti_private_error("rank %d and rank %d made different calls, at call %" PRIu64
                        " or before; TUTTI_STRICT=on finds the first",
                        peer, monitor->layout->rank, call);
    inquest_on_mismatch(monitor, call, peer);
}

static void describe_end(const struct testimony *testimony, int rank, bool sends, int peer,
                         struct text *text) {
    if (!testimony->has_last || testimony->last.kind != (sends ? SEND : RECV) ||
        testimony->last.root != peer)
        return;
    text_add(text, "; rank %d called ", rank);
    testimony_describe_last(testimony, text);
}

/* This rank's sends or receives, as far as the peer has come with the other end. */
static void compare_line(struct monitor *monitor, const struct testimony *own, bool sends, int peer,
                         const struct testimony *other) {
    char sentence[ERROR_TEXT_SIZE];
    const struct seat *seat = monitor_seat(monitor);
    int rank = monitor->layout->rank,
        pair[] = {rank < peer ? rank : peer, rank < peer ? peer : rank};
    uint64_t ours = own->transfers[sends][peer], theirs = other->transfers[!sends][rank], hash = 0;
    if (own->has_captured || other->has_captured || ours == theirs || theirs == 0 ||
        testimony_is_ahead(other, peer, own, rank, !sends))
        return;
    bool is_on_record =
        history_past_line(&seat->history, sends, peer, (uint32_t)theirs, &ours, &hash);
    if (is_on_record ? ours == theirs : testimony_is_ahead(own, rank, other, peer, sends))
        return;
    struct testimony then = {0};
    then.has_last = is_on_record && journal_find(&seat->journal, hash, &then.last);
    then.last.kind = sends ? SEND : RECV;
    then.last.root = peer;
    struct text text = text_over(sentence, sizeof sentence);
    text_add(
        &text,
        "the sends of rank %d and the receives of rank %d differ in count or type, at transfer "
        "%" PRIu32 " or before",
        sends ? rank : peer, sends ? peer : rank, (uint32_t)theirs);
    describe_end(&then, rank, sends, peer, &text);
    describe_end(other, peer, !sends, rank, &text);
    monitor_blame(monitor, FAIL(TUTTI_ERR_MISMATCH, "%s", sentence), (struct blame){0, pair, 2});
}

static void check_departure(struct monitor *monitor, const struct testimony *own, int peer,
                            const struct testimony *other) {
    char sentence[ERROR_TEXT_SIZE];
    int rank = monitor->layout->rank;
    uint64_t made = other->begun[ENGAGED_IN_CALLS];
    bool lacks_call = own->waits[0].is_waiting && own->begun[ENGAGED_IN_CALLS] > made;
    bool lacks_send = own->waits[1].is_waiting && monitor->layout->size <= TABLED_RANKS &&
                      testimony_is_ahead(own, rank, other, peer, false);
    if (own->has_captured || other->has_captured || !(lacks_call || lacks_send))
        return;
    struct text text = text_over(sentence, sizeof sentence);
    explain_who(&text, monitor->members, &peer, 1);
    text_add(&text, " destroyed its communicator, but rank %d needs it for ", rank);
    if (lacks_call)
        text_add(&text, "call %" PRIu64, made + 1);
    else
        text_add(&text, "a receive");
    monitor_blame(monitor, FAIL(TUTTI_ERR_PEER_LOST, "%s", sentence),
                  (struct blame){lacks_call ? made + 1 : 0, &peer, 1});
}

static bool is_linked_to(const struct layout *layout, int node) {
    return node == layout->node || node == tree_parent(layout->node) ||
           tree_parent(node) == layout->node;
}

void patrol_compare(struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    bool has_tables = layout->size <= TABLED_RANKS;
    struct testimony own, other;
    if (!atomic_load(&monitor->relay.shares_histories))
        return;
    board_glance(monitor->board, layout, layout->rank, &own);
    for (int peer = 0; peer < layout->size && atomic_load(&monitor->failure) == TUTTI_OK; peer++) {
        if (peer == layout->rank || !(has_tables || is_linked_to(layout, layout->node_of[peer])))
            continue;
        board_glance(monitor->board, layout, peer, &other);
        for (int sends = 0; sends < 2 && has_tables && other.is_heard; sends++)
            compare_line(monitor, &own, sends, peer, &other);
        if (other.is_heard)
            compare_collectives(monitor, peer, &other);
        if (other.is_final)
            check_departure(monitor, &own, peer, &other);
    }
}
