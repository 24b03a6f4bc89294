/* A plug-in's error fails the communicator, and its unfinished moves never touch the caller's
   memory. */
#include <string.h>

#include "failures/suite.h"
#include "routes/spy.h"

static void join(struct rank *rank) {
    const tutti_transport transport = spy_transport();
    CHECK_OK(spy_join(rank, &transport, "spy"));
}

static void check_call_fails(struct rank *rank, tutti_status status, const char *words) {
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &large_sum, 1);
    const tutti_status issued = batch_issue(batch, 0, rank->stream);
    const bool is_queued = issued == TUTTI_OK && rank->device != TUTTI_HOST;
    CHECK_STATUS(is_queued ? tutti_comm_wait(rank->comm) : issued, status);
    CHECK_ERROR_SAYS("%s", words);
    CHECK(is_queued || spy.starts == spy.finishes + spy.cancels);
    tutti_failure failure = TUTTI_FAILURE_INIT;
    CHECK_OK(tutti_comm_failure(rank->comm, &failure));
    CHECK(status != TUTTI_ERR_SYSTEM || failure.rank_count == 0);
    batch_destroy(batch);
    rank_leave(rank);
    CHECK(spy.starts == spy.finishes + spy.cancels);
    CHECK(spy.aborts == 1 && spy.closes == 1 && spy.releases == 1);
}

/* Even a status that is a refusal elsewhere is fatal here, since the call has started. */
static void a_move_fails(struct rank *rank) {
    join(rank);
    spy.advance_status = rank->index == 1 ? TUTTI_ERR_NO_MEMORY : TUTTI_OK;
    check_call_fails(rank, TUTTI_ERR_BACKEND, "the spy's cable was cut");
}

static void a_poll_fails(struct rank *rank) {
    join(rank);
    spy.stalls = true;
    spy.poll_status = rank->index == 1 ? TUTTI_ERR_SYSTEM : TUTTI_OK;
    check_call_fails(rank, TUTTI_ERR_SYSTEM, "the spy's switch is on fire");
}

struct functions {
    bool start, cancel;
};

/* The spy does what a network card might: it finishes its moves after the communicator has gone. */
static void moves_outlive_a_failure(struct rank *rank) {
    enum { BYTES = 1 << 20, SENT = 1, REUSED = 2, LATE = 3 };
    static unsigned char buffers[2 * BYTES];
    const struct functions *has = rank->data;
    tutti_transport transport = spy_transport();
    transport.start = has->start ? transport.start : NULL;
    transport.cancel = has->cancel ? transport.cancel : NULL;
    CHECK_OK(spy_join(rank, &transport, "spy"));
    spy.stalls_long_moves = spy.keeps_moves = true;
    memset(buffers, SENT, BYTES);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_send(rank->comm, buffers, BYTES, TUTTI_U8, !rank->index, NULL));
    CHECK_OK(tutti_recv(rank->comm, buffers + BYTES, BYTES, TUTTI_U8, !rank->index, NULL));
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_BACKEND);
    rank_leave(rank);
    memset(buffers, REUSED, sizeof buffers);
    CHECK(spy.long_move_count > 0);
    for (int i = 0; i < spy.long_move_count; i++) {
        const tutti_move *move = spy.long_moves[i];
        if (move->sends)
            CHECK(memory_first_other(move->data, move->bytes, SENT) == move->bytes);
        else
            memset(move->data, LATE, move->bytes);
    }
    CHECK(memory_first_other(buffers, sizeof buffers, REUSED) == sizeof buffers);
}

static void status_polls(struct rank *rank) {
    join(rank);
    CHECK_OK(tutti_comm_status(rank->comm));
    spy.poll_status = TUTTI_ERR_BACKEND;
    CHECK_STATUS(tutti_comm_status(rank->comm), TUTTI_ERR_BACKEND);
    CHECK_ERROR_SAYS("on fire");
}

#define PLUGIN(name, body, ranks, flags, ...)                                                      \
    {                                                                                              \
        "plug-in: " name, body, ranks, SPY_FLAGS | (flags), QUIET, .applies = on_default_route,    \
                                                                   .data = __VA_ARGS__             \
    }
#define KEPT_MOVES(name, start, cancel)                                                            \
    PLUGIN(name, moves_outlive_a_failure, 2, HOST_ONLY, &(const struct functions){start, cancel})

const struct test plugin_tests[] = {
    PLUGIN("a move fails on one rank", a_move_fails, 3, 0, NULL),
    PLUGIN("a poll fails on one rank", a_poll_fails, 3, HOST_ONLY, NULL),
    PLUGIN("the status asks the transport", status_polls, 1, 0, NULL),
    KEPT_MOVES("a cancel fails", true, true),
    KEPT_MOVES("a cancel fails, without start", false, true),
    KEPT_MOVES("a start has no cancel", true, false),
    {0},
};
