/* The out-of-band allgather and broadcast, and the vote. */
#include "control/oob/oob.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "control/oob/catch_up.h"
#include "control/oob/links.h"

/* Ranks in the same steps arrive within this of each other, sooner than a sleeper wakes. */
#define YIELD_TIME (100 * MICROSECOND)
enum { ALL_RANKS = -1 };

static enum oob_channel channel_of(const struct oob *oob) {
    return oob->split ? OOB_SPLIT : OOB_MAIN;
}

void oob_init(struct oob *oob, struct peers *peers, uint64_t split) {
    oob->peers = peers;
    oob->layout = peers->layout;
    oob->size = peers->layout->size;
    oob->local_rank = peers->layout->local_rank;
    oob->local_size = peers->layout->local_size;
    oob->split = split;
    oob->steps = oob->exchanges = split << SPLIT_SHIFT;
}

static tutti_status keep_error(struct oob *oob, tutti_status status) {
    if (oob->error.status == TUTTI_OK && status != TUTTI_OK)
        oob->error = error_to_send(oob->error_rank, status);
    return error_raise(&oob->error);
}

tutti_status oob_abort(struct oob *oob, tutti_status status) {
    status = keep_error(oob, status);
    if (status == TUTTI_OK || !oob->peers || (oob->split && status == TUTTI_ERR_ABORTED))
        return status;
    /* Only this rank's shortage can fail a communicator that works, as a failure of the system. */
    struct error error = oob->error;
    error.status = oob->split && status_is_shortage(status) ? TUTTI_ERR_SYSTEM : status;
    bool is_own = error.rank == oob->error_rank;
    peers_fail(oob->peers, error, (struct blame){0, &oob->layout->rank, is_own});
    return error_raise(&error);
}

void oob_abort_splits(struct peers *peers, uint64_t first, uint64_t last) {
    context_lock();
    links_abort_splits(peers, first << SPLIT_SHIFT | MIN(last + 1 - first, BIT(SPLIT_SHIFT) - 1));
    context_unlock();
}

static tutti_status refuse_aborted_split(void) {
    return FAIL(TUTTI_ERR_ABORTED, "a rank aborted the communicator during its creation");
}

/* A failure may overtake the result of an exchange that its rank has finished, which is then still
   to come. Otherwise a rank that aborts at once would make the others' creation fail. */
static tutti_status check(void *context) {
    struct oob *oob = context;
    const struct node_state *state = oob->peers->state;
    if (peers_status(oob->peers) != TUTTI_OK) {
        oob->failed_at = oob->failed_at ? oob->failed_at : clock_now();
        if (!oob->is_exchanging || state->failure.exchanges[channel_of(oob)] < oob->exchanges ||
            clock_now() - oob->failed_at > SECOND)
            return error_raise(&state->failure.error);
    }
    for (int i = 0; oob->split && i < 2; i++) {
        uint64_t range = atomic_load(&state->aborted_splits[i]);
        if (oob->split - (range >> SPLIT_SHIFT) < range % BIT(SPLIT_SHIFT))
            return refuse_aborted_split();
    }
    tutti_status status = interrupt_check(oob->interrupt);
    return status == TUTTI_OK ? TUTTI_OK : oob_abort(oob, status);
}

struct deadline oob_deadline(struct oob *oob, int64_t longest) {
    int64_t span = MIN(oob->timeout_ms * MILLISECOND / 2, longest);
    return (struct deadline){clock_now() + span, {check, oob}};
}

/* Of a wait for `rank`. `has_left` was read first, since a rank fails or aborts before that. */
static tutti_status check_wait(struct oob *oob, int rank, bool has_left, int64_t waited) {
    int own = oob->layout->rank;
    tutti_status status = check(oob);
    if (status == TUTTI_OK && has_left) {
        status = FAIL(TUTTI_ERR_PEER_LOST,
                      "rank %d destroyed its communicator, but rank %d needs it for %s", rank, own,
                      oob->what);
        peers_fail(oob->peers, error_of(status), (struct blame){0, &rank, 1});
    } else if (status == TUTTI_OK && catch_up_idle_time(waited) > oob->timeout_ms * MILLISECOND) {
        oob->late_rank = layout_is_local(oob->layout, rank) ? rank : NO_RANK;
        status = FAIL(TUTTI_ERR_TIMEOUT,
                      "rank %d%s kept rank %d waiting in %s for %" PRId64
                      " ms; every rank must make that call",
                      rank, oob->late_rank == NO_RANK ? ", or one that it waits for," : "", own,
                      oob->what, oob->timeout_ms);
    }
    return status;
}

