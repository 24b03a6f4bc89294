/* Messages between the nodes of a communicator. This process has the middle one of three. */
#include "control/oob/links.h"
#include "base/descriptors.h"
#include "control/shrink/agree.h"
#include "fuzz/messages.h"

enum { OWN_RANK = 2, OWN_NODE = 1, NODES = 3, TAG = 1 };

static const struct member members[RANKS];

static void end_round(const struct monitor *monitor) {}

static struct phrase name_no_ranks(const struct monitor *monitor, struct blame blame) {
    return (struct phrase){""};
}

static const struct monitor_hooks hooks = {end_round, name_no_ranks};
static const struct job_id id;
static struct layout layout;
static struct monitor monitor;
static struct abort_page abort_page;

/* There is no control thread, and the parsers do its work. */
static void open_rank(void) {
    static const struct settings settings = {.timeout_ms = 100};
    static struct process_state process;
    static struct job job;
    int memory = -1;
    job = (struct job){.references = 2, .processes = &process};
    abort_page = (struct abort_page){0};
    monitor = (struct monitor){.peers = {.job = &job, .extra_bytes = health_bytes}};
    connections_open(-1);
    REQUIRE(layout_make(&layout, OWN_RANK, RANKS, (int[RANKS]){0, 0, 2, 3}) == TUTTI_OK);
    REQUIRE(peers_attach(&monitor.peers, &layout, &id, &memory) == TUTTI_OK);
    descriptor_close(&memory);
    REQUIRE(peers_listen(&monitor.peers, &layout, &(struct contact){0}) == TUTTI_OK);
    monitor.peers.handler.tag = TAG;
    for (int rank = 0; rank < RANKS; rank++) {
        monitor.peers.contacts[rank].process = 1 + (uint64_t)rank;
        monitor.peers.nodes[layout.node_of[rank]].original_node = layout.node_of[rank];
    }
    monitor_open(&monitor, &settings);
    REQUIRE(monitor_start(&monitor, &abort_page, members, &hooks) == TUTTI_OK);
}

static void close_rank(void) {
    monitor_close(&monitor);
    monitor_free(&monitor);
    connections_close();
    layout_free(&layout);
    network_reset();
}

static struct snapshot waiting_in(collective kind, int peer) {
    const struct signature call = {kind, TUTTI_F32, .count = 8};
    struct snapshot snapshot = {
        .blocked = BLOCKED_IN_CALL, .asked = 1, .answer = call, .rank = OWN_RANK, .ranks = RANKS};
    snapshot.is_known = snapshot.has_answer = true;
    snapshot.begun[BLOCKED_IN_CALL] = 1;
    snapshot.waits[0] = snapshot.waits[1] =
        (struct wait_info){1, 0, {{0}}, peer, true, true, false, true, call};
    snapshot.waits[1].number = 0;
    snapshot.transfers[0][peer] = 1;
    return snapshot;
}

static void check_blame(const struct blame *blame) {
    for (int i = 0; i < blame->count; i++)
        REQUIRE(blame->ranks[i] >= 0 && blame->ranks[i] < RANKS);
}

/* Every kind of analysis. Gives whether that found a mismatch. */
static bool analyse_snapshots(void) {
    struct analysis analysis = {&layout, members, .hears_other_nodes = true};
    REQUIRE(analysis_open(&analysis));
    for (int rank = 0; rank < RANKS; rank++)
        analysis.snapshots[rank] = health_latest_snapshot(&monitor.peers, rank);
    analysis.snapshots[OWN_RANK] = waiting_in(ALLREDUCE, 0);
    const bool differ = analysis_find_mismatch(&analysis, 1);
    for (int in = NOT_BLOCKED; in < BLOCKED_KINDS; in++) {
        analysis.wait =
            (struct timed_out_wait){in ? in : BLOCKED_IN_CALL, in == BLOCKED_IN_CALL, .peer = 0};
        check_blame(&analysis.blame);
        analysis_find_stragglers(&analysis);
    }
    if (analysis_find_deadlock(&analysis))
        analysis_explain_deadlock(&analysis);
    check_blame(&analysis.blame);
    analysis_close(&analysis);
    return differ;
}

static void run_event_loop(void) {
    context_lock();
    connections_progress(NULL);
    context_unlock();
    monitor_round(&monitor);
}

/* The pieces come on one connection, with a round after each. The rank takes part in a vote after
   the first. */
