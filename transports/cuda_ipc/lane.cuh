/* A block's lane: its scratch and its flags. */
#pragma once

#include "device/cuda/peer_access.cuh"
#include "link.cuh"

class Lane {
    const ipc_link &link;
    char *base; /* of this lane in rank 0's scratch */

  public:
    uint32_t step;
    CallId call = {};
    progress at = {};
    bool stopped = false;         /* by a failure, or to pause; the same in all threads */
    bool resumed = false;         /* in a wait: all that comes before it has been done */
    bool leads = false;           /* it is the first of its job's lanes */
    bool partner_offered = false; /* in the last step */

    static DEVICE lane_header *header_of(const ipc_link &link, int rank, uint32_t lane) {
        return (lane_header *)((char *)(scratch_of(link, rank) + 1) +
                               (size_t)lane * link.lane_bytes);
    }

    DEVICE Lane(const ipc_link &link, uint32_t lane, uint32_t steps)
        : link(link), base((char *)header_of(link, 0, lane)), step(FLAG_FIRST_STEP + steps) {}

    DEVICE lane_header *header(int rank) const {
        return (lane_header *)(base + (size_t)rank * link.stride);
    }

    /* What `sender` pushes to `owner` in this step. */
    DEVICE ulonglong2 *lines(int owner, int sender) const {
        return (ulonglong2 *)(header(owner) + 1) +
               (step % 2 * link.size + sender) * link.line_count;
    }

    /* The first of the two. */
    DEVICE char *stage(int owner) const {
        return (char *)header(owner) + (link.lane_bytes - 2 * link.stage_bytes);
    }

    /* By sender. One set is enough, since another step always follows an offer's. */
    DEVICE zcopy_desc *offers(int owner) const {
        return (zcopy_desc *)stage(owner) - link.size;
    }

    DEVICE uint64_t *kept_scalars() const {
        return (uint64_t *)offers(link.rank) - link.size;
    }

    /* The rank whose flags and notes this thread handles, if it is below link.size. These are the
       block's last threads, which a small call gives no data. */
    static DEVICE int partner() {
        return (int)(blockDim.x - 1 - threadIdx.x);
    }

    DEVICE bool has_peer() const {
        return partner() < link.size && partner() != link.rank;
    }

    DEVICE void revoke_access() const {
        if (has_peer())
            access_revoke(link, partner(), &header(partner())->access);
    }

    DEVICE void post_flag(uint64_t bits = 0) const {
        store_flag(&header(partner())->flags[step % 2][link.rank], FLAG_OF(call.hash, step) | bits);
    }

    DEVICE bool await_flag() {
        const uint64_t *address = &header(link.rank)->flags[step % 2][partner()];
        uint64_t flag;
        auto arrived = [&] {
            flag = load_flag_acquire(address); /* pairs with the peer's fence before post_flag */
            return FLAG_SAME_STEP(flag, step);
        };
        /* Reads of the abort page queue up on PCIe. One lane's are enough, since the watchdog goes
           on ringing after a failure, and a peer that left did so between two jobs. */
        bool ok = wait_until(link, call, partner(), arrived, !leads && !resumed);
        partner_offered = flag & FLAG_OFFER;
        return ok && check_flag(link, call, partner(), flag);
    }

    /* All threads call it, each with the outcome of its own waits. */
    DEVICE void end_step(bool ok) {
        stopped = __syncthreads_or(!ok);
        if (stopped)
            return;
        /* This rank may have been the last to post, and then the others have paused. */
        if (link.bells && !resumed && has_peer())
            ring(link, partner(), COLLECTIVES_BELL);
        resumed = false;
        step++;
    }

    /* Gives this thread's outcome. */
    DEVICE bool swap_flags(uint64_t bits = 0, bool ends_access = false) {
        __syncthreads(); /* the whole block's stores and loads come before the flags */
        if ((has_peer() || (ends_access && partner() == link.rank)) && !resumed) {
            /* Releases them. Pairs with the peer's acquire load in await_flag. */
            fence_for_peers(link);
            if (ends_access && partner() == link.rank)
                access_end(&header(link.rank)->access);
            else
                post_flag(bits);
        }
        if (link.bells) {
            /* So the last rank to post sees every flag, and not all can pause. */
            if (has_peer())
                fence_sequential_for_peers(link);
            __syncthreads();
        }
        return !has_peer() || await_flag();
    }

    /* Ends a step whose data is in the stages. Afterwards, read those of step - 1. */
    DEVICE void exchange(uint64_t bits = 0) {
        end_step(swap_flags(bits));
    }

    /* Ends a step that worked in the peers' buffers. */
    DEVICE void close_access() {
        end_step(swap_flags(0, true));
    }

    /* Takes a step in which each rank gives each rank, itself too, the note `write(rank)`. The
       notes land in `notes`, and the lane fails unless `check(rank, note)` passes for all. */
    template <class Write, class Check>
    DEVICE void swap_notes(note *notes, Write write, Check check) {
        int rank = partner();
        if (rank < link.size)
            header(rank)->notes[step % 2][link.rank] = write(rank);
        exchange();
        bool ok = !stopped;
        if (ok && rank < link.size) {
            notes[rank] = header(link.rank)->notes[(step - 1) % 2][rank];
            ok = check(rank, notes[rank]);
        }
        stopped = __syncthreads_or(!ok);
    }

    DEVICE void save(unsigned block) const {
        if (threadIdx.x == 0)
            header(link.rank)->steps = step - FLAG_FIRST_STEP;
        if (threadIdx.x == 0 && link.may_pause)
            header_of(link, link.rank, block)->paused_at = at;
    }
};
