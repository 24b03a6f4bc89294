/* Messages between nodes. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/futex.h"
#include "control/health/relay.h"
#include "control/meet/roll_call.h"
#include "fuzz/messages.h"

/* The proof covers a fresh nonce, so no input may get in. Gives whether it was challenged. */
bool parse_knock(struct input input) {
    struct door door = {0};
    int ends[2], admitted = -1;
    feed(SOCK_STREAM, input, ends);
    for (int i = 0; i <= DOOR_LOBBY_SIZE; i++)
        door.sockets[i] = (struct pollfd){i == 1 ? ends[0] : -1, POLLIN, 0};
    while (door.sockets[1].fd >= 0)
        REQUIRE(door_admit(&door, (const unsigned char *)"the job's secret", (struct deadline){0},
                           &admitted) == TUTTI_IN_PROGRESS);
    close(ends[1]);
    return door.visitors[0].challenged;
}

void seed_knock(FILE *seed) {
    fwrite(&(struct knock){KNOCK_MAGIC, "any nonce"}, sizeof(struct knock), 1, seed);
    fputs("no proof", seed);
}

static void check_layout(const struct layout *layout) {
    for (int rank = 0; rank < RANKS; rank++)
        REQUIRE(layout_ranks(layout, layout->node_of[rank])[layout->local_rank_of[rank]] == rank);
}

bool parse_reports(struct input input) {
    struct reception reception;
    struct hub hub;
    struct registry registry;
    struct answer answer = {.status = TUTTI_IN_PROGRESS};
    enter_alone(&reception, &hub, 0);
    REQUIRE(registry_init(&registry, &reception) == TUTTI_OK);
    registry_note(&registry, &(struct node_report){reception.own, .count = 1});
    for (struct node_report report; input.bytes > 0;) {
        input_take(&input, &report, sizeof report);
        registry_answer(&registry, &report, &answer);
        REQUIRE(memchr(answer.reason, 0, sizeof answer.reason));
        if (answer.status == TUTTI_OK)
            check_layout(&registry.layout);
    }
    registry_free(&registry);
    return answer.status == TUTTI_OK;
}

void seed_reports(FILE *seed) {
    for (int rank = 1; rank < RANKS; rank++) {
        struct roll_call roll = {.muster = &(struct muster){.approach = &(struct approach){0}}};
        struct node_report report;
        struct hub hub;
        enter_alone(&roll.reception, &hub, rank);
        roll_call_report(&roll, &report);
        fwrite(&report, sizeof report, 1, seed);
    }
}

/* The linker puts these two in place of the real ones, so that no TCP socket is ever opened. */
tutti_status open_no_door(struct approach *, const char *) __asm__("__wrap_approach_open");
tutti_status dial_the_input(struct endpoint *, const unsigned char *, struct deadline,
                            int *) __asm__("__wrap_door_dial");

static int home = -1;

tutti_status open_no_door(struct approach *approach, const char *interfaces) {
    return TUTTI_OK;
}

tutti_status dial_the_input(struct endpoint *endpoint, const unsigned char *key,
                            struct deadline deadline, int *socket) {
    *socket = home;
    home = -1;
    return *socket >= 0 ? TUTTI_OK : FAIL(TUTTI_ERR_PEER_LOST, "it answers once");
}

bool parse_answer(struct input input) {
    struct layout layout = {0};
    struct hub hub;
    struct muster muster = {.rank = 1,
                            .size = RANKS,
                            .settings = &(struct settings){0},
                            .approach = &(struct approach){0},
                            .layout = &layout,
                            .hub = &hub};
    struct roll_call roll = {.muster = &muster};
    int ends[2];
    enter_alone(&roll.reception, &hub, muster.rank);
    feed(SOCK_STREAM, input, ends);
    home = ends[0];
    bool accepted = roll_call_away(&roll) == TUTTI_OK && layout.size > 0;
    if (accepted)
        check_layout(&layout);
    layout_free(&layout);
    close(ends[1]);
    return accepted;
}

void seed_answer(FILE *seed) {
    static const struct answer answer = {.status = TUTTI_OK};
    static const int labels[RANKS] = {0, 1, 1, 3};
    fwrite(&answer, sizeof answer, 1, seed);
    fwrite(labels, sizeof labels, 1, seed);
}

static void await_ending(struct relay *relay) {
    for (bool ended = false; !ended;) {
        uint32_t news = atomic_load(&relay->news);
        pthread_mutex_lock(&relay->lock);
        ended = relay->links[0].ending;
        pthread_mutex_unlock(&relay->lock);
        if (!ended)
            futex_wait(&relay->news, news, SECOND);
    }
}

/* A node's relay reads all that its parent sends, and the node takes part in a vote. */
bool parse_frames(struct input input) {
    struct verdict verdict = verdict_of(RANKS - 1, TUTTI_OK);
    struct layout layout;
    struct board *board = board_alone(&layout);
    int ends[2];
    feed(SOCK_STREAM, input, ends);
    struct relay relay = {.layout = &layout,
                          .board = board,
                          .tree = {.links = 1, .sockets = {ends[0]}},
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    REQUIRE(relay_offer(&relay) == TUTTI_OK);
    await_ending(&relay);
    bool accepted = relay_fold(&relay, (struct exchange){.what = "a vote"}, verdict_fold, &verdict,
                               sizeof verdict) == TUTTI_OK &&
                    verdict_announce(&verdict) == TUTTI_OK && relay.links[0].ending == EPIPE;
    while (!relay_retire(&relay, 0))
        continue;
    REQUIRE(memchr(relay.board->reason, 0, sizeof relay.board->reason));
    free(board);
    layout_free(&layout);
    close(ends[0]);
    close(ends[1]);
    return accepted;
}

static void seed_frame(FILE *seed, struct frame frame, const void *body) {
    fwrite(&frame, sizeof frame, 1, seed);
    fwrite(body, frame.bytes, 1, seed);
}

void seed_frames(FILE *seed) {
    static const struct snapshot snapshot;
    static const uint64_t departure[1 + sizeof(struct departure) / sizeof(uint64_t)] = {1};
    const struct verdict verdict = verdict_of(0, TUTTI_OK);
    seed_frame(seed, (struct frame){FRAME_LETTER, 0, sizeof verdict, 0}, &verdict);
    seed_frame(seed, (struct frame){FRAME_DEPARTURE, 0, sizeof departure, 1}, departure);
    seed_frame(seed, frame_of_reason(FRAME_REFUSAL, 1, TUTTI_ERR_USAGE, "no"), "no");
    seed_frame(seed, (struct frame){.kind = FRAME_RELEASE}, "");
    seed_frame(seed, (struct frame){FRAME_INQUEST, .subject = 7}, "");
    seed_frame(seed, (struct frame){FRAME_SNAPSHOT, 1, sizeof snapshot, 1}, &snapshot);
    seed_frame(seed, (struct frame){FRAME_BLAME, 0, sizeof(uint64_t), 7}, &(uint64_t){1});
    seed_frame(seed, frame_of_reason(FRAME_FAILURE, 0, TUTTI_ERR_TIMEOUT, "late"), "late");
}
