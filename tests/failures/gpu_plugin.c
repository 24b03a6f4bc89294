/* A transport of GPU memory that takes no call whole, for simulated GPUs. Host functions stand in
   for its kernels, and move the bytes through the example's sockets. Those are plain streams, so
   moves of unequal lengths do not hang: they take each other's bytes. */
#include <cuda.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <tutti/transport.h>

#include "base/clock.h"
#include "sim/cusim.h"

const tutti_transport *socket_plugin(void);

struct state {
    void *sockets;
    int device;
    atomic_bool is_aborted;
    struct work *works; /* kept, since a graph may run them again */
};

struct work {
    struct state *state;
    struct work *next;
    size_t count;
    tutti_move moves[];
};

static bool is_done(const tutti_move *move) {
    return move->own.count == move->bytes;
}

static bool is_oldest(const struct work *work, const tutti_move *move) {
    for (const tutti_move *earlier = work->moves; earlier < move; earlier++)
        if (earlier->peer == move->peer && earlier->sends == move->sends && !is_done(earlier))
            return false;
    return true;
}

static void run(void *argument) {
    struct work *work = argument;
    tutti_move *end = work->moves + work->count;
    cusim_act_as_kernel(work->state->device);
    for (tutti_move *move = work->moves; move < end; move++)
        move->own.count = 0;
    for (bool has_ended = false; !has_ended && !work->state->is_aborted;) {
        has_ended = true;
        for (tutti_move *move = work->moves; move < end; move++) {
            if (!is_done(move) && is_oldest(work, move))
                socket_plugin()->advance(work->state->sockets, move);
            has_ended &= is_done(move);
        }
        nanosleep(&(struct timespec){.tv_nsec = 20 * MICROSECOND}, NULL);
    }
}

static tutti_status submit(void *opened, const tutti_batch *batch) {
    struct state *state = opened;
    struct work *work = malloc(sizeof *work + batch->move_count * sizeof *work->moves);
    if (!work)
        return TUTTI_ERR_NO_MEMORY;
    *work = (struct work){state, state->works, batch->move_count};
    state->works = work;
    for (size_t i = 0; i < work->count; i++)
        work->moves[i] = *batch->moves[i];
    return cuLaunchHostFunc(batch->stream, run, work) == CUDA_SUCCESS ? TUTTI_OK
                                                                      : TUTTI_ERR_BACKEND;
}

static tutti_status open_state(void *context, const tutti_services *services, void **opened) {
    struct state *state = *opened = calloc(1, sizeof *state);
    if (!state)
        return TUTTI_ERR_NO_MEMORY;
    state->device = services->device;
    return socket_plugin()->open(context, services, &state->sockets);
}

static void abort_state(void *state) {
    ((struct state *)state)->is_aborted = true;
}

static void close_state(void *opened) {
    struct state *state = opened;
    for (struct work *work; (work = state->works); free(work))
        state->works = work->next;
    if (state->sockets)
        socket_plugin()->close(state->sockets);
    free(state);
}

const tutti_transport *tutti_plugin(void) {
    static const tutti_transport transport = {TUTTI_TRANSPORT_INIT, .flags = TUTTI_TRANSPORT_GPU,
                                              .name = "gpu-socket", .open = open_state,
                                              .close = close_state, .submit = submit,
                                              .abort = abort_state};
    return &transport;
}
