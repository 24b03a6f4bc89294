/* A block's lane: its stages and its flags. */
#pragma once

#include "args.h"
#include "device/cuda/peer_access.cuh"

DEVICE kernel_faults *faults_of(const multicast_link &link) {
    return link.faults;
}

enum Stage { INPUTS, RESULTS };

class Lane {
    const multicast_link &link;
    CallId call;

    DEVICE lane_header *header(int rank) const {
        return (lane_header *)(link.scratch.first + (size_t)rank * link.scratch.stride +
                               blockIdx.x * lane_bytes(&link));
    }

    /* Thread r deals with rank r. */
    DEVICE bool has_peer() const {
        return (int)threadIdx.x < link.size && (int)threadIdx.x != link.rank;
    }

    /* Every access to data, by either kind of address, reaches the next through these fences. */
    DEVICE bool trade_flags(int peer) const {
        const uint64_t *theirs = &header(link.rank)->flags[step % 2][peer];
        uint64_t flag;
        fence_alias();
        fence_system(); /* pairs with the peer's acquire load */
        store_flag(&header(peer)->flags[step % 2][link.rank], FLAG_OF(call.hash, step));
        bool arrived = spin_until(link, call, peer, [&] {
            flag = load_flag_acquire(theirs);
            return FLAG_SAME_STEP(flag, step);
        });
        return arrived && check_flag(link, call, peer, flag);
    }

  public:
    uint32_t step;

    DEVICE Lane(const multicast_link &link, CallId call)
        : link(link), call(call), step(FLAG_FIRST_STEP + header(link.rank)->steps) {}

    /* The offset in the scratch of the stage that is written in step `written`. */
    static DEVICE size_t stage(const multicast_link &link, Stage kind, uint32_t written) {
        return blockIdx.x * lane_bytes(&link) + sizeof(lane_header) +
               (2 * kind + written % 2) * (size_t)link.stage_bytes;
    }

    /* Ends a step. False, in all threads, if the communicator failed. */
    DEVICE bool exchange() {
        __syncthreads(); /* the whole block's loads and stores come before the flags */
        bool failed = __syncthreads_or(has_peer() && !trade_flags((int)threadIdx.x));
        step++;
        return !failed;
    }

    /* In the step that it goes with. */
    DEVICE void post_note(const note &mine) const {
        if (has_peer())
            header((int)threadIdx.x)->notes[step % 2][link.rank] = mine;
    }

    /* In the next step. Every rank gets the same answer. */
    DEVICE bool notes_agree(const note &mine) const {
        note theirs = has_peer() ? header(link.rank)->notes[(step - 1) % 2][threadIdx.x] : mine;
        auto differ = [](spot a, spot b) { return a.region != b.region || a.offset != b.offset; };
        return !__syncthreads_or(differ(theirs.send, mine.send) || differ(theirs.recv, mine.recv));
    }

    /* Before the block touches the peers' buffers. False, in all threads, if the communicator
       failed. */
    DEVICE bool open_access() const {
        bool is_refused = threadIdx.x == 0 && !access_begin(&header(link.rank)->access);
        if (is_refused) {
            access_end(&header(link.rank)->access);
            await_failure(link, call);
        }
        return !__syncthreads_or(is_refused);
    }

    DEVICE void close_access() const {
        __syncthreads();
        if ((int)threadIdx.x != link.rank)
            return;
        fence_alias();
        fence_system();
        access_end(&header(link.rank)->access);
    }

    DEVICE void revoke_access() const {
        if (has_peer())
            access_revoke(link, (int)threadIdx.x, &header((int)threadIdx.x)->access);
    }

    DEVICE void save() const {
        if (threadIdx.x == 0)
            header(link.rank)->steps = step - FLAG_FIRST_STEP;
    }
};
