/* Takes a batch's two arenas from two owned buffers. */
#include "multicast/owned.h"

static tutti_buffer *buffers[2];
static char *starts[2];
static size_t next_shift, arenas_taken;

static void *allocate(size_t bytes) {
    CHECK(next_shift + bytes <= OWNED_BYTES);
    return starts[arenas_taken++ % 2] + next_shift;
}

static void deallocate(void *address, size_t bytes) {}

static const struct memory_kind owned_memory = {"owned", allocate, deallocate, true, false};

tutti_status owned_open(struct rank *rank) {
    tutti_status status = TUTTI_OK;
    for (size_t i = 0; i < LENGTH(buffers) && status == TUTTI_OK; i++) {
        status = tutti_buffer_create(rank->comm, OWNED_BYTES, TUTTI_U8, &buffers[i]);
        starts[i] = tutti_buffer_pointer(buffers[i], rank->index);
    }
    return status;
}

void owned_close(void) {
    for (size_t i = 0; i < LENGTH(buffers); i++) {
        tutti_buffer_destroy(buffers[i]);
        buffers[i] = NULL;
    }
}

void owned_run(struct rank *rank, const struct call *call, size_t shift, bool is_zcopy) {
    /* The switch reads a reduction's send, and writes any other call's recv. */
    const bool uses_first = collective_specs[call->collective].reduces && !call->in_place;
    next_shift = shift;
    run_and_expect_switch(rank, batch_create(rank, &owned_memory, call, 1), starts[!uses_first],
                          is_zcopy, call);
}
