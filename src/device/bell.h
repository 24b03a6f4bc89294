/* How a stream waits for a peer without a kernel that spins.

   A kernel that would have to wait pauses instead: it saves its place and ends. Its stream then
   waits for a bell, clears it, and runs the kernel again. The bell is rung by the peer that ends
   the wait, by the kernel itself once it has finished, and by the watchdog. A needless ring only
   costs a launch. Bells lie in host memory that the node's ranks and their GPUs all map. */
#ifndef DEVICE_BELL_H
#define DEVICE_BELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The watchdog replaces BELL_PAUSED with the time at which it saw that, and in the end with LATE.
 */
enum { BELL_IDLE, BELL_PAUSED, BELL_LATE };

struct bell {
    uint64_t rung;
    uint64_t state;
};

#ifndef __cplusplus
/* The watchdog's round of one rank's bells. With `news`, kernels must look at the abort page again.
 */
static inline void bells_tend(struct bell *bells, size_t count, bool news, int64_t now,
                              int64_t timeout) {
    for (struct bell *bell = bells; bell < bells + count; bell++) {
        uint64_t state = __atomic_load_n(&bell->state, __ATOMIC_RELAXED);
        bool late = state > BELL_LATE && now - (int64_t)state > timeout;
        if (late || state == BELL_PAUSED)
            __atomic_compare_exchange_n(&bell->state, &state, late ? BELL_LATE : (uint64_t)now,
                                        false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        if (news || late)
            __atomic_store_n(&bell->rung, 1, __ATOMIC_SEQ_CST);
    }
}
#endif

#endif
