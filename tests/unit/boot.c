/* Layouts, and the rendezvous of two ranks. Rank 0 leads, on a thread of its own. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "control/boot/rendezvous.h"
#include "support/random.h"
#include "unit/sockets.h"

enum { ROUNDS = 200, MAX_RANKS = 200 };

static void check_layout(const struct layout *layout, int own, int size, const int *labels) {
    int nodes = 0, least = size, most = 0;
    for (int rank = 0; rank < size; rank++) {
        const int node = layout->node_of[rank];
        int local_rank = 0, local_size = 0;
        for (int other = 0; other < size; other++) {
            assert_true((labels[other] == labels[rank]) == (layout->node_of[other] == node));
            local_rank += labels[other] == labels[rank] && other < rank;
            local_size += labels[other] == labels[rank];
        }
        assert_true(local_rank > 0 || node == nodes++);
        assert_int_equal(layout->local_rank_of[rank], local_rank);
        assert_int_equal(layout_ranks(layout, node)[local_rank], rank);
        assert_int_equal(layout_local_size(layout, node), local_size);
        assert_true(rank != own || (layout->node == node && layout->local_rank == local_rank &&
                                    layout->local_size == local_size));
        least = local_size < least ? local_size : least;
        most = local_size > most ? local_size : most;
    }
    assert_true(layout->rank == own && layout->size == size && layout->nodes == nodes);
    assert_true(layout->min_local_size == least && layout->max_local_size == most);
}

/* The child has the first ranks of a shuffle. */
static void random_layouts_and_their_children(void **state) {
    uint64_t random = 1;
    for (int round = 0; round < ROUNDS; round++) {
        const size_t size = 1 + random_below(&random, MAX_RANKS),
                     kinds = 1 + random_below(&random, size);
        const size_t child_size = 1 + random_below(&random, size),
                     own = random_below(&random, child_size);
        int labels[MAX_RANKS] = {0}, child_labels[MAX_RANKS] = {0}, ranks[MAX_RANKS] = {0};
        struct layout parent, child;
        for (size_t rank = 0; rank < size; rank++) {
            const size_t other = random_below(&random, rank + 1);
            labels[rank] = (int)random_below(&random, kinds);
            ranks[rank] = ranks[other];
            ranks[other] = (int)rank;
        }
        for (size_t rank = 0; rank < child_size; rank++)
            child_labels[rank] = labels[ranks[rank]];
        assert_int_equal(layout_make(&parent, ranks[own], (int)size, labels), TUTTI_OK);
        check_layout(&parent, ranks[own], (int)size, labels);
        assert_int_equal(layout_of_child(&child, &parent, ranks, (int)child_size), TUTTI_OK);
        check_layout(&child, (int)own, (int)child_size, child_labels);
        layout_free(&child);
        layout_free(&parent);
    }
}

static void labels_out_of_range(void **state) {
    struct layout layout;
    assert_int_equal(layout_make(&layout, 0, 2, (int[]){0, 2}), TUTTI_ERR_MISMATCH);
    assert_int_equal(layout_make(&layout, 0, 2, (int[]){-1, 0}), TUTTI_ERR_MISMATCH);
}

static void the_tree_reaches_1024_nodes_in_4_hops(void **state) {
    const struct layout layout = {.nodes = 1024};
    for (int node = 1; node < layout.nodes; node++) {
        const int parent = tree_neighbour(&layout, node, 0);
        int edges_to_it = 0, hops = 0;
        for (int edge = 1; edge < TREE_EDGES; edge++)
            edges_to_it += tree_neighbour(&layout, parent, edge) == node;
        for (int above = node; above > 0; above = tree_parent(above))
            hops++;
        assert_true(edges_to_it == 1 && hops <= 4);
    }
    assert_true(tree_neighbour(&layout, 0, 0) == -1 && tree_neighbour(&layout, 127, 8) == -1);
}

static struct job_id id;
static struct rendezvous leader;
static struct error leaders_error;

/* It waits far longer than rank 1, so a stray that held it up would fail the test. */
static int open_leader(void **state) {
    static const struct settings settings = {.timeout_ms = INT64_C(10) * PATIENCE_MS};
    leader = (struct rendezvous){{"", 0, 2}, &id, .settings = &settings};
    return id_make(&id) || rendezvous_open(&leader) || leader.leader != 0;
}

static int close_leader(void **state) {
    rendezvous_close(&leader);
    return 0;
}

static tutti_status run_and_exchange(struct rendezvous *rendezvous, int *descriptor) {
    tutti_status status;
    int numbers[2];
    TRY(rendezvous_run(rendezvous, false));
    TRY(rendezvous_allgather(rendezvous, &(int){100 + rendezvous->own.rank}, numbers, sizeof(int),
                             0));
    TRY(numbers[0] == 100 && numbers[1] == 101 ? rendezvous_share_fd(rendezvous, descriptor)
                                               : FAIL(TUTTI_ERR_BACKEND, "wrong numbers"));
done:
    return status;
}

static void *lead(void *unused) {
    leaders_error = error_of(run_and_exchange(&leader, &(int){STDERR_FILENO}));
    return NULL;
}

