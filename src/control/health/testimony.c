/* Takes a rank's testimony, and puts it into words. */
#include "control/health/testimony.h"

#include <inttypes.h>

#include "control/health/board.h"

static void take_wait(const struct seat *seat, const struct stalled_wait *wait,
                      struct told_wait *told) {
    if (wait->since == 0)
        return;
    told->number = wait->number;
    told->places = wait->places;
    told->peer = (int32_t)wait->peer;
    told->is_waiting = true;
    told->is_described = journal_find(&seat->journal, wait->hash, &told->call);
}

static void take_history(const struct seat *seat, struct testimony *testimony) {
    const struct history *history = &seat->history;
    for (int i = 0; i < ENGAGEMENTS; i++)
        testimony->begun[i] = HISTORY_GET(history->begun[i]);
    for (int sends = 0; sends < 2; sends++)
        for (int peer = 0; peer < TABLED_RANKS; peer++)
            testimony->transfers[sends][peer] = HISTORY_GET(history->transfers[sends][peer]);
    testimony->has_captured = HISTORY_GET(history->captured_from) != 0;
    testimony->has_last =
        journal_find(&seat->journal, HISTORY_GET(history->last_hash), &testimony->last);
    if (testimony->has_last && testimony->last.kind == SEND) {
        testimony->last.kind = HISTORY_GET(history->last_kind) == RECV ? RECV : SEND;
        testimony->last.root = HISTORY_GET(history->last_peer);
    }
}

/* Only a kernel of ours knows the number of a call in a replay. */
static void take_answer(const struct seat *seat, const struct stalled_wait *wait, int ranks,
                        struct testimony *testimony) {
    bool has_started = testimony->started.number == testimony->asked;
    uint64_t hash = has_started ? testimony->started.hash : wait->hash;
    bool is_known = has_started || history_hash(&seat->history, testimony->asked, &hash) ||
                    (wait->since && wait->places && wait->number == testimony->asked);
    testimony->has_answer = is_known && journal_find(&seat->journal, hash, &testimony->answer);
    uint64_t digest = testimony->answer.counts_digest;
    testimony->has_counts = testimony->has_answer && digest != 0 &&
                            history_counts(&seat->history, digest, ranks, testimony->counts);
}

void testimony_take(const struct board *board, const struct layout *layout, int place,
                    uint64_t asked, int64_t alive_since, struct testimony *testimony) {
    const struct seat *seat = &board->seats[place];
    struct stall stall;
    memset(testimony, 0, sizeof *testimony);
    testimony->asked = asked;
    testimony->is_heard = true;
    testimony->is_final = testimony->has_left = atomic_load(&board->left) >> place & 1;
    seqlock_read(seat->stall, &stall, sizeof stall);
    testimony->has_stopped = !testimony->has_left && stall_alive_at(&stall) < alive_since;
    take_wait(seat, &stall.waits[0], &testimony->waits[0]);
    take_wait(seat, &stall.waits[1], &testimony->waits[1]);
    take_history(seat, testimony);
    /* Asked afterwards, so that the counts are those with which the rank is engaged. */
    if (stall.engagement == HISTORY_GET(seat->history.engagement))
        testimony->engagement = stall.engagement;
    testimony->started = stall.started;
    if (asked > 0)
        take_answer(seat, &stall.waits[0], layout->size, testimony);
}

bool testimony_awaits(const struct told_wait *wait, const struct layout *layout, int rank,
                      int peer) {
    bool is_neighbour = layout->node_of[rank] == layout->node_of[peer];
    return wait->is_waiting && (wait->peer == peer ||
                                (is_neighbour && wait->places >> layout->local_rank_of[peer] & 1));
}

static void describe_transfer(const struct signature *call, const char *name, int peer,
                              struct text *text) {
    text_add(text, "%s(", name);
    signature_describe(call, NULL, text);
    text_add(text, ", peer %d)", peer);
}

/* A kernel does not say which way its transfer goes, but the rank may have used only one. */
static const char *direction_of(const struct testimony *testimony, int peer) {
    const struct signature *last = &testimony->last;
    if (testimony->transfers[0][peer % TABLED_RANKS] == 0)
        return testimony->transfers[1][peer % TABLED_RANKS] == 0 ? "send or recv" : "send";
    if (testimony->transfers[1][peer % TABLED_RANKS] == 0)
        return "recv";
    bool is_last = testimony->engagement && (last->kind == SEND || last->kind == RECV) &&
                   last->root == peer && last->count == testimony->waits[1].call.count;
    return is_last ? collectives[last->kind].name : "send or recv";
}

void testimony_describe_wait(const struct testimony *testimony, struct text *text) {
    const struct told_wait *wait = &testimony->waits[!testimony->waits[0].is_waiting];
    enum engagement engagement = testimony_engagement(testimony);
    if (engagement == ENGAGED_IN_ALLOCATION)
        text_add(text, "an allocation or registration");
    else if (engagement == ENGAGED_IN_SPLIT)
        text_add(text, "a split");
    else if (!wait->is_waiting)
        return;
    else if (!wait->is_described)
        text_add(text, "a call that is no longer on record");
    else if (wait->number > 0 || wait->peer < 0)
        signature_describe(&wait->call, NULL, text);
    else
        describe_transfer(&wait->call, direction_of(testimony, wait->peer), wait->peer, text);
}

void testimony_describe_last(const struct testimony *testimony, struct text *text) {
    const struct signature *last = &testimony->last;
    if (!testimony->has_last) {
        text_add(text, "no call");
    } else if (last->kind == SEND || last->kind == RECV) {
        describe_transfer(last, collectives[last->kind].name, last->root, text);
    } else {
        if (!testimony->has_captured)
            text_add(text, "call %" PRIu64 ", ", testimony->begun[ENGAGED_IN_CALLS]);
        signature_describe(last, NULL, text);
    }
}
