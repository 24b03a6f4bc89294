/* Doorbells let a stream wait for a peer without a kernel that spins.

   A kernel that would have to wait pauses instead: it saves its progress and exits. Its stream then
   waits for a doorbell, clears it, and launches the kernel again. The doorbell is rung by the peer
   that ends the wait, by the kernel itself once it has finished, and by the control thread. A
   needless ring only costs a launch. Doorbells lie in host memory that the node's ranks and their
   GPUs all map. */
#ifndef DEVICE_DOORBELL_H
#define DEVICE_DOORBELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The control thread replaces DOORBELL_PAUSED with the time at which it first saw it, and that with
   DOORBELL_LATE after the timeout. */
enum { DOORBELL_IDLE, DOORBELL_PAUSED, DOORBELL_LATE };

struct doorbell {
    uint64_t rung;
    uint64_t state;
};

#ifndef __cplusplus
/* The control thread's periodic check of one rank's doorbells. `changed` rings them all, so that
   paused kernels read the abort page again. */
static inline void doorbells_check(struct doorbell *doorbells, size_t count, bool changed,
                                   int64_t now, int64_t timeout) {
    for (struct doorbell *doorbell = doorbells; doorbell < doorbells + count; doorbell++) {
        uint64_t state = __atomic_load_n(&doorbell->state, __ATOMIC_RELAXED);
        bool late = state > DOORBELL_LATE && now - (int64_t)state > timeout;
        if (late || state == DOORBELL_PAUSED)
            __atomic_compare_exchange_n(&doorbell->state, &state,
                                        late ? DOORBELL_LATE : (uint64_t)now, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        if (changed || late)
            __atomic_store_n(&doorbell->rung, 1, __ATOMIC_SEQ_CST);
    }
}
#endif

#endif
