/* Layouts, and the parsers of what other nodes send, on seeded random input. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/health/relay.h"
#include "control/meet/registry.h"
#include "support/random.h"
#include "unit/suite.h"

enum { ROUNDS = 2000, MOST_RANKS = 200, NODES = 5 };

static void random_layouts(void **state) {
    uint64_t random = 1;
    for (int round = 0; round < ROUNDS / 10; round++) {
        const int size = 1 + (int)random_below(&random, MOST_RANKS);
        const size_t kinds = 1 + random_below(&random, (size_t)size);
        int labels[MOST_RANKS] = {0}, nodes = 0;
        struct layout layout;
        for (int rank = 0; rank < size; rank++)
            labels[rank] = (int)random_below(&random, kinds);
        assert_int_equal(layout_make(&layout, size - 1, size, labels), TUTTI_OK);
        for (int rank = 0; rank < size; rank++) {
            const int node = layout.node_of[rank];
            int place = 0;
            for (int earlier = 0; earlier < rank; earlier++) {
                assert_true((labels[earlier] == labels[rank]) == (layout.node_of[earlier] == node));
                place += labels[earlier] == labels[rank];
            }
            assert_true(place > 0 || node == nodes++);
            assert_int_equal(layout.local_rank_of[rank], place);
            assert_int_equal(layout_ranks(&layout, node)[place], rank);
        }
        assert_int_equal(layout.nodes, nodes);
        assert_int_equal(layout.local_size, layout.local_rank + 1);
        layout_free(&layout);
    }
}

static void the_tree_reaches_1024_nodes_in_4_hops(void **state) {
    for (int node = 1; node < 1024; node++) {
        const struct layout parent = {.node = tree_parent(node), .nodes = 1024};
        int links_to_it = 0, hops = 0;
        for (int link = 1; link < TREE_LINKS; link++)
            links_to_it += tree_neighbour(&parent, link) == node;
        for (int above = node; above > 0; above = tree_parent(above))
            hops++;
        assert_true(links_to_it == 1 && hops <= 4);
    }
}

/* Each has a heap block of its own length, so that the sanitizers see a read past its end. */
static void damaged_frames(void **state) {
    uint64_t random = 2;
    int seen[3] = {0};
    for (int round = 0; round < 10 * ROUNDS; round++) {
        struct {
            struct frame frame;
            char body[8];
        } good = {{1 + round % 4, TUTTI_ERR_TIMEOUT, 8, NODES - 1}, "reasons"};
        const size_t bytes =
            sizeof good - random_below(&random, 2) * random_below(&random, sizeof good);
        unsigned char *data = memcpy(malloc(bytes), &good, bytes);
        struct frame frame;
        data[random_below(&random, bytes)] = (unsigned char)random_next(&random);
        const enum frame_state outcome = frame_parse(data, bytes, NODES, &frame);
        seen[outcome]++;
        if (outcome == FRAME_WHOLE) {
            assert_true(sizeof frame + frame.bytes <= bytes);
            if (frame.kind == FRAME_DEPARTURE)
                assert_true(frame.subject < NODES);
            else if (frame.kind != FRAME_LETTER)
                assert_true(frame.status > TUTTI_IN_PROGRESS &&
                            memchr(data + sizeof frame, 0, frame.bytes));
        }
        free(data);
    }
    assert_true(seen[FRAME_PARTIAL] && seen[FRAME_WHOLE] && seen[FRAME_MALFORMED]);
}

/* Together they are far longer than the socket's buffer. A malformed one then ends the link. */
static void frames_through_a_link(void **state) {
    enum { FRAMES = 40, LONGEST = 300000 };
    static unsigned char sent[LONGEST + FRAMES];
    struct link out, in;
    struct frame frame;
    const unsigned char *body;
    uint64_t random = 3, taken = 0;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    link_init(&out, ends[0]);
    link_init(&in, ends[1]);
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (unsigned char)random_next(&random);
    for (uint64_t i = 0; i < FRAMES; i++)
        link_send(&out,
                  (struct frame){FRAME_LETTER, 0,
                                 (uint32_t)random_below(&random, i % 2 ? LONGEST : 9), i},
                  sent + i);
    link_send(&out, (struct frame){FRAME_DEPARTURE, 0, 8, NODES}, sent);
    while (!in.ending) {
        link_pump(&out);
        link_pump(&in);
        for (; link_take(&in, NODES, &frame, &body); taken++)
            assert_true(frame.subject == taken && memcmp(body, sent + taken, frame.bytes) == 0);
    }
    assert_int_equal(taken, FRAMES);
    assert_int_equal(in.ending, EBADMSG);
    link_free(&out);
    link_free(&in);
    close(ends[0]);
    close(ends[1]);
}