static struct oob_slot *slot_of(const struct oob *oob, int local_rank) {
    return &oob->peers->slots[(int)channel_of(oob) * oob->local_size + local_rank];
}

/* The first local rank of a set that has yet to take the step, or -1. */
static int first_missing(const struct oob *oob, struct rank_set among) {
    int local = rank_set_first(among);
    while (local >= 0 && atomic_load(&slot_of(oob, local)->step) >= oob->steps)
        local = rank_set_next(&among, local + 1);
    return local;
}

/* A barrier of the node. Local rank 0 may be waiting for another node, and knows better who is
   late, so those who wait for it get `slack`. */
static tutti_status step(struct oob *oob, int64_t slack) {
    struct peers *peers = oob->peers;
    struct rank_set all = rank_set_below(oob->local_size);
    tutti_status status = TUTTI_OK;
    atomic_store(&slot_of(oob, oob->local_rank)->step, ++oob->steps);
    if (first_missing(oob, all) < 0)
        peers_wake_sleepers(peers);
    for (int64_t start = clock_now(); status == TUTTI_OK;) {
        uint32_t wakeups = atomic_load(&peers->state->wakeups);
        int left = first_missing(oob, peers_left(peers, oob->layout->node));
        int missing = left >= 0 ? left : first_missing(oob, all);
        if (missing < 0)
            break;
        int64_t waited = clock_now() - start;
        int rank = layout_global_rank(oob->layout, missing);
        if (waited < YIELD_TIME)
            sched_yield();
        else if ((status = check_wait(oob, rank, left >= 0, waited - slack)) == TUTTI_OK)
            peers_sleep(peers, wakeups, INTERRUPT_PERIOD);
        else if (first_missing(oob, all) < 0 && oob->error.status == TUTTI_OK)
            return TUTTI_OK; /* the failure came after the last rank */
    }
    return status;
}

void oob_end_split(struct oob *oob) {
    if (oob->error.status == TUTTI_OK)
        step(oob, 0);
}

/* From one local rank, or from all. Theirs go to `all` by local rank, or by `index` of that. */
static tutti_status node_exchange(struct oob *oob, int root, const char *mine, char *all,
                                  size_t bytes, const int *index) {
    tutti_status status = error_raise(&oob->error);
    for (size_t at = 0; status == TUTTI_OK && (at == 0 || at < bytes); at += OOB_SLOT_BYTES) {
        size_t half = (oob->steps + 1) % 2, piece = min_size(bytes - at, OOB_SLOT_BYTES);
        if (root == ALL_RANKS || root == oob->local_rank)
            memcpy(slot_of(oob, oob->local_rank)->data[half], mine + at, piece);
        TRY(step(oob, root != ALL_RANKS && oob->is_exchanging ? SECOND : 0));
        for (int local = 0; local < oob->local_size; local++) {
            size_t item = root == local ? 0 : (size_t)(index ? index[local] : local);
            if (root == ALL_RANKS || root == local)
                memcpy(all + item * bytes + at, slot_of(oob, local)->data[half], piece);
            /* Only a rank that gave this split up can be in a later one, with other data. */
            if (oob->split && atomic_load(&slot_of(oob, local)->step) >> SPLIT_SHIFT > oob->split)
                TRY(refuse_aborted_split());
        }
    }
done:
    return keep_error(oob, status);
}

/* With the lock. It drops what is left of splits that were given up. */
static struct received_frame *take_message(struct peers *peers, int from, uint64_t subject) {
    for (struct received_frame **at = &peers->messages, *message; (message = *at);) {
        bool is_due = message->frame.subject == subject && message->frame.from == from;
        if (!is_due && (message->frame.subject % OOB_CHANNELS != subject % OOB_CHANNELS ||
                        message->frame.subject >= subject)) {
            at = &message->next;
            continue;
        }
        *at = message->next;
        if (is_due)
            return message;
        free(message);
    }
    return NULL;
}

static uint64_t subject_of(const struct oob *oob) {
    return oob->exchanges * OOB_CHANNELS + channel_of(oob);
}

static int leader_at(const struct oob *oob, int edge) {
    return layout_ranks(oob->layout, tree_neighbour(oob->layout, oob->layout->node, edge))[0];
}

