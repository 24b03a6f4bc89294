/* Chooses each rank's buffer mode, and makes the collective calls for it. */
#include "support/buffer_mode.h"

#include "support/check.h"
#include "support/options.h"
#include "support/random.h"

static enum buffer_mode choose(struct rank *rank, const struct memory_kind *kind) {
    enum buffer_mode buffer_mode = options.buffer_mode;
    if (buffer_mode == BUFFERS_MIXED)
        buffer_mode = (enum buffer_mode)random_below(&rank->own_random, BUFFERS_MIXED);
    return buffer_mode == BUFFERS_OWNED && kind != memory_plain(rank->device) ? BUFFERS_PLAIN
                                                                              : buffer_mode;
}

struct memory buffer_mode_allocate(struct rank *rank, const struct memory_kind *kind,
                                   size_t bytes) {
    if (options.buffer_mode == BUFFERS_PLAIN ||
        rank_any(rank, !rank->comm || tutti_comm_status(rank->comm) != TUTTI_OK))
        return memory_create(kind, bytes);
    const enum buffer_mode buffer_mode = choose(rank, kind);
    size_t owned = buffer_mode == BUFFERS_OWNED ? bytes : 0, sizes[TUTTI_MAX_NODE_RANKS];
    size_t registered = buffer_mode == BUFFERS_REGISTERED ? bytes : 0;
    tutti_buffer *buffer = NULL;

    rank_allgather(rank, &owned, sizes, sizeof owned);
    CHECK_OK(tutti_buffer_create_variable(rank->comm, sizes, rank->size, TUTTI_U8, &buffer));
    struct memory memory = owned
                               ? memory_over(kind, tutti_buffer_pointer(buffer, rank->index), bytes)
                               : memory_create(kind, bytes);
    memory.buffer = buffer;
    if (options.buffer_mode != BUFFERS_OWNED)
        CHECK_OK(tutti_registration_create(rank->comm, (void *[]){memory.address}, &registered, 1,
                                           &memory.registration));
    return memory;
}
