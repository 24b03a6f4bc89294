/* The only spin loop in the kernels, and how it gives up.

   A `Comm` is anything with the members of a Waiter. */
#pragma once

#include "device/abort_page.h"
#include "device/cuda/ptx.cuh"
#include "device/flag.h"

/* A call makes a kernel spill the data that it holds across a wait, and inlining makes a large one
   spill its loops' state. So a module may choose. */
#ifndef DEVICE_SLOW_WAIT
#define DEVICE_SLOW_WAIT DEVICE_COLD
#endif

/* The abort page is across PCIe, so only a wait that is already slow looks at it. */
constexpr unsigned SPINS_PER_CHECK = 512;
/* Enough for a peer on another GPU that is just posting. */
constexpr unsigned SPINS_BEFORE_PAUSE = 8;

/* Passed as the peer in a wait for this rank's own blocks. Those may be moving data, or waiting for
   a peer and about to report a more useful fault, so this wait has a far longer timeout. */
constexpr int OWN_BLOCKS = -1;
constexpr int64_t OWN_BLOCKS_GRACE_NS = 600'000'000'000;

/* How long a wait has lasted. A GPU keeps running while its process is suspended, and that time
   must not count. The abort page's clock leaves it out, but advances only when the control thread
   runs. Both start times are kept in 32 bits, since they take registers from the kernel's loops. */
class WaitTime {
    static constexpr int GPU_SHIFT = 16, HOST_SHIFT = 25;
    static constexpr int64_t HOST_LAG_NS = 400'000'000, BEFORE_GPU_WRAPS_NS = 3600'000'000'000;
    uint32_t gpu_start = 0, host_start = 0;

  public:
    /* `certain` receives the part of that time which the control thread has seen pass. */
    DEVICE int64_t read(const abort_page *abort_page, int64_t *certain) {
        uint32_t gpu_now = (uint32_t)(clock_ns() >> GPU_SHIFT) | 1,
                 host_now = (uint32_t)(load_flag(&abort_page->clock) >> HOST_SHIFT);
        host_start = gpu_start ? host_start : host_now;
        gpu_start = gpu_start ? gpu_start : gpu_now;
        int64_t gpu = (int64_t)(gpu_now - gpu_start) << GPU_SHIFT,
                host = (int64_t)(host_now - host_start) << HOST_SHIFT;
        int64_t waited = gpu < host + HOST_LAG_NS && host < BEFORE_GPU_WRAPS_NS ? gpu : host;
        *certain = waited < host ? waited : host;
        return waited;
    }
};

/* What a wait needs of its communicator, for a function that is not inlined. */
struct Waiter {
    struct abort_page *abort_page;
    kernel_faults *faults;
    uint64_t timeout_ns;
    int rank;
};

template <class Comm> DEVICE Waiter waiter_of(const Comm &comm) {
    return {comm.abort_page, comm.faults, comm.timeout_ns, comm.rank};
}

/* The call that a wait belongs to. */
struct CallId {
    uint64_t number, hash;
};

struct TimedWait {
    WaitTime time;
    bool is_late;
};

/* Also tells the control thread of a slow wait. Inlined, it would make the kernels spill registers.
 */
DEVICE_SLOW_WAIT TimedWait time_wait(abort_page *abort_page, WaitTime time, CallId call, int peer,
                                     uint64_t timeout_ns, bool may_pause) {
    int64_t certain, waited = time.read(abort_page, &certain);
    if ((waited > SLOW_WAIT_NS || may_pause) && peer != OWN_BLOCKS) {
        slow_wait &slow = abort_page->slow[call.number == 0];
        store_flag(&slow.call[0], SLOW_WORD(call.number, call.hash));
        store_flag(&slow.call[1], FLAG_OF(call.hash, call.number));
        store_flag(&slow.marks[peer], SLOW_MARK(waited, call.number));
    }
    return {time, certain > (int64_t)timeout_ns + (peer == OWN_BLOCKS ? OWN_BLOCKS_GRACE_NS : 0)};
}

template <class Comm>
DEVICE void report_fault(const Comm &comm, CallId call, fault_kind kind, int peer,
                         uint64_t theirs = 0, uint64_t ours = 0) {
    kernel_faults *own = comm.faults;
    /* Before the claim, since a launch that loses it may end first. */
    *(volatile uint32_t *)&comm.abort_page->failed = 1;
    if (atomicExch(&own->claimed, 1) != 0)
        return;
    struct fault &fault = comm.abort_page->fault;
    store_flag(&fault.peer, (uint64_t)peer);
    store_flag(&fault.call, call.number);
    store_flag(&fault.hash, call.hash);
    store_flag(&fault.theirs, theirs);
    store_flag(&fault.ours, ours);
    /* Pairs with the host's acquire load of `kind` in monitor_status. */
    fence_system();
    store_flag(&fault.kind, kind);
    store_flag(&own->failed, 1);
}

/* Spins until `arrived`, which depends on `peer`. False if the communicator fails first or, with
   `may_pause`, after a few tries. `doorbell` is the launch's, if it has one. With
   `skip_abort_check` it pauses without reading the abort page, which another wait must then do. */
template <class Comm, class Arrived>
DEVICE bool spin_until(const Comm &comm, CallId call, int peer, Arrived arrived,
                       const doorbell *doorbell = nullptr, bool may_pause = false,
                       bool skip_abort_check = false) {
    /* A loop of its own, so that the usual wait needs few registers. */
    auto spin = [&](unsigned spins) {
#pragma unroll 1
        for (; !arrived(); spin_pause())
            if (--spins == 0)
                return false;
        return true;
    };
    const unsigned spins = may_pause ? SPINS_BEFORE_PAUSE : SPINS_PER_CHECK;
    if (spin(spins))
        return true;
    if (may_pause && skip_abort_check)
        return false;
    uint64_t *failed = &comm.faults->failed;
    WaitTime time;
#pragma unroll 1
    for (;;) {
        const TimedWait timed =
            time_wait(comm.abort_page, time, call, peer, comm.timeout_ns, may_pause);
        time = timed.time;
        /* Acquire, against the control thread's release of `left`. */
        bool left = peer != OWN_BLOCKS && load_flag_acquire(&comm.abort_page->left) >> peer & 1;
        bool late = timed.is_late || (doorbell && peer != OWN_BLOCKS &&
                                      load_flag(&doorbell->state) == DOORBELL_LATE);
        bool over = load_flag(&comm.abort_page->aborted) || load_flag(failed);
        /* Fails only after one more look: what a peer sent before it left still counts. */
        bool ends = left || over || late;
        if (spin(ends || may_pause ? 1 : spins))
            return true;
        if (over)
            store_flag(failed, 1);
        else if (ends)
            report_fault(comm, call, left ? FAULT_PEER_LEFT : FAULT_TIMEOUT,
                         peer == OWN_BLOCKS ? comm.rank : peer);
        if (ends || may_pause)
            return false;
    }
}

/* Whether a flag of the awaited step is also of this call. */
template <class Comm>
DEVICE bool check_flag(const Comm &comm, CallId call, int peer, uint64_t flag) {
    if (FLAG_HASH(flag) != call.hash)
        report_fault(comm, call, FAULT_MISMATCH, peer, FLAG_HASH(flag));
    return FLAG_HASH(flag) == call.hash;
}