/* The blame has the subject and the length of the letter that the exchange waits for. */
static void a_blame_is_no_letter(void **state) {
    static struct board board = {.failure = TUTTI_ERR_ABORTED, .reason = "it was given up"};
    uint64_t data = 0;
    struct layout layout;
    struct letter *blame = calloc(1, sizeof *blame + sizeof data);
    blame->frame = (struct frame){FRAME_BLAME, 0, sizeof data, 0};
    assert_int_equal(layout_make(&layout, 1, 2, (int[]){0, 1}), TUTTI_OK);
    struct relay relay = {.layout = &layout,
                          .board = &board,
                          .tree.links = 1,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .letters = blame};
    link_init(&relay.links[0], -1);
    assert_int_equal(relay_fold(&relay, (struct exchange){.what = "a"}, NULL, &data, sizeof data),
                     TUTTI_ERR_ABORTED);
    free(blame);
    layout_free(&layout);
}

static void testimonies_do_not_pile_up(void **state) {
    static const unsigned char body[1 << 20];
    struct relay relay = {.link_count = 1};
    struct link *link = &relay.links[0];
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    link_init(link, ends[0]);
    for (int i = 0; i < 40; i++)
        relay_send(&relay, -1, (struct frame){FRAME_TESTIMONY, 0, sizeof body, 0}, body);
    const size_t held = backlog_bytes(&link->out);
    assert_in_range(held, 8 * sizeof body, 20 * sizeof body);
    relay_send(&relay, -1, (struct frame){.kind = FRAME_INQUEST}, "");
    assert_int_equal(backlog_bytes(&link->out), held + sizeof(struct frame));
    link_free(link);
    close(ends[0]);
    close(ends[1]);
}

/* Ranks 0 and 1 are at home, and a report of ranks 2 and 3 has one byte changed. */
static void damaged_reports(void **state) {
    struct hub hub = {0};
    const struct reception reception = {.hub = &hub, .own = {.version = "1", .size = 4}};
    const struct node_report own = {reception.own, 1, .count = 2, .ranks = {0, 1}};
    uint64_t random = 4;
    int completed = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct node_report other = {reception.own, 2, .count = 2, .ranks = {2, 3}};
        struct registry registry;
        struct answer answer;
        other.porter.rank = 2;
        ((unsigned char *)&other)[random_below(&random, offsetof(struct node_report, reason))] =
            (unsigned char)random_next(&random);
        assert_int_equal(registry_init(&registry, &reception), TUTTI_OK);
        assert_true(registry_note(&registry, &own));
        registry_answer(&registry, &other, &answer);
        if (answer.status == TUTTI_OK)
            assert_memory_equal(registry.layout.node_of, ((int[]){0, 0, 1, 1}), 4 * sizeof(int));
        assert_true(answer.status == TUTTI_OK || memchr(answer.reason, 0, sizeof answer.reason));
        completed += answer.status == TUTTI_OK;
        registry_free(&registry);
    }
    assert_true(completed > 0 && completed < ROUNDS);
}

int test_nodes(void) {
    static const struct CMUnitTest nodes[] = {
        cmocka_unit_test(random_layouts),
        cmocka_unit_test(the_tree_reaches_1024_nodes_in_4_hops),
        cmocka_unit_test(damaged_frames),
        cmocka_unit_test(frames_through_a_link),
        cmocka_unit_test(damaged_reports),
        cmocka_unit_test(a_blame_is_no_letter),
        cmocka_unit_test(testimonies_do_not_pile_up),
    };
    return cmocka_run_group_tests(nodes, NULL, NULL);
}
