/* Keeps peers out of a rank's buffers once its zero-copy call has failed, since the caller may then
   reuse them.

   Each channel has a word in its rank's scratch. Its block increments the low half while it works
   in the peers' buffers, and a peer that gives up sets the high half. Both write one word in one L2
   cache, so one of them sees the other, and the healthy side needs no fence. */
#pragma once

#include "device/cuda/wait.cuh"

/* The driver ends a dead process's kernels some time after its peers can see the death. */
constexpr uint64_t TEARDOWN_NS = 1'000'000'000;
/* No share takes this long, so the peer's context has been lost. */
constexpr uint64_t LONGEST_ACCESS_NS = 60'000'000'000;

/* One thread of the block calls these two, always both. False if a peer has given up. */
DEVICE bool access_begin(uint64_t *own) {
    return add_to_counter(own, 1) >> 32 == 0;
}

/* After the block's accesses, and a fence. */
DEVICE void access_end(uint64_t *own) {
    add_to_counter(own, ~UINT64_C(0));
}

/* For a block that was refused. Its next flag would say that it has done its share. */
template <class Comm> DEVICE void await_failure(const Comm &comm, CallId call) {
    spin_until(comm, call, OWN_BLOCKS, [] { return false; });
}

/* Returns once the peer's block has left this rank's buffers, and will not come back. */
template <class Comm> DEVICE void access_revoke(const Comm &comm, int peer, uint64_t *theirs) {
    store_high_half(theirs, 1);
    fence_sequential();
    uint64_t deadline = clock_ns() + LONGEST_ACCESS_NS;
    while ((uint32_t)load_flag_acquire(theirs) != 0) {
        uint64_t now = clock_ns();
        if (load_flag(&comm.abort_page->gone) >> peer & 1 && now + TEARDOWN_NS < deadline)
            deadline = now + TEARDOWN_NS;
        if (now > deadline)
            return;
        sleep_briefly();
    }
}
