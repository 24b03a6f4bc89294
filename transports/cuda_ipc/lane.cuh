/* A block's lane: its scratch, its flags, and the one function that spins. */
#pragma once

#include "args.h"
#include "device/cuda/ptx.cuh"
#include "device/flag.h"

/* The watch is across PCIe, so only a wait that is already slow looks at it. */
constexpr unsigned SPINS_PER_CHECK = 512;

DEVICE scratch_header *scratch_of(const ipc_link &link, int rank) {
    return (scratch_header *)(link.scratch + (size_t)rank * link.stride);
}

DEVICE_COLD void report_fault(const ipc_link &link, fault_kind kind, int peer, uint64_t peer_flag) {
    scratch_header *own = scratch_of(link, link.rank);
    if (atomicExch(&own->fault_claimed, 1) != 0)
        return;
    struct fault &fault = link.watch->fault;
    store_flag(&fault.peer, (uint64_t)peer);
    store_flag(&fault.call, load_flag(&own->calls) + 1);
    store_flag(&fault.hash, link.hash);
    store_flag(&fault.peer_hash, FLAG_HASH(peer_flag));
    /* Pairs with the host's acquire load of `kind` in monitor_status. */
    fence_system();
    store_flag(&fault.kind, kind);
    store_flag(&own->failed, 1);
}

/* Spins until `arrived`, which depends on `peer`. False if the communicator failed first. */
template <class Arrived> DEVICE bool spin_until(const ipc_link &link, int peer, Arrived arrived) {
    uint64_t since = 0;
    for (unsigned turn = 1; !arrived(); turn++) {
        spin_pause();
        if (turn % SPINS_PER_CHECK != 0)
            continue;
        /* Acquire, against the watchdog's release: a peer has sent everything before it leaves. */
        bool left = load_flag_acquire(&link.watch->left) >> peer & 1;
        bool over =
            load_flag(&link.watch->aborted) || load_flag(&scratch_of(link, link.rank)->failed);
        uint64_t now = clock_ns();
        since = since ? since : now;
        if (!left && !over && (int64_t)(now - since) <= (int64_t)link.timeout_ns)
            continue;
        if (arrived())
            return true;
        if (!over)
            report_fault(link, left ? FAULT_PEER_LEFT : FAULT_TIMEOUT, peer, 0);
        return false;
    }
    return true;
}

class Lane {
    const ipc_link &link;
    char *base; /* of this lane in rank 0's scratch */
    uint64_t calls;

    DEVICE lane_header *header(int rank) const {
        return (lane_header *)(base + (size_t)rank * link.stride);
    }

  public:
    uint32_t step;
    bool failed; /* the same in all threads; a lane that failed never posts again */

    DEVICE explicit Lane(const ipc_link &link)
        : link(link),
          base(link.scratch + sizeof(scratch_header) + (size_t)blockIdx.x * link.lane_bytes),
          calls(load_flag(&scratch_of(link, link.rank)->calls)),
          step(FLAG_FIRST_STEP + header(link.rank)->steps), failed(header(link.rank)->failed) {}

    /* What `sender` pushes to `owner` in this step. */
    DEVICE ulonglong2 *lines(int owner, int sender) const {
        return (ulonglong2 *)(header(owner) + 1) +
               (step % 2 * link.size + sender) * link.line_count;
    }

    DEVICE char *stage(int owner, uint32_t of_step) const {
        return (char *)header(owner) + (link.lane_bytes - (2 - of_step % 2) * link.stage_bytes);
    }

    /* The peer whose flags this thread handles, or -1. These are the block's last threads, which a
       small call gives no data. */
    DEVICE int peer() const {
        int peer = (int)(blockDim.x - 1 - threadIdx.x);
        return peer < link.size && peer != link.rank ? peer : -1;
    }

    DEVICE void post_flag(int peer) const {
        store_flag(&header(peer)->flags[step % 2][link.rank], FLAG_OF(link.hash, step));
    }

    DEVICE bool await_flag(int peer) const {
        const uint64_t *address = &header(link.rank)->flags[step % 2][peer];
        uint64_t flag, expected = FLAG_OF(link.hash, step);
        /* Acquire, against the peer's fence in `exchange`. */
        if (!spin_until(link, peer, [&] {
                flag = load_flag_acquire(address);
                return FLAG_SAME_STEP(flag, expected);
            }))
            return false;
        if (flag != expected)
            report_fault(link, FAULT_MISMATCH, peer, flag);
        return flag == expected;
    }

    /* All threads call it, each with the outcome of its own waits. */
    DEVICE void end_step(bool ok) {
        failed = __syncthreads_or(!ok);
        step++;
    }

    /* Ends a step whose data is in the stages. Afterwards, read those of step - 1. */
    DEVICE void exchange() {
        bool ok = true;
        __syncthreads(); /* the whole block's stores and loads come before the flags */
        if (int to = peer(); to >= 0) {
            /* Releases them. Pairs with the peer's acquire load in await_flag. */
#ifdef __CUDACC__ // TUNE
            if (link.x_prefetch & 2) asm volatile("fence.acq_rel.gpu;" ::: "memory"); else // TUNE
#endif // TUNE
            fence_system();
            post_flag(to);
            ok = await_flag(to);
        }
        end_step(ok);
    }

    /* After at least one step, whose barrier put every thread's reads of the header before this. */
    DEVICE void finish() const {
        if (threadIdx.x != 0)
            return;
        header(link.rank)->steps = step - FLAG_FIRST_STEP;
        header(link.rank)->failed = failed;
        if (blockIdx.x == 0 && !failed)
            store_flag(&scratch_of(link, link.rank)->calls, calls + 1);
    }
};
