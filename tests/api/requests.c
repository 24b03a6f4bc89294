/* Requests: matching by tag, timeouts that run only for a waiter, and their ends. */
#include <stdatomic.h>
#include <stdlib.h>

#include "api/suite.h"
#include "support/clock.h"
#include "support/fatal.h"
#include "support/random.h"

/* Counts that travel in a header, eagerly, and only once they are accepted. */
enum { TINY = 5, SHORT = 3000, LARGE = 1200001 };

struct message {
    tutti_transfer transfer;
    tutti_request *request;
    int seed;
    _Atomic bool has_ended;
};

static void note_end(void *message) {
    atomic_store(&((struct message *)message)->has_ended, true);
}

static void prepare(struct message *message, bool sends, int peer, int tag, size_t count,
                    int seed) {
    int32_t *values = malloc(count * sizeof *values + 1);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = sends ? seed * 7919 + (int32_t)i : -1;
    *message = (struct message){{values, count, TUTTI_I32, peer, tag, sends}, .seed = seed};
}

static void start(struct rank *rank, struct message *message, bool sends, int peer, int tag,
                  size_t count, int seed) {
    prepare(message, sends, peer, tag, count, seed);
    CHECK_OK(tutti_request_start(rank->comm, &message->transfer, 1, note_end, message,
                                 &message->request));
}

static void verify(struct message *message) {
    const int32_t *values = message->transfer.data;
    for (size_t i = 0; i < message->transfer.count; i++)
        CHECK_THAT(values[i] == message->seed * 7919 + (int32_t)i, "tag %d has %d at %zu",
                   message->transfer.tag, values[i], i);
    free(message->transfer.data);
}

/* `done` runs after a wait has returned, and needs the message. */
static void finish(struct message *message, tutti_status status) {
    CHECK_STATUS(tutti_request_wait(message->request), status);
    while (!atomic_load(&message->has_ended))
        clock_sleep_ms(0);
    tutti_request_destroy(message->request);
    if (status == TUTTI_OK)
        verify(message);
    else
        free(message->transfer.data);
}

static void transfer(struct rank *rank, bool sends, int peer, int tag, size_t count, int seed) {
    struct message message;
    start(rank, &message, sends, peer, tag, count, seed);
    finish(&message, TUTTI_OK);
}

/* Each rank sends to each, itself too. The receives come in another order of tags, before the sends
   or after them. */
static void any_order(struct rank *rank) {
    enum { TAGS = 4, EACH = 3, RANKS = 3, MESSAGES = RANKS * TAGS * EACH };
    static const size_t counts[] = {0, TINY, 52, 53, SHORT, 65536, 65537, LARGE / 4};
    static const int tags[TAGS] = {0, 1, -1, INT32_MAX};
    struct message messages[2][MESSAGES];
    for (int round = 0; round < 4; round++) {
        const uint64_t shift = random_below(&rank->own_random, TAGS);
        const bool sends_first = random_below(&rank->own_random, 2);
        for (int i = 0; i < 2 * MESSAGES; i++) {
            const bool sends = (i < MESSAGES) == sends_first;
            const int at = i % MESSAGES, peer = at % RANKS, number = at / RANKS % EACH;
            const int tag = (int)((at / RANKS / EACH + (sends ? 0 : shift)) % TAGS);
            const int seed = (sends ? rank->index : peer) * 100 + tag * EACH + number + round;
            start(rank, &messages[sends][at], sends, peer, tags[tag], counts[seed % LENGTH(counts)],
                  seed);
        }
        batch_run(rank, &(struct call){ALLREDUCE, MANY, .type = TUTTI_I32}, 1);
        for (int i = 0; i < 2 * MESSAGES; i++)
            finish(&messages[i % 2][i / 2], TUTTI_OK);
    }
}

