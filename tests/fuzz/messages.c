/* The messages of the rendezvous, and those between linked nodes. */
#include "fuzz/messages.h"

#include <string.h>
#include <sys/socket.h>

void feed(int type, struct input input, int ends[2]) {
    REQUIRE(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) == 0);
    if (type == SOCK_STREAM)
        send(ends[1], input.data, input.bytes, 0);
    for (int i = 0; type == SOCK_SEQPACKET && input.bytes > 0 && i < 2 * RANKS; i++) {
        struct input piece = input_take_piece(&input);
        send(ends[1], piece.data, piece.bytes, 0);
    }
    shutdown(ends[1], SHUT_WR);
}

void enter_alone(struct reception *reception, struct hub *hub, int rank) {
    struct job_id id = {0};
    memset(id.secret, 0xff, sizeof id.secret);
    *hub = (struct hub){.timeout_ms = 1};
    REQUIRE(reception_enter(reception, hub, &id, rank, 1, true) == TUTTI_OK);
    reception->own.size = RANKS;
}

struct board *board_alone(struct layout *layout) {
    void *board;
    REQUIRE(layout_make(layout, RANKS - 1, RANKS, (int[RANKS]){0, 0, 2, 3}) == TUTTI_OK);
    REQUIRE(posix_memalign(&board, _Alignof(struct board), board_bytes(layout)) == 0);
    return memset(board, 0, board_bytes(layout));
}

const struct parser parsers[] = {
    {"hello", parse_hello, seed_hello},
    {"seat", parse_seat, seed_seat},
    {"knock", parse_knock, seed_knock},
    {"reports", parse_reports, seed_reports},
    {"answer", parse_answer, seed_answer},
    {"frames", parse_frames, seed_frames},
    {"snapshots", parse_snapshots, seed_snapshots},
    {"dispatches", parse_dispatches, seed_dispatches},
    {"ruling", parse_ruling, seed_ruling},
    {0},
};
