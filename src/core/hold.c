/* The host's side of device/cuda/hold.cuh. */
#include "core/hold.h"

#include "base/clock.h"
#include "base/fork.h"
#include "core/comm.h"

/* A failed call that nothing holds up ends well within this. */
#define BLOCKED_TIME SECOND

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tutti_comm *holders;
LOCK_ACROSS_FORK(lock)

static void forget_holders(void) {
    holders = NULL;
}
ON_FORK(forget_holders)

void hold_open(tutti_comm *comm) {
    int64_t hold_ms = comm->settings.hold_ms;
    if (hold_ms == 0 || comm->device->ordinal == TUTTI_HOST)
        return;
    comm->watch->hold_ns = (uint64_t)(hold_ms * MILLISECOND);
    __atomic_fetch_or(&comm->watch->holds, HOLD_FOR_CALLER, __ATOMIC_SEQ_CST);
    pthread_mutex_lock(&lock);
    comm->hold.next = holders;
    holders = comm;
    pthread_mutex_unlock(&lock);
}

void hold_close(tutti_comm *comm) {
    if (!comm->watch->hold_ns)
        return;
    tutti_comm **link = &holders;
    pthread_mutex_lock(&lock);
    while (*link != comm)
        link = &(*link)->hold.next;
    *link = comm->hold.next;
    pthread_mutex_unlock(&lock);
}

void hold_release(tutti_comm *comm) {
    __atomic_fetch_and(&comm->watch->holds, ~(uint64_t)HOLD_FOR_CALLER, __ATOMIC_SEQ_CST);
    atomic_compare_exchange_strong(&comm->hold.released_at, &(int64_t){0}, clock_now());
}

/* A program ends its failed communicators one at a time, and this one's calls may be queued behind
   another's that is held. The program knows by now that their stream has met a failure. */
void hold_unblock(tutti_comm *comm) {
    int64_t released_at = comm->hold.released_at;
    if (released_at == 0 || atomic_load(&comm->monitor.failure) == TUTTI_OK ||
        clock_now() - released_at < BLOCKED_TIME)
        return;
    pthread_mutex_lock(&lock);
    for (tutti_comm *other = holders; other; other = other->hold.next)
        if (__atomic_load_n(&other->watch->stream_failed, __ATOMIC_ACQUIRE))
            hold_release(other);
    pthread_mutex_unlock(&lock);
}