/* Each node has zeros wherever another has data. A parent sees better who is missing. */
static tutti_status receive_and_merge(struct oob *oob, int edge, unsigned char *data,
                                      size_t bytes) {
    struct peers *peers = oob->peers;
    int rank = leader_at(oob, edge);
    struct received_frame *message = NULL;
    tutti_status status = TUTTI_OK;
    int64_t checked = clock_now(), start = checked + (edge == 0 ? SECOND / 2 : 0);
    context_lock();
    while (status == TUTTI_OK && !(message = take_message(peers, rank, subject_of(oob)))) {
        bool has_left = links_find(peers, rank)->is_gone && peers_has_left(peers, rank);
        if (clock_now() - checked < MILLISECOND) {
            context_wait(INTERRUPT_PERIOD / 10);
            continue;
        }
        context_unlock();
        status = check_wait(oob, rank, has_left, (checked = clock_now()) - start);
        context_lock();
    }
    context_unlock();
    if (message && message->frame.bytes != bytes)
        status = oob_abort(oob, FAIL(TUTTI_ERR_MISMATCH, "rank %d sent a malformed message", rank));
    for (size_t i = 0; message && status == TUTTI_OK && i < bytes; i++)
        data[i] |= message->body[i];
    free(message);
    return status;
}

static void send_on(struct oob *oob, int edge, const void *data, size_t bytes) {
    context_lock();
    link_send(links_find(oob->peers, leader_at(oob, edge)), FRAME_OOB, subject_of(oob), data,
              bytes);
    context_unlock();
}

static tutti_status tree_merge(struct oob *oob, void *data, size_t bytes) {
    tutti_status status = TUTTI_OK;
    if (bytes > FRAME_MAX_BYTES)
        return oob_abort(oob, FAIL(TUTTI_ERR_LENGTH, "%zu bytes are too many to exchange", bytes));
    for (int edge = 1; edge <= tree_children(oob->layout); edge++)
        TRY(receive_and_merge(oob, edge, data, bytes));
    if (oob->layout->node > 0) {
        send_on(oob, 0, data, bytes);
        TRY(receive_and_merge(oob, 0, data, bytes));
    }
    for (int edge = 1; edge <= tree_children(oob->layout); edge++)
        send_on(oob, edge, data, bytes);
done:
    return status;
}

static tutti_status merge_nodes(struct oob *oob, void *data, size_t bytes) {
    if (oob->layout->nodes == 1 || oob->error.status != TUTTI_OK)
        return error_raise(&oob->error);
    oob->exchanges++;
    oob->is_exchanging = true;
    if (oob->local_rank == 0)
        keep_error(oob, tree_merge(oob, data, bytes));
    tutti_status status = node_exchange(oob, 0, data, data, bytes, NULL);
    oob->is_exchanging = false;
    if (status == TUTTI_OK)
        atomic_store(&oob->peers->exchanges[channel_of(oob)], oob->exchanges);
    return status;
}

/* Every rank must make the same calls of it, so one that has failed by itself goes on to a vote. */
static tutti_status use_bootstrap(struct oob *oob, const void *mine, void *all, size_t bytes) {
    if (oob->is_bootstrap_broken)
        return error_raise(&oob->error);
    tutti_status status =
        oob->bootstrap.allgather(oob->bootstrap.context, mine, all, bytes, oob->timeout_ms);
    oob->is_bootstrap_broken = status != TUTTI_OK;
    return status == TUTTI_OK ? TUTTI_OK : keep_error(oob, status);
}

tutti_status oob_allgather(struct oob *oob, enum oob_scope scope, const void *mine, void *all,
                           size_t bytes) {
    if (scope == OOB_ALL && oob->bootstrap.allgather)
        return use_bootstrap(oob, mine, all, bytes);
    const struct layout *layout = oob->layout;
    if (scope == OOB_NODE)
        return node_exchange(oob, ALL_RANKS, mine, all, bytes, NULL);
    node_exchange(oob, ALL_RANKS, mine, all, bytes, layout_ranks(layout, layout->node));
    for (int rank = 0; rank < layout->size; rank++)
        if (!layout_is_local(layout, rank))
            memset((char *)all + (size_t)rank * bytes, 0, bytes);
    return merge_nodes(oob, all, (size_t)layout->size * bytes);
}

