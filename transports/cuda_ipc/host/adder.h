/* An adder sums its rank's share of each chunk in the rings (ring.h), on a CPU.

   One thread serves all of a process's adders, and sleeps unless a call is queued. It never calls
   CUDA: the program may hold the driver's lock while it waits for the very call. It has no timeout,
   since the rank's kernels wait for the same peers. */
#ifndef CUDA_IPC_HOST_ADDER_H
#define CUDA_IPC_HOST_ADDER_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "../pinned.h"
#include "reduce/reduce.h"
#include "ring.h"

struct adder {
    const struct pinned *rings;
    const struct abort_page *abort_page;
    int rank, size;
    reduce_level level;
    /* The rest starts as zeroes. */
    _Atomic uint64_t expected_calls;
    uint64_t ended_calls, call_end; /* the second of the last call that has ended */
    uint32_t chunk;
    size_t added_bytes; /* of this rank's share of that chunk */
    bool is_open;
    LIST_ENTRY(adder) others;
};

static inline char *ring_slot(const struct pinned *rings, const struct ring_call *call, int rank,
                              size_t chunk) {
    return rings->on_host + (size_t)rank * rings->stride + RING_HEADER_BYTES +
           chunk % call->slots * call->slot_bytes;
}

/* A chunk's sum takes the place of this rank's input. */
static inline int ring_sum_holder(size_t chunk, int ranks) {
    return (int)(chunk % (size_t)ranks);
}

/* adder_thread.c. adder_close is fine for one that is not open. */
tutti_status adder_open(struct adder *adder);
void adder_close(struct adder *adder);
/* The thread stays awake until one more call has ended. Any thread may call this. */
void adder_expect_call(void *adder);

/* adder.c. Adds a little, without waiting. */
enum adder_state { ADDER_IDLE, ADDER_WAITING, ADDER_MOVED };
enum adder_state adder_advance(struct adder *adder);

#endif
