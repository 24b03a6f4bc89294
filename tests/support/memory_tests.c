/* Bodies for tests of a kind of memory. */
#include "support/memory_tests.h"

#include "support/batch.h"
#include "support/test.h"
#include "support/worker.h"

void memory_on_one_rank(struct rank *rank) {
    const struct memory_kind *kind = rank->index == 1 ? rank->data : memory_plain(rank->device);
    struct call calls[2 * COLLECTIVE_COUNT];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        calls[i] = call_of(rank, i / 2, i & 1 ? 600001 : 31, TUTTI_F32);
        calls[i].scaling = calls[i].collective == REDUCE ? DEVICE_SCALARS : UNSCALED;
        call_scatter(&calls[i], rank);
    }
    batch_finish(batch_create(rank, kind, calls, LENGTH(calls)));
}

void reuse_an_address(struct rank *rank) {
    const struct call call = {ALLREDUCE, 600001, .type = TUTTI_F32};
    const void *last = NULL;
    bool reused = false;
    for (int i = 0; i < 4; i++) {
        struct batch *batch = batch_create(rank, rank->data, &call, 1);
        reused |= batch_recv_address(batch, 0) == last;
        last = batch_recv_address(batch, 0);
        batch_finish(batch);
    }
    if (!rank_any(rank, reused))
        worker_skip("the allocator never returned the same address");
}
