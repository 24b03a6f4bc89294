/* A block's channel: its staging buffers, and the barrier that ends each step. */
#pragma once

#include "args.h"
#include "device/cuda/peer_access.cuh"

DEVICE kernel_faults *faults_of(const multicast_dev_comm &comm) {
    return comm.faults;
}

enum StagingKind { INPUTS, RESULTS };

class Channel {
    const multicast_dev_comm &comm;
    CallId call;

    DEVICE channel_header *header(int rank) const {
        return (channel_header *)(comm.scratch.first + (size_t)rank * comm.scratch.stride +
                                  blockIdx.x * channel_bytes(&comm));
    }

    /* Thread r deals with rank r. */
    DEVICE bool has_peer() const {
        return (int)threadIdx.x < comm.size && (int)threadIdx.x != comm.rank;
    }

    /* Every access to data, by either kind of address, reaches the next through these fences. */
    DEVICE bool exchange_flags(int peer) const {
        const uint64_t *theirs = &header(comm.rank)->flags[step % 2][peer];
        uint64_t flag;
        fence_alias();
        fence_system(); /* pairs with the peer's acquire load */
        store_flag(&header(peer)->flags[step % 2][comm.rank], FLAG_OF(call.hash, step));
        bool arrived = spin_until(comm, call, peer, [&] {
            flag = load_flag_acquire(theirs);
            return FLAG_SAME_STEP(flag, step);
        });
        return arrived && check_flag(comm, call, peer, flag);
    }

  public:
    uint32_t step;

    DEVICE Channel(const multicast_dev_comm &comm, CallId call)
        : comm(comm), call(call), step(FLAG_FIRST_STEP + header(comm.rank)->steps) {}

    /* The offset in the scratch of the staging buffer that is written in step `written`. */
    static DEVICE size_t staging(const multicast_dev_comm &comm, StagingKind kind,
                                 uint32_t written) {
        return blockIdx.x * channel_bytes(&comm) + sizeof(channel_header) +
               (2 * kind + written % 2) * (size_t)comm.staging_bytes;
    }

    /* Ends a step. False, in all threads, if the communicator failed. */
    DEVICE bool step_barrier() {
        __syncthreads(); /* the whole block's loads and stores come before the flags */
        bool failed = __syncthreads_or(has_peer() && !exchange_flags((int)threadIdx.x));
        step++;
        return !failed;
    }

    /* Before the barrier of the step that carries it. */
    DEVICE void post_preamble(const preamble &mine) const {
        if (has_peer())
            header((int)threadIdx.x)->preambles[step % 2][comm.rank] = mine;
    }

    /* In the next step. Every rank gets the same answer. */
    DEVICE bool preambles_agree(const preamble &mine) const {
        preamble theirs =
            has_peer() ? header(comm.rank)->preambles[(step - 1) % 2][threadIdx.x] : mine;
        auto differ = [](region_offset a, region_offset b) {
            return a.region != b.region || a.offset != b.offset;
        };
        return !__syncthreads_or(differ(theirs.send, mine.send) || differ(theirs.recv, mine.recv));
    }

    /* Before the block touches the peers' buffers. False, in all threads, if the communicator
       failed. */
    DEVICE bool open_access() const {
        bool is_refused = threadIdx.x == 0 && !access_begin(&header(comm.rank)->access);
        if (is_refused) {
            access_end(&header(comm.rank)->access);
            await_failure(comm, call);
        }
        return !__syncthreads_or(is_refused);
    }

    DEVICE void close_access() const {
        __syncthreads();
        if ((int)threadIdx.x != comm.rank)
            return;
        fence_alias();
        fence_system();
        access_end(&header(comm.rank)->access);
    }

    DEVICE void revoke_access() const {
        if (has_peer())
            access_revoke(comm, (int)threadIdx.x, &header((int)threadIdx.x)->access);
    }

    DEVICE void save() const {
        if (threadIdx.x == 0)
            header(comm.rank)->steps = step - FLAG_FIRST_STEP;
    }
};