static tutti_status join_as_rank_1(const struct job_id *with) {
    struct rendezvous own = {
        {"", 1, 2}, with, .settings = &(struct settings){.timeout_ms = PATIENCE_MS}};
    int descriptor = -1;
    tutti_status status;
    TRY(rendezvous_open(&own));
    TRY(run_and_exchange(&own, &descriptor));
    assert_true(own.leader == 0 && close(descriptor) == 0);
done:
    rendezvous_close(&own);
    return status;
}

/* One stray asks for rank 1's place without a handshake. All stay to listen while the leader hands
   out a descriptor. A caller whose secret is wrong cannot tell which end lacks the id. */
static void only_the_secret_gives_a_place(void **state) {
    struct conn strays[UNIX_PENDING + 8];
    struct hello hello = leader.own;
    pthread_t thread;
    hello.rank = 1;
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        strays[i] = connect_to(leader.local.socket, NULL);
    conn_post(&strays[COUNT_OF(strays) - 1], (struct frame){FRAME_DATA, .bytes = sizeof hello},
              &hello);
    assert_int_equal(pthread_create(&thread, NULL, lead, NULL), 0);
    for (size_t i = 0; i < sizeof id.secret; i++) {
        struct job_id wrong = id;
        wrong.secret[i] ^= 1 << i % 8;
        assert_int_equal(join_as_rank_1(&wrong), TUTTI_ERR_MISMATCH);
        assert_error_says("lacks the id");
    }
    assert_int_equal(join_as_rank_1(&id), TUTTI_OK);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(leaders_error.status, TUTTI_OK);
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        assert_ended(&strays[i]);
}

/* Plays a rank of the leader's node, or over TCP the leader of another. It gives the answer to its
   hello, which must be the leader's outcome too. */
static tutti_status send_hello(int family, const struct hello *hello) {
    const struct name home = any_name(AF_INET);
    const bool is_local = family == AF_UNIX;
    int leaders_rank = -1, numbers[2];
    pthread_t thread;
    assert_true(is_local || listener_open(&leader.remote, &home.ip.any, home.length, -1));
    struct conn conn = connect_to((is_local ? &leader.local : &leader.remote)->socket, NULL);
    conn.handshake = (struct handshake){
        .is_caller = true, .key = id_key(&id, is_local ? FOR_NODE : FOR_RENDEZVOUS, 0)};
    assert_int_equal(pthread_create(&thread, NULL, lead, NULL), 0);
    assert_int_equal(conn_finish_handshake(&conn, patiently()), TUTTI_OK);
    assert_int_equal(conn_send(&conn, hello, sizeof *hello, -1, patiently()), TUTTI_OK);
    const tutti_status status =
        conn_receive(&conn, &leaders_rank, sizeof leaders_rank, NULL, patiently());
    if (status == TUTTI_OK) {
        assert_int_equal(conn_send(&conn, &(int){101}, sizeof(int), -1, patiently()), TUTTI_OK);
        assert_int_equal(conn_receive(&conn, numbers, sizeof numbers, NULL, patiently()), TUTTI_OK);
        assert_true(leaders_rank == 0 && numbers[0] == 100 && numbers[1] == 101);
    }
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(leaders_error.status, status);
    assert_true(status == TUTTI_OK || strcmp(leaders_error.text, tutti_last_error()) == 0);
    assert_int_equal(conn_has_input(&conn), status == TUTTI_OK && is_local); /* the descriptor */
    conn_close(&conn);
    return status;
}

/* A version that fills its field has no end. */
static void damaged_hellos(void **family) {
    static const struct {
        struct hello hello; /* without a version, it has the right one */
        const char *refusal;
    } rows[] = {{{"", 1, 2}, NULL},
                {{"0123456789abcdef", 1, 2}, "rank 1 runs Tutti 0123456789abcde but"},
                {{"", 1, 1}, "rank 1 expects 1 ranks"},
                {{"", 1, INT32_MIN}, "rank 1 expects -2147483648 ranks"},
                {{"", 2, 2}, "rank 2 expects"},
                {{"", -2, 2}, "rank -2 expects"},
                {{"", 0, 2}, "both claim to be rank 0"}};
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        struct hello hello = rows[row].hello;
        assert_int_equal(open_leader(NULL), 0);
        if (!hello.version[0])
            memcpy(hello.version, leader.own.version, sizeof hello.version);
        assert_int_equal(send_hello(*(int *)*family, &hello),
                         rows[row].refusal ? TUTTI_ERR_MISMATCH : TUTTI_OK);
        if (rows[row].refusal)
            assert_error_says(rows[row].refusal);
        close_leader(NULL);
    }
}

int test_boot(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_layouts_and_their_children),
        cmocka_unit_test(labels_out_of_range),
        cmocka_unit_test(the_tree_reaches_1024_nodes_in_4_hops),
        cmocka_unit_test_setup_teardown(only_the_secret_gives_a_place, open_leader, close_leader),
        ON_BOTH_FAMILIES(damaged_hellos, NULL, NULL),
    };
    return cmocka_run_group_tests_name("boot", tests, NULL, NULL);
}