static tutti_status broadcast_by_allgather(struct oob *oob, int root, void *data, size_t bytes) {
    char *all = calloc((size_t)oob->size, bytes);
    if (!all)
        return oob_abort(oob, error_from_errno("allocate a set-up message"));
    tutti_status status = use_bootstrap(oob, data, all, bytes);
    memcpy(data, all + (size_t)root * bytes, bytes);
    free(all);
    return status;
}

tutti_status oob_broadcast(struct oob *oob, enum oob_scope scope, int root, void *data,
                           size_t bytes) {
    if (scope == OOB_NODE)
        return node_exchange(oob, root, data, data, bytes, NULL);
    if (oob->bootstrap.allgather)
        return broadcast_by_allgather(oob, root, data, bytes);
    if (layout_is_local(oob->layout, root))
        node_exchange(oob, oob->layout->local_rank_of[root], data, data, bytes, NULL);
    else
        memset(data, 0, bytes);
    return merge_nodes(oob, data, bytes);
}

struct ballot {
    int64_t status;
    uint64_t what; /* a hash */
    unsigned char note[OOB_MAX_NOTE_BYTES];
};

static tutti_status explain_difference(struct oob *oob, enum oob_scope scope, const char *what,
                                       int other) {
    tutti_status status;
    struct phrase words[] = {phrase_of("%s", what), phrase_of("%s", what)};
    int ranks[] = {0, other};
    for (int i = 0; i < 2; i++) {
        TRY(oob_broadcast(oob, scope, ranks[i], &words[i], sizeof words[i]));
        ranks[i] = scope == OOB_NODE ? layout_global_rank(oob->layout, ranks[i]) : ranks[i];
    }
    status = FAIL(TUTTI_ERR_LENGTH, "rank %d called %.175s, but rank %d called %.175s", ranks[0],
                  words[0].text, ranks[1], words[1].text);
done:
    return status;
}

/* Errors travel only when there are any. */
tutti_status oob_agree(struct oob *oob, enum oob_scope scope, tutti_status mine, const char *what,
                       const void *note, void *notes, size_t bytes) {
    static const unsigned char key[SIPHASH_KEY_BYTES];
    struct ballot own = {mine, what ? siphash(key, what, strlen(what)) : 0, {0}}, first;
    char on_stack[64 * sizeof own];
    struct error error = error_of_rank(oob->error_rank, mine);
    int size = scope == OOB_NODE ? oob->local_size : oob->size, failing = -1, differing = -1;
    size_t each = offsetof(struct ballot, note) + round_up(bytes, sizeof own.what);
    char *all = (size_t)size * each > sizeof on_stack ? calloc((size_t)size, each) : on_stack;
    tutti_status status;
    if (!all)
        return oob_abort(oob, error_from_errno("allocate the ranks' votes"));
    memcpy(own.note, note ? note : "", bytes);
    TRY(oob_allgather(oob, scope, &own, all, each));
    memcpy(&first, all, each);
    for (int rank = size - 1; rank >= 0; rank--) {
        memcpy(&own, all + (size_t)rank * each, each);
        failing = own.status != TUTTI_OK ? rank : failing;
        differing = own.what != first.what ? rank : differing;
        if (bytes > 0)
            memcpy((char *)notes + (size_t)rank * bytes, own.note, bytes);
    }
    if (failing >= 0)
        TRY(oob_broadcast(oob, scope, failing, &error, sizeof error));
    TRY(error_raise(&error));
    if (differing >= 0)
        status = explain_difference(oob, scope, what ? what : "", differing);
done:
    free(all == on_stack ? NULL : all);
    return status;
}

tutti_status oob_node_share_fd(struct oob *oob, int owner, int *descriptor) {
    uint64_t subject = inbox_subject(oob->steps, INBOX_MEMORY);
    tutti_status status = TUTTI_OK;
    struct deadline deadline = oob_deadline(oob, INT64_MAX);
    for (int local = 0; owner == oob->local_rank && local < oob->local_size; local++)
        if (local != owner && status == TUTTI_OK)
            status = peers_send_descriptor(oob->peers, layout_global_rank(oob->layout, local),
                                           subject, *descriptor, deadline);
    status = oob_node_vote(oob, status);
    if (status == TUTTI_OK && owner != oob->local_rank)
        status = oob_abort(oob, process_take_descriptor(&oob->peers->handler, subject, descriptor));
    return status;
}
