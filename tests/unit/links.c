/* What a rank makes of the frames on its links, and what it sends. The first two ranks are alone on
   their nodes. This is the first, and its one link leads to the second, which the test plays. */
#include <stdlib.h>

#include "base/descriptors.h"
#include "control/health/monitor.h"
#include "control/oob/links.h"
#include "control/shrink/quorum.h"
#include "unit/sockets.h"

enum {
    RANKS = 2 + TUTTI_MAX_NODE_RANKS,
    SINGLE = 1,
    CROWDED = 2 /* nodes, and their first ranks */
};

static struct layout layout;
static struct monitor monitor;
static struct connection out, in;
static struct conn far; /* the other end of `out` */

static bool receive(struct frame frame, const void *body) {
    context_lock();
    const bool is_sound = news_receive(&monitor.peers.handler, &in, &frame, body);
    context_unlock();
    return is_sound;
}

/* Skips its body. */
static struct frame next_frame(void) {
    static char body[1 << 18];
    struct frame frame;
    assert_true(conn_read(&far, &frame, sizeof frame) && conn_read(&far, body, frame.bytes));
    return frame;
}

/* The rank stays out of the event loop, so only the test acts for it. */
static int open_rank(void **state) {
    struct job_id id;
    int labels[RANKS], ends[2], memory = -1;
    for (int rank = 0; rank < RANKS; rank++)
        labels[rank] = rank < CROWDED ? rank : CROWDED;
    monitor = (struct monitor){.peers.extra_bytes = health_bytes, .layout = &layout};
    if (id_make(&id) || layout_make(&layout, 0, RANKS, labels) ||
        job_open(&id, &monitor.peers.job) || peers_attach(&monitor.peers, &layout, &id, &memory) ||
        news_open(&monitor.news, &layout) || socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
        return 1;
    descriptor_close(&memory);
    out = (struct connection){.conn = conn_over(ends[0])};
    far = conn_over(ends[1]);
    assert_true(receive((struct frame){FRAME_HELLO, .from = SINGLE}, ""));
    links_find(&monitor.peers, SINGLE)->out = &out;
    news_send(&monitor);
    return next_frame().kind != FRAME_HELLO;
}

static int close_rank(void **state) {
    free(monitor.peers.links);
    peers_close(&monitor.peers);
    monitor_free(&monitor);
    layout_free(&layout);
    conn_close(&out.conn);
    conn_close(&far);
    return 0;
}

/* Snapshots follow two words, and departures two sets. */
static struct frame news_of(uint32_t kind, int node) {
    const size_t each =
        kind == FRAME_SNAPSHOTS ? snapshot_bytes(&layout) : departure_bytes(&layout);
    const size_t head = 2 * (kind == FRAME_SNAPSHOTS ? sizeof(uint64_t) : sizeof(struct rank_set));
    return (struct frame){kind, (uint32_t)(head + each * (size_t)layout_local_size(&layout, node)),
                          (uint64_t)node, .from = node};
}

/* Each body is a heap block of its own length, so that the sanitizers see a read past its end. */
static void damaged_frames(void **state) {
    const uint32_t departures = news_of(FRAME_DEPARTURES, SINGLE).bytes,
                   snapshots = news_of(FRAME_SNAPSHOTS, SINGLE).bytes,
                   failure = (uint32_t)failure_bytes(&layout);
    const struct frame frames[] = {
        {FRAME_DATA, .from = SINGLE},
        {UINT32_MAX, .from = SINGLE},
        {FRAME_HELLO, .from = -1},
        {FRAME_HELLO, .from = RANKS},
        {FRAME_HELLO, .from = 0},
        {FRAME_FAILURE, failure - 1, .from = SINGLE},
        {FRAME_FAILURE, failure, .from = SINGLE}, /* with TUTTI_OK */
        {FRAME_DIAGNOSE, 7, 1, .from = SINGLE},
        {FRAME_DEPARTURES, departures - 1, SINGLE, .from = SINGLE},
        {FRAME_DEPARTURES, departures, CROWDED, .from = SINGLE},
        {FRAME_DEPARTURES, departures, CROWDED + 1, .from = SINGLE},
        {FRAME_SNAPSHOTS, snapshots + 1, SINGLE, .from = SINGLE},
        {FRAME_SNAPSHOTS, snapshots, UINT64_C(1) << 32 | SINGLE, .from = SINGLE},
        {FRAME_SNAPSHOTS, snapshots, SINGLE, .from = RANKS}};
    for (size_t i = 0; i < COUNT_OF(frames); i++) {
        void *body = calloc(1, frames[i].bytes + !frames[i].bytes);
        const bool is_sound = receive(frames[i], body);
        free(body);
        if (is_sound)
            fail_msg("frame %zu was accepted", i);
    }
    assert_int_equal(peers_status(&monitor.peers), TUTTI_OK);
}

/* They are passed on to a rank that reads nothing. Other frames must not be dropped with them. */
static void snapshots_do_not_pile_up(void **state) {
    const struct frame frame = news_of(FRAME_SNAPSHOTS, CROWDED);
    static uint64_t body[2 + TUTTI_MAX_NODE_RANKS * sizeof(struct snapshot) / sizeof(uint64_t)] = {
        0, true};
    for (body[0] = 1; body[0] * frame.bytes < 40 * MIB; body[0]++)
        assert_true(receive(frame, body));
    const size_t held = out.conn.unsent_end;
    assert_in_range(held, 8 * MIB, 20 * MIB);
    peers_fail(&monitor.peers, error_of(TUTTI_ERR_ABORTED), (struct blame){0});
    assert_int_equal(out.conn.unsent_end, held + sizeof frame + failure_bytes(&layout));
}

/* Both come in one round. A rank that heard of the departure first would take it for the cause. */
static void a_failure_is_passed_on_before_a_departure(void **state) {
    static const uint64_t departures[2 * RANK_SET_WORDS + TUTTI_MAX_NODE_RANKS] = {1};
    static const struct {
        struct failure failure;
        uint64_t blamed[(RANKS + 63) / 64];
    } body = {.failure.error.status = TUTTI_ERR_ABORTED};
    peers_adopt_failure(&monitor.peers, &body.failure);
    assert_true(receive(news_of(FRAME_DEPARTURES, CROWDED), departures));
    news_send(&monitor);
    assert_int_equal(next_frame().kind, FRAME_FAILURE);
    assert_int_equal(next_frame().kind, FRAME_DEPARTURES);
    news_send(&monitor);
    assert_false(conn_has_input(&far));
}

/* The other rank may not have noticed anything, and would wait for its timeout. */
static void a_failure_goes_out_when_the_way_in_has_broken(void **state) {
    in.conn.error = ECONNRESET;
    assert_true(receive((struct frame){.kind = FRAME_CLOSED}, NULL));
    peers_fail(&monitor.peers, error_of(TUTTI_ERR_PEER_LOST), (struct blame){0});
    assert_int_equal(next_frame().kind, FRAME_FAILURE);
}

/* The third node does not come to the shrink either. So this one has a quorum only if the second
   counts for neither side. */
static void only_an_orderly_end_without_a_vote_counts_for_neither_side(void **state) {
    static const struct {
        bool has_voted;
        int error;
        enum node_end end;
    } rows[] = {{false, EPIPE, NODE_GONE_UNVOTED},
                {true, EPIPE, NODE_GONE},
                {false, ECONNRESET, NODE_GONE},
                {false, ETIMEDOUT, NODE_MAY_LIVE}};
    static const struct node_info nodes[] = {
        {.original_node = 0}, {.original_node = 1}, {.original_node = 2}};
    static const unsigned char expected[RANKS];
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        assert_int_equal(open_rank(state), 0);
        assert_true(receive(
            (struct frame){FRAME_HELLO, .subject = rows[row].has_voted, .from = SINGLE}, ""));
        in.conn.error = rows[row].error;
        assert_true(receive((struct frame){.kind = FRAME_CLOSED}, NULL));
        assert_int_equal(node_end_of(&monitor.peers, SINGLE), rows[row].end);
        struct node_vote votes[3] = {
            {.members = rank_set_of(0), .ends = {[SINGLE] = rows[row].end}}};
        const struct quorum quorum = {&layout, nodes, expected, .votes = votes};
        assert_int_equal(quorum_decide(&quorum, &(struct decision){0}),
                         rows[row].end == NODE_GONE_UNVOTED ? TUTTI_OK : TUTTI_IN_PROGRESS);
        close_rank(state);
    }
}

int test_links(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(damaged_frames, open_rank, close_rank),
        cmocka_unit_test_setup_teardown(snapshots_do_not_pile_up, open_rank, close_rank),
        cmocka_unit_test_setup_teardown(a_failure_is_passed_on_before_a_departure, open_rank,
                                        close_rank),
        cmocka_unit_test_setup_teardown(a_failure_goes_out_when_the_way_in_has_broken, open_rank,
                                        close_rank),
        cmocka_unit_test(only_an_orderly_end_without_a_vote_counts_for_neither_side),
    };
    return cmocka_run_group_tests_name("links", tests, NULL, NULL);
}