static void several_in_one(struct rank *rank) {
    struct message messages[4];
    tutti_transfer transfers[4];
    tutti_request *request;
    for (int i = 0; i < 4; i++) {
        const int tag = i == 1 || i == 2;
        prepare(&messages[i], i < 2, 1 - rank->index, tag, tag ? LARGE : TINY, tag);
        transfers[i] = messages[i].transfer;
    }
    for (size_t count = 0; count <= 4; count += 4) {
        CHECK_OK(tutti_request_start(rank->comm, transfers, count, NULL, NULL, &request));
        CHECK_OK(tutti_request_wait(request));
        tutti_request_destroy(request);
    }
    for (int i = 0; i < 4; i++)
        verify(&messages[i]);
}

/* Far more than the window in all, so the credits must come back. */
static void short_sends_need_no_receive(struct rank *rank) {
    for (int i = 0; i < 300; i++) {
        if (rank->index == 0)
            transfer(rank, true, 1, 0, SHORT, i);
        rank_barrier(rank);
        if (rank->index == 1)
            transfer(rank, false, 0, 0, SHORT, i);
    }
}

/* The standing receive makes rank 1 read all that comes. */
static void a_sender_cannot_run_far_ahead(struct rank *rank) {
    enum { SENDS = 200 };
    struct message messages[SENDS] = {0}, stop;
    if (rank->index == 1)
        start(rank, &stop, false, 0, 1, TINY, 0);
    for (int i = 0; i < SENDS && rank->index == 0; i++)
        start(rank, &messages[i], true, 1, 0, SHORT, i);
    if (rank->index == 0)
        transfer(rank, true, 1, 1, TINY, 0);
    else
        finish(&stop, TUTTI_OK);
    CHECK(rank->index == 1 || !messages[SENDS / 2].has_ended);
    rank_barrier(rank);
    for (int i = 0; i < SENDS; i++)
        rank->index == 0 ? finish(&messages[i], TUTTI_OK) : transfer(rank, false, 0, 0, SHORT, i);
}

static void join_with_timeout(struct rank *rank, int64_t timeout_ms) {
    tutti_config config = rank_config();
    config.timeout_ms = timeout_ms;
    CHECK_OK(rank_try_join(rank, &config));
}

static void nobody_waits(struct rank *rank) {
    struct message receive, send;
    join_with_timeout(rank, 1000);
    if (rank->index == 0) {
        start(rank, &receive, false, 1, 1, TINY, 1);
        start(rank, &send, true, 1, 2, LARGE, 2);
    }
    clock_sleep_ms(1400);
    rank_barrier(rank);
    CHECK_OK(tutti_barrier(rank->comm, NULL));
    if (rank->index == 0) {
        finish(&receive, TUTTI_OK);
        finish(&send, TUTTI_OK);
    } else {
        transfer(rank, true, 0, 1, TINY, 1);
        transfer(rank, false, 0, 2, LARGE, 2);
    }
    rank_leave(rank);
}

/* Messages with another tag do not keep it waiting. */
static void somebody_waits(struct rank *rank) {
    struct message message;
    if (rank->index == 0) {
        start(rank, &message, false, 1, 7, TINY, 0);
        CHECK_OK(tutti_request_set_timeout(message.request, 100));
        finish(&message, TUTTI_ERR_TIMEOUT);
    }
    for (int i = 0; rank->index == 1 && tutti_comm_status(rank->comm) == TUTTI_OK; i++) {
        static int32_t value;
        tutti_request *request;
        CHECK(i < 2000);
        tutti_request_start(rank->comm, &(tutti_transfer){&value, 1, TUTTI_I32, 0, 0, true}, 1,
                            NULL, NULL, &request);
        tutti_request_destroy(request);
        clock_sleep_ms(5);
    }
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_TIMEOUT);
    CHECK_ERROR_SAYS("rank 1 kept rank 0 waiting in recv(5 x i32, tag 7, peer 1) for 100 ms");
}

