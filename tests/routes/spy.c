/* The spy's transport. */
#include "routes/spy.h"

struct spy spy;

static const tutti_services *services;

static tutti_status spy_open(void *context, const tutti_services *given, void **state) {
    CHECK(context == &spy && given->size == sizeof *given);
    services = given;
    if (spy.open_status != TUTTI_OK)
        return given->error(spy.open_status, "the spy has no cable %d", 7);
    spy.opens++;
    return tutti_plugin()->open(NULL, given, state);
}

static void spy_close(void *state) {
    spy.closes++;
    tutti_plugin()->close(state);
}

static void spy_release(void *context) {
    CHECK(context == &spy);
    spy.releases++;
}

static void note_thread(void) {
    spy.on_other_threads += !pthread_equal(spy.thread, pthread_self());
}

static bool is_stalled(tutti_move *move) {
    if (spy.stalls_long_moves && move->bytes < 1024)
        spy.envelopes[move->sends] = move;
    if (!spy.stalls_long_moves || move->bytes < 1024)
        return spy.stalls;
    if (move->own.count++ == 0) {
        CHECK(spy.long_move_count < (int)LENGTH(spy.long_moves));
        spy.long_moves[spy.long_move_count++] = move;
        spy.advance_status = move->sends ? spy.advance_status : TUTTI_ERR_BACKEND;
    }
    return true;
}

static tutti_status spy_start(void *state, tutti_move *move) {
    CHECK(move->size == sizeof *move && move->bytes > 0 && move->own.count == 0);
    note_thread();
    spy.starts++;
    is_stalled(move);
    return TUTTI_OK;
}

static tutti_status spy_advance(void *state, tutti_move *move) {
    note_thread();
    if (spy.advance_status != TUTTI_OK)
        return services->error(spy.advance_status, "the spy's cable was cut");
    tutti_status status =
        is_stalled(move) ? TUTTI_IN_PROGRESS : tutti_plugin()->advance(state, move);
    spy.finishes += status == TUTTI_OK;
    return status;
}

static bool spy_cancel(void *state, tutti_move *move) {
    note_thread();
    const int count = spy.cancels++;
    if (spy.keeps_moves) {
        CHECK(count < (int)LENGTH(spy.kept));
        spy.kept[count] = move;
    }
    return !spy.keeps_moves;
}

static tutti_status spy_poll(void *state) {
    tutti_status status = spy.poll_status;
    return status == TUTTI_OK ? TUTTI_OK : services->error(status, "the spy's switch is on fire");
}

static void spy_abort(void *state) {
    spy.aborts++;
}

tutti_transport spy_transport(void) {
    spy.thread = pthread_self();
    return (tutti_transport){TUTTI_TRANSPORT_INIT,   .name = "spy",          .context = &spy,
                             .release = spy_release, .open = spy_open,       .close = spy_close,
                             .start = spy_start,     .advance = spy_advance, .cancel = spy_cancel,
                             .poll = spy_poll,       .abort = spy_abort};
}

tutti_status spy_join(struct rank *rank, const tutti_transport *attached, const char *transports) {
    const tutti_bootstrap bootstrap = rank_bootstrap(rank);
    tutti_config config = rank_config();
    config.transports = transports;
    return tutti_comm_create_with_transport(&bootstrap, attached, rank->device, &config,
                                            &rank->comm);
}