bool parse_links(struct input input) {
    struct oob oob = {.timeout_ms = 100, .what = "a vote"};
    tutti_status vote = TUTTI_IN_PROGRESS;
    open_rank();
    network = (struct network){.accepted = {(const unsigned char *)"", 1}, .stays_open = true};
    oob_init(&oob, &monitor.peers, 0);
    links_start_repairs(&monitor.peers);
    run_event_loop();
    run_event_loop();
    for (int round = 0; input.bytes > 0 && round < 16; round++) {
        const struct input piece = input_take_piece(&input);
        send(network.far_ends[0], piece.data, piece.bytes, MSG_NOSIGNAL);
        run_event_loop();
        vote = round == 0 ? oob_vote(&oob, TUTTI_OK) : vote;
    }
    const bool differ = analyse_snapshots();
    shutdown(network.far_ends[0], SHUT_WR);
    run_event_loop();
    const bool is_aborted = monitor_status(&monitor) == TUTTI_ERR_ABORTED;
    check_blame(&monitor.blame);
    close_rank();
    return vote == TUTTI_OK && differ && is_aborted;
}

static void seed_link_frame(uint32_t kind, uint64_t subject, const void *body, size_t bytes) {
    seed_frame((struct frame){kind, (uint32_t)bytes, subject, TAG, 0, OWN_RANK}, body);
}

void seed_links(FILE *seed) {
    static const uint64_t ballots[2 * RANKS],
        departures[2 * RANK_SET_WORDS + sizeof(struct departure) / sizeof(uint64_t)] = {
            1, [RANK_SET_WORDS] = 1};
    const struct {
        uint64_t serial, goes_everywhere;
        struct snapshot ranks[2];
    } snapshots = {1, true, {waiting_in(ALLREDUCE, 1), waiting_in(GATHERV, 2)}};
    const struct {
        struct failure failure;
        uint64_t blamed;
    } failure = {{.error = {TUTTI_ERR_ABORTED, 0, "given up"}}, 1};
    seed_link_frame(FRAME_HELLO, 0, "", 0);
    seed_link_frame(FRAME_OOB, OOB_CHANNELS, ballots, sizeof ballots);
    seed_end_piece(seed);
    seed_link_frame(FRAME_DIAGNOSE, 1, &(uint64_t){1}, sizeof(uint64_t));
    seed_link_frame(FRAME_SNAPSHOTS, 0, &snapshots, sizeof snapshots);
    seed_link_frame(FRAME_DEPARTURES, 2, departures, sizeof departures);
    seed_end_piece(seed);
    seed_link_frame(FRAME_FAILURE, 0, &failure, sizeof failure);
    for (uint32_t kind = FRAME_EVICTION; kind >= FRAME_GOODBYE; kind--)
        if (kind != FRAME_FAILURE)
            seed_link_frame(kind, 1, "", 0);
    seed_end_piece(seed);
}

/* The first node is the coordinator, unless it is excluded. */
static bool shrink(enum member_state first_node) {
    const unsigned char states[RANKS] = {first_node, first_node};
    struct rank_set survivors[NODES];
    open_rank();
    struct agree agree = {{&layout, monitor.peers.nodes, .member_states = states},
                          &id,
                          &monitor,
                          100,
                          .own.vote = {.members = rank_set_of(0), .node = OWN_NODE}};
    tutti_status status = agree_run(&agree, &(struct decision){0}, survivors);
    for (int node = 0; status == TUTTI_OK && !agree.coordinator && node < NODES; node++)
        REQUIRE(rank_set_is_empty(rank_set_minus(survivors[node], layout_all(&layout, node))));
    network_go_on();
    if (status == TUTTI_OK)
        status = agree_commit(&agree);
    REQUIRE(status != TUTTI_IN_PROGRESS);
    agree_close(&agree, status);
    close_rank();
    return status == TUTTI_OK;
}

bool parse_votes(struct input input) {
    network_hold_back(&input);
    network.accepted = input;
    return shrink(MEMBER_EXCLUDED);
}

void seed_votes(FILE *seed) {
    SEED_DATA((struct agree_message){.is_ready = true});
    seed_end_piece(seed);
    SEED_DATA(((struct agree_message){.vote = {.members = {{1}}, .node = 2, .ends = {NODE_GONE}}}));
    seed_end_piece(seed);
}

bool parse_decision(struct input input) {
    network.dialled = input;
    return shrink(MEMBER_EXPECTED);
}

void seed_decision(FILE *seed) {
    static const struct rank_set survivors[NODES] = {{{2}}, {{1}}};
    SEED_DATA((struct decision){.is_last = true});
    SEED_DATA(survivors);
    SEED_DATA((struct agree_message){.is_ready = true});
    seed_end_piece(seed);
}
