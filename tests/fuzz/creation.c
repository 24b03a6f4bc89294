/* Messages before a communicator exists. */
#include <string.h>

#include <tutti/version.h>

#include "base/descriptors.h"
#include "control/boot/rendezvous.h"
#include "fuzz/messages.h"

static const struct key key = {.bytes = "the job's secret"};

static struct conn shake_hands(struct input input, bool is_caller) {
    struct conn conn = network_connect(input);
    conn.handshake = (struct handshake){is_caller, .key = key};
    REQUIRE(!handshake_advance(&conn, is_caller ? NULL : &key) && conn.error);
    return conn;
}

/* Both ends draw a fresh nonce, so no input may get in. Gives whether the listener answered. */
bool parse_handshake(struct input input) {
    struct conn caller = shake_hands(input, true), listener = shake_hands(input, false);
    const bool has_answered = listener.handshake.step > 0;
    conn_close(&caller);
    conn_close(&listener);
    network_reset();
    return has_answered;
}

void seed_handshake(FILE *seed) {
    struct conn caller = shake_hands((struct input){0}, true);
    struct handshake_message first;
    REQUIRE(recv(network.far_ends[0], &first, sizeof first, 0) == sizeof first);
    fwrite((struct handshake_message[]){first, first}, sizeof first, 2, seed);
    conn_close(&caller);
    network_reset();
}

static struct rendezvous rendezvous_of(int rank) {
    static const struct job_id id = {.home = {{.v4_count = 1}, {1}}};
    static const struct settings settings = {.timeout_ms = 1000};
    return (struct rendezvous){{"", rank, RANKS}, &id, &settings, .leader = NO_RANK};
}

/* As far as a new job goes by the rendezvous alone: the layout, and the node's shared memory. */
static bool find_ranks(struct rendezvous *rendezvous) {
    struct layout layout = {0};
    int labels[RANKS], descriptor = -1;
    tutti_status status;
    TRY(rendezvous_run(rendezvous, false));
    network_go_on();
    TRY(rendezvous_allgather(rendezvous, &rendezvous->leader, labels, sizeof *labels, 0));
    TRY(layout_make(&layout, rendezvous->own.rank, RANKS, labels));
    for (int rank = 0; rank < RANKS; rank++)
        REQUIRE(layout_ranks(&layout, layout.node_of[rank])[layout.local_rank_of[rank]] == rank);
    TRY(rendezvous_share_fd(rendezvous, &descriptor));
done:
    REQUIRE(status != TUTTI_IN_PROGRESS);
    descriptor_close(&descriptor);
    layout_free(&layout);
    rendezvous_close(rendezvous);
    network_reset();
    return status == TUTTI_OK;
}

/* The second piece is what the home says. If that is empty, this node is the home. */
bool parse_leader(struct input input) {
    struct rendezvous rendezvous = rendezvous_of(0);
    network_hold_back(&input);
    network.dialled = input_take_piece(&input);
    network.accepted = input;
    REQUIRE(rendezvous_open(&rendezvous) == TUTTI_OK);
    return find_ranks(&rendezvous);
}

static void seed_outcome(int leader) {
    static const int labels[RANKS] = {0, 0, 0, 3};
    SEED_DATA(leader);
    SEED_DATA(labels);
}

void seed_leader(FILE *seed) {
    SEED_DATA((int){0});
    seed_end_piece(seed);
    fwrite(&(uint16_t){sizeof(uint16_t) + 2 * sizeof(struct frame) + (1 + RANKS) * sizeof(int)},
           sizeof(uint16_t), 1, seed);
    seed_outcome(3);
    seed_end_piece(seed);
    for (struct hello hello = {"", 1, RANKS}; hello.rank < 3; hello.rank++) {
        strncpy(hello.version, tutti_version(), sizeof hello.version - 1);
        SEED_DATA(hello);
        seed_end_piece(seed);
    }
}

bool parse_follower(struct input input) {
    struct rendezvous rendezvous = rendezvous_of(1);
    rendezvous.up = network_connect(input_take_piece(&input));
    return find_ranks(&rendezvous);
}

void seed_follower(FILE *seed) {
    seed_outcome(0);
    seed_frame((struct frame){.kind = FRAME_DATA}, "");
    seed_frame((struct frame){FRAME_ERROR, .bytes = sizeof(struct error)},
               &(struct error){TUTTI_ERR_ABORTED, 0, "given up"});
    seed_end_piece(seed);
}
