/* A block's channel: its part of the scratch, and the barrier that ends each step. */
#pragma once

#include "dev_comm.cuh"
#include "device/cuda/peer_access.cuh"

class Channel {
    const ipc_dev_comm &comm;
    char *base; /* of this channel in rank 0's scratch */

  public:
    uint32_t step;
    CallId call = {};
    progress at = {};
    bool stopped = false;          /* by a failure, or to pause; the same in all threads */
    bool resumed = false;          /* it continues at a wait where it had paused */
    bool is_first = false;         /* of the channels of its collective */
    bool partner_is_zcopy = false; /* in the last step */

    static DEVICE channel_header *header_of(const ipc_dev_comm &comm, int rank, uint32_t channel) {
        return (channel_header *)((char *)(scratch_of(comm, rank) + 1) +
                                  (size_t)channel * comm.channel_bytes);
    }

    DEVICE Channel(const ipc_dev_comm &comm, uint32_t channel, uint32_t steps)
        : comm(comm), base((char *)header_of(comm, 0, channel)), step(FLAG_FIRST_STEP + steps) {}

    DEVICE channel_header *header(int rank) const {
        return (channel_header *)(base + (size_t)rank * comm.stride);
    }

    /* The LL packets that `sender` writes to `owner` in this step. */
    DEVICE ulonglong2 *packets(int owner, int sender) const {
        return (ulonglong2 *)(header(owner) + 1) +
               (step % 2 * comm.size + sender) * comm.packet_count;
    }

    /* The first of the two staging buffers. */
    DEVICE char *staging(int owner) const {
        return (char *)header(owner) + (comm.channel_bytes - 2 * comm.staging_bytes);
    }

    /* Indexed by sender. They need no double buffering, since another step always follows their
       exchange. */
    DEVICE zcopy_desc *zcopy_descs(int owner) const {
        return (zcopy_desc *)staging(owner) - comm.size;
    }

    DEVICE uint64_t *kept_scalars() const {
        return (uint64_t *)zcopy_descs(comm.rank) - comm.size;
    }

    /* The rank whose flags and preambles this thread handles, if it is below comm.size. These are
       the block's last threads, which have no data in a small call. */
    static DEVICE int partner() {
        return (int)(blockDim.x - 1 - threadIdx.x);
    }

    DEVICE bool has_peer() const {
        return partner() < comm.size && partner() != comm.rank;
    }

    DEVICE void revoke_access() const {
        if (has_peer())
            access_revoke(comm, partner(), &header(partner())->access);
    }

    DEVICE void post_flag(uint64_t bits = 0) const {
        store_flag(&header(partner())->flags[step % 2][comm.rank], FLAG_OF(call.hash, step) | bits);
    }

    DEVICE bool await_flag() {
        const uint64_t *address = &header(comm.rank)->flags[step % 2][partner()];
        uint64_t flag;
        auto arrived = [&] {
            flag = load_flag_acquire(address); /* pairs with the peer's fence before post_flag */
            return FLAG_SAME_STEP(flag, step);
        };
        /* Reads of the abort page queue up on PCIe, so only the first channel makes them before it
           pauses. That is enough: the control thread keeps ringing after a failure, and a peer
           leaves only between collectives. */
        bool ok = wait_until(comm, call, partner(), arrived, !is_first && !resumed);
        partner_is_zcopy = flag & FLAG_ZCOPY;
        return ok && check_flag(comm, call, partner(), flag);
    }

    /* All threads call it, each with the outcome of its own waits. */
    DEVICE void end_step(bool ok) {
        stopped = __syncthreads_or(!ok);
        if (stopped)
            return;
        /* This rank may have been the last to post, and then the others have paused. */
        if (comm.doorbells && !resumed && has_peer())
            ring(comm, partner(), COLLECTIVES_DOORBELL);
        resumed = false;
        step++;
    }

    /* Returns this thread's outcome. */
    DEVICE bool exchange_flags(uint64_t bits = 0, bool ends_access = false) {
        __syncthreads(); /* the whole block's stores and loads come before the flags */
        if ((has_peer() || (ends_access && partner() == comm.rank)) && !resumed) {
            /* Releases them. Pairs with the peer's acquire load in await_flag. */
            fence_for_peers(comm);
            if (ends_access && partner() == comm.rank)
                access_end(&header(comm.rank)->access);
            else
                post_flag(bits);
        }
        if (comm.doorbells) {
            /* So the last rank to post sees every flag, and not all can pause. */
            if (has_peer())
                fence_sequential_for_peers(comm);
            __syncthreads();
        }
        return !has_peer() || await_flag();
    }

    /* Ends a step whose data is in the staging buffers. Afterwards, read those of step - 1. */
    DEVICE void step_barrier(uint64_t bits = 0) {
        end_step(exchange_flags(bits));
    }

    /* Ends a step that worked in the peers' buffers. */
    DEVICE void close_access() {
        end_step(exchange_flags(0, true));
    }

    /* Takes one step in which each rank sends the preamble `write(rank)` to every rank, itself
       included. They arrive in `preambles`, and the channel fails unless `check(rank, preamble)`
       holds for all. */
    template <class Write, class Check>
    DEVICE void exchange_preambles(preamble *preambles, Write write, Check check) {
        int rank = partner();
        if (rank < comm.size)
            header(rank)->preambles[step % 2][comm.rank] = write(rank);
        step_barrier();
        bool ok = !stopped;
        if (ok && rank < comm.size) {
            preambles[rank] = header(comm.rank)->preambles[(step - 1) % 2][rank];
            ok = check(rank, preambles[rank]);
        }
        stopped = __syncthreads_or(!ok);
    }

    DEVICE void save(unsigned block) const {
        if (threadIdx.x == 0)
            header(comm.rank)->steps = step - FLAG_FIRST_STEP;
        if (threadIdx.x == 0 && comm.may_pause)
            header_of(comm, comm.rank, block)->paused_at = at;
    }
};