static void counts_differ(struct rank *rank) {
    const size_t count = *(const size_t *)rank->data;
    struct message message, bystander;
    start(rank, &bystander, false, 1 - rank->index, 9, TINY, 0);
    rank_barrier(rank);
    start(rank, &message, rank->index == 0, 1 - rank->index, 3, count + (size_t)rank->index, 0);
    finish(&bystander, TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("rank 0 called send(%zu x i32, tag 3, peer 1), rank 1 called recv(%zu x i32, "
                     "tag 3, peer 0)",
                     count, count + 1);
    finish(&message, rank->index == 0 && count == TINY ? TUTTI_OK : TUTTI_ERR_MISMATCH);
}

static void a_peer_leaves(struct rank *rank) {
    const bool waits = rank->data;
    struct message standing;
    if (rank->index == 0)
        start(rank, &standing, false, 1, 1, TINY, 0);
    if (rank->index == 0 && waits)
        CHECK_OK(tutti_request_set_timeout(standing.request, 0));
    rank_barrier(rank);
    if (rank->index == 1) {
        transfer(rank, true, 0, 2, SHORT, 5);
        rank_leave(rank);
        return;
    }
    while (!atomic_load(&standing.has_ended))
        clock_sleep_ms(1);
    finish(&standing, TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("rank 1 destroyed its communicator, but rank 0 needs it for recv(5 x i32");
    CHECK_STATUS(tutti_comm_status(rank->comm), waits ? TUTTI_ERR_PEER_LOST : TUTTI_OK);
    if (!waits)
        transfer(rank, false, 1, 2, SHORT, 5);
}

static void destroy_delivers_sends(struct rank *rank) {
    struct message message;
    if (rank->index == 0) {
        start(rank, &message, true, 1, 0, LARGE, 1);
        rank_leave(rank);
        finish(&message, TUTTI_OK);
    } else {
        clock_sleep_ms(50);
        transfer(rank, false, 0, 0, LARGE, 1);
    }
}

static void destroy_ends_what_is_unmatched(struct rank *rank) {
    struct message receive, send;
    const int next = (rank->index + 1) % rank->size;
    start(rank, &receive, false, next, 1, TINY, 0);
    start(rank, &send, true, next, 2, LARGE, 0);
    rank_leave(rank);
    finish(&receive, TUTTI_ERR_ABORTED);
    finish(&send, TUTTI_ERR_PEER_LOST);
}

static void refusals(struct rank *rank) {
    int32_t value = 0;
    tutti_request *request;
    const tutti_transfer good = {&value, 1, TUTTI_I32, 0, 0, false};
    tutti_transfer pair[] = {good, good};
    if (rank->device != TUTTI_HOST) {
        CHECK_STATUS(tutti_request_start(rank->comm, pair, 1, NULL, NULL, &request),
                     TUTTI_ERR_UNSUPPORTED);
        return;
    }
    pair[1].peer = rank->size;
    CHECK_STATUS(tutti_request_start(rank->comm, pair, 2, NULL, NULL, &request), TUTTI_ERR_RANK);
    CHECK(!request);
    pair[1] = (tutti_transfer){NULL, 1, TUTTI_I32, 0, 0, true};
    CHECK_STATUS(tutti_request_start(rank->comm, pair, 2, NULL, NULL, &request),
                 TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_request_start(rank->comm, NULL, 1, NULL, NULL, &request),
                 TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_request_start(rank->comm, pair, 1, NULL, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_request_wait(NULL), TUTTI_ERR_ARGUMENT);
    transfer(rank, rank->index == 0, 1 - rank->index, 0, TINY, 1);
    CHECK_STATUS(tutti_send(rank->comm, &value, 1, TUTTI_I32, 0, NULL), TUTTI_ERR_USAGE);
}

static void against_an_ordered_send(struct rank *rank) {
    struct message message;
    if (rank->index == 1) {
        start(rank, &message, false, 0, 0, TINY, 0);
        finish(&message, TUTTI_ERR_MISMATCH);
        return;
    }
    prepare(&message, true, 1, 0, TINY, 0);
    CHECK_OK(tutti_send(rank->comm, message.transfer.data, TINY, TUTTI_I32, 1, NULL));
    CHECK(tutti_request_start(rank->comm, &message.transfer, 1, NULL, NULL, &message.request) !=
          TUTTI_OK);
    CHECK_STATUS(tutti_barrier(rank->comm, NULL), TUTTI_ERR_MISMATCH);
    verify(&message);
}

/* Rank 0 takes every rank's messages, its own too, whether they come before the receives or after.
   It finds out who sent each, and gets each sender's in order. */
static void any_source(struct rank *rank) {
    enum { RANKS = 3, EACH = 3, TAG = 4 };
    static const size_t counts[] = {TINY, SHORT, LARGE};
    struct message sends[EACH], receives[RANKS * EACH], other;
    for (int round = 0; round < 6; round++) {
        const bool sends_first = round % 2;
        const size_t count = counts[round / 2];
        int seen[RANKS] = {0};
        if (rank->index == 0)
            start(rank, &other, false, TUTTI_ANY_SOURCE, TAG + 1, TINY, 9);
        for (int phase = 0; phase < 2; phase++) {
            for (int i = 0; phase != sends_first && i < EACH; i++)
                start(rank, &sends[i], true, 0, TAG, count, rank->index * EACH + i);
            for (int i = 0; phase == sends_first && rank->index == 0 && i < RANKS * EACH; i++)
                start(rank, &receives[i], false, TUTTI_ANY_SOURCE, TAG, count, 0);
            rank_barrier(rank);
        }
        for (int i = 0; rank->index == 0 && i < RANKS * EACH; i++) {
            CHECK_OK(tutti_request_wait(receives[i].request));
            const int source = tutti_request_peer(receives[i].request, 0);
            CHECK(source >= 0 && source < RANKS && seen[source] < EACH);
            CHECK(tutti_request_peer(receives[i].request, 1) == -1);
            receives[i].seed = source * EACH + seen[source]++;
            finish(&receives[i], TUTTI_OK);
        }
        for (int i = 0; i < EACH; i++)
            finish(&sends[i], TUTTI_OK);
        CHECK(rank->index != 0 || tutti_request_peer(other.request, 0) == -1);
        rank_barrier(rank);
        if (rank->index == 1 + round % 2)
            transfer(rank, true, 0, TAG + 1, TINY, 9);
        if (rank->index == 0)
            finish(&other, TUTTI_OK);
    }
}

static void the_older_receive_wins(struct rank *rank) {
    static const int sources[] = {1, TUTTI_ANY_SOURCE, 1, TUTTI_ANY_SOURCE};
    struct message receives[4];
    for (int i = 0; rank->index == 0 && i < 4; i++)
        start(rank, &receives[i], false, sources[i], 0, TINY, i);
    rank_barrier(rank);
    for (int i = 0; i < 4; i++)
        if (rank->index == 0)
            finish(&receives[i], TUTTI_OK);
        else
            transfer(rank, true, 0, 0, TINY, i);
}

enum ending { ALL_LEAVE, IT_LEAVES, IT_ABORTS, IT_TIMES_OUT };

static void no_source_sends(struct rank *rank) {
    static const tutti_status statuses[] = {TUTTI_ERR_PEER_LOST, TUTTI_ERR_ABORTED,
                                            TUTTI_ERR_ABORTED, TUTTI_ERR_TIMEOUT};
    const enum ending ending = *(const enum ending *)rank->data;
    struct message message;
    tutti_request *refused;
    CHECK_STATUS(tutti_request_start(rank->comm,
                                     &(tutti_transfer){.peer = TUTTI_ANY_SOURCE, .sends = true}, 1,
                                     NULL, NULL, &refused),
                 TUTTI_ERR_RANK);
    rank_barrier(rank);
    if (rank->index == 0) {
        start(rank, &message, false, TUTTI_ANY_SOURCE, 7, TINY, 0);
        if (ending == IT_LEAVES)
            rank_leave(rank);
        else if (ending == IT_ABORTS)
            tutti_comm_abort(rank->comm);
        else if (ending == IT_TIMES_OUT)
            CHECK_OK(tutti_request_set_timeout(message.request, 50));
        finish(&message, statuses[ending]);
        if (ending == IT_TIMES_OUT)
            CHECK_ERROR_SAYS("rank 0 waited in recv(5 x i32, tag 7) from any source for 50 ms");
    } else if (ending == ALL_LEAVE) {
        rank_leave(rank);
    }
    rank_barrier(rank);
}

/* Rank 0 makes a wait that is under way longer, and then the next one shorter. */
static void a_changed_timeout(struct rank *rank) {
    struct message message;
    CHECK_STATUS(tutti_comm_set_timeout(rank->comm, 0), TUTTI_ERR_ARGUMENT);
    rank_barrier(rank);
    if (rank->index == 0) {
        CHECK_OK(tutti_comm_set_timeout(rank->comm, 500));
        start(rank, &message, false, 1, 0, TINY, 1);
        CHECK_OK(tutti_request_set_timeout(message.request, 0));
        CHECK_OK(tutti_comm_set_timeout(rank->comm, INT64_MAX));
        CHECK_OK(tutti_barrier(rank->comm, NULL));
        finish(&message, TUTTI_OK);
        CHECK_OK(tutti_comm_set_timeout(rank->comm, 70));
        CHECK_STATUS(tutti_barrier(rank->comm, NULL), TUTTI_ERR_TIMEOUT);
        CHECK_ERROR_SAYS("rank 1 kept rank 0 waiting in barrier() for 70 ms");
    } else {
        clock_sleep_ms(700);
        transfer(rank, true, 0, 0, TINY, 1);
        CHECK_OK(tutti_barrier(rank->comm, NULL));
    }
    rank_barrier(rank);
}

#define ENDING(name)                                                                               \
    .data = &(const enum ending) {                                                                 \
        name                                                                                       \
    }
#define OWN (HOST_ONLY | OWN_COMM)

const struct test request_tests[] = {
    {"request: tags in any order", any_order, 3, .flags = OWN | LIGHT},
    {"request: several transfers", several_in_one, 2, .flags = OWN},
    {"request: short sends need no receive", short_sends_need_no_receive, 2, .flags = OWN},
    {"request: a sender cannot run far ahead", a_sender_cannot_run_far_ahead, 2, .flags = OWN},
    {"request: no timeout while nobody waits", nobody_waits, 2, .flags = HOST_ONLY | NO_COMM},
    {"request: a timeout", somebody_waits, 2, OWN, .settings = QUIET},
    {"request: short counts differ", counts_differ, 2, OWN, QUIET, .data = &(const size_t){TINY}},
    {"request: long counts differ", counts_differ, 2, OWN, QUIET, .data = &(const size_t){LARGE}},
    {"request: a peer leaves", a_peer_leaves, 2, .flags = OWN},
    {"request: an awaited peer leaves", a_peer_leaves, 2, OWN, QUIET, .data = "waits"},
    {"request: destroy delivers sends", destroy_delivers_sends, 2, .flags = OWN},
    {"request: destroy ends what is unmatched", destroy_ends_what_is_unmatched, 3, .flags = OWN},
    {"request: any source", any_source, 3, .flags = OWN},
    {"request: the older receive wins", the_older_receive_wins, 2, .flags = OWN},
    {"request: all sources leave", no_source_sends, 3, OWN, ENDING(ALL_LEAVE)},
    {"request: destroy ends any source", no_source_sends, 2, OWN, ENDING(IT_LEAVES)},
    {"request: abort ends any source", no_source_sends, 2, OWN, QUIET, ENDING(IT_ABORTS)},
    {"request: any source times out", no_source_sends, 2, OWN, QUIET, ENDING(IT_TIMES_OUT)},
    {"request: a changed timeout", a_changed_timeout, 2, OWN, .settings = QUIET},
    {"request: refusals", refusals, 2, .flags = OWN_COMM},
    {"request: against tutti_send", against_an_ordered_send, 2, OWN, .settings = QUIET},
    {0},
};
