/* A block's channel to its peers: the primitives that every collective kernel is written on.

   A channel works in steps. In each, it writes to one of two buffers, posts a flag with the call's
   hash to every peer, and waits for theirs. It reuses that buffer only after every peer has posted
   the step in between, and so has finished reading it. There are two kinds of step:

   - `barrier` ends one that has staged data, and fences before its flags.
   - `packet_step` has no fence, since each packet is its own flag.

   All threads of the block make the same calls, apart from `put`, `expect` and `take`. Every wait
   is bounded, and a function that gives false has stopped the channel: the algorithm then just
   returns.

   On a time-sliced GPU a wait pauses the kernel, which also stops the channel. The next attempt
   runs the algorithm from its start, and skips the work and the waits of the steps that it has
   taken. */
#pragma once

#include "device/cuda/access.cuh"
#include "device/cuda/counter.cuh"
#include "device/cuda/dev_comm.cuh"
#include "device/cuda/peer_access.cuh"

/* A launch's collectives, as one of its blocks sees them. */
struct Grid {
    unsigned block, blocks, calls;
    unsigned advance; /* from its first channel to the next launch's, modulo the channels */
};

/* What changes from step to step, in two registers. */
struct ChannelState {
    uint32_t waits;      /* passed in this call; behind at.waits while it replays */
    uint32_t number : 8; /* of the current step */
    uint32_t replaying : 1, has_stepped : 1, partner_is_zcopy : 1;
    uint32_t stopped : 1; /* by a failure, or to pause; the same in all threads */
};

class Channel : ChannelState {
    /* How often `take` polls all its packets at once, before it waits for them one by one. */
    static constexpr unsigned QUICK_POLLS = 256;

    const dev_comm &comm;
    const bool is_lone; /* its block runs one call, and never pauses */
    /* A lone kernel's compiler makes constants of most of this. Any other keeps it in shared
       memory, since a register that spills costs the block a trip of 2 KiB to L2. */
    channel_progress &at;
    char *packets = nullptr; /* of this step, in rank 0's scratch; their markers follow */

    DEVICE channel_header *header_of(int rank, unsigned channel) const {
        return (channel_header *)(scratch_of(comm, rank) +
                                  (sizeof(channel_counters) + channel * comm.header_bytes));
    }

    DEVICE channel_header *header(int rank) const {
        return header_of(rank, at.channel);
    }

    DEVICE preamble *preambles(int owner, unsigned row) const {
        return (preamble *)(header(owner) + 1) + row * comm.size;
    }

    DEVICE ulonglong2 *packet_at(int owner, unsigned index) const {
        return (ulonglong2 *)(packets + index * PACK_BYTES + (size_t)(uint32_t)owner * comm.stride);
    }

    DEVICE uint8_t *marker_at(int owner, unsigned index) const {
        return (uint8_t *)packet_at(owner, comm.packets) + index;
    }

    DEVICE bool has_peer() const {
        return partner() < comm.size && partner() != comm.rank;
    }

    DEVICE void post_flag(uint64_t bits) const {
        store_flag(&header(partner())->flags[number % 2][comm.rank],
                   FLAG_OF(at.hash, number) | bits);
    }

    DEVICE bool await_flag() {
        const uint64_t *address = &header(comm.rank)->flags[number % 2][partner()];
        uint64_t flag;
        auto arrived = [&] {
            flag = load_flag_acquire(address); /* pairs with the peer's fence before post_flag */
            return FLAG_SAME_STEP(flag, number);
        };
        /* Reads of the abort page queue up on PCIe, so only the first channel makes them before it
           pauses. That is enough: the control thread keeps ringing after a failure, and a peer
           leaves only between collectives. */
        bool ok = wait_until(comm, call(), partner(), arrived, !at.is_first && !replaying);
        partner_is_zcopy = (flag & FLAG_ZCOPY) != 0;
        return ok && check_flag(comm, call(), partner(), flag);
    }

    /* Returns this thread's outcome. */
    DEVICE bool exchange_flags(uint64_t bits, bool ends_access) {
        __syncthreads(); /* the whole block's stores and loads come before the flags */
        if ((has_peer() || (ends_access && partner() == comm.rank)) && !replaying) {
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

    /* Passes a wait that an earlier attempt has passed. */
    DEVICE bool skips_wait() {
        bool skips = replaying && waits < at.waits;
        waits += skips;
        return skips;
    }

    DEVICE bool end_wait(bool ok) {
        if (!holds_for_all(ok))
            return false;
        replaying = false;
        waits++;
        return true;
    }

    DEVICE bool end_step(bool ok) {
        bool has_posted = !replaying;
        if (!end_wait(ok))
            return false;
        /* This rank may have been the last to post, and then the others have paused. */
        if (comm.doorbells && has_posted && has_peer())
            ring(comm, partner(), COLLECTIVES_DOORBELL);
        has_stepped = true;
        number++;
        return true;
    }

    /* Keeps what the partner has sent for later attempts, or recalls it. */
    template <class Value> DEVICE void keep(unsigned row, Value &value) const {
        Value &kept = *(Value *)&preambles(comm.rank, row)[partner()];
        if (replaying)
            value = kept;
        else
            kept = value;
    }

    /* A bit for each word that is zero. */
    static DEVICE unsigned zero_words(ulonglong2 packet) {
        return (packet.x == 0) | (packet.y == 0) << 1;
    }

    /* A quicker test, which fails for a few whole packets too. */
    static DEVICE bool is_surely_whole(uint4 packet) {
        return (packet.y != 0) & (packet.w != 0);
    }

    static DEVICE uint4 with_key(uint4 pack) {
        constexpr uint32_t key = PACKET_KEY >> 32;
        return {pack.x, pack.y ^ key, pack.z, pack.w ^ key};
    }

    static DEVICE_SLOW_WAIT bool await_packets(Waiter waiter, CallId call, const ulonglong2 *packet,
                                               uint8_t *marker, unsigned wanted, unsigned stride,
                                               int sender, int sender_step) {
#pragma unroll 1
        for (; wanted; wanted >>= 1, sender += sender_step, packet += stride, marker += stride) {
            uint8_t marked = 0;
            if (wanted & 1 &&
                !spin_until(waiter, call, sender == waiter.rank ? OWN_BLOCKS : sender, [&] {
                    marked = load_flag_byte(marker);
                    return zero_words(load_flag_pair(packet)) == marked;
                }))
                return false;
            if (marked)
                store_flag_byte(marker, 0);
        }
        return true;
    }

  public:
    using ChannelState::stopped;

    /* The rank whose flags and preambles this thread handles, if it is below comm.size. These are
       the block's last threads, which have no data in a small call. */
    static DEVICE int partner() {
        return (int)(blockDim.x - 1 - threadIdx.x);
    }

    DEVICE CallId call() const {
        return {block_shared<BlockShared>().calls + at.call + 1, at.hash};
    }

    /* Stops the channel unless every thread passes true. */
    DEVICE bool holds_for_all(bool ok) {
        stopped = __syncthreads_or(!ok) != 0;
        return !stopped;
    }

    /* Staged data */

    /* The first of the two staging buffers in the owner's scratch, and the offsets from it of the
       one that this step writes and of the one that the last step wrote. */
    DEVICE char *staging(int owner) const {
        return scratch_of(comm, owner) + comm.staging_offset +
               (size_t)(2 * at.channel) * comm.staging_bytes;
    }

    DEVICE uint32_t written_staging() const {
        return number % 2 * comm.staging_bytes;
    }

    DEVICE uint32_t read_staging() const {
        return comm.staging_bytes - written_staging();
    }

    /* An earlier attempt has done the work before the next barrier, which does not synchronise the
       block either. */
    DEVICE bool is_replaying() const {
        return replaying;
    }

    /* Ends a step. */
    DEVICE bool barrier(uint64_t bits = 0, bool ends_access = false) {
        return skips_wait() || end_step(exchange_flags(bits, ends_access));
    }

    /* Packets */

    /* A step in which `send` puts packets, and `receive` takes every one that this rank gets.
       `receive` returns false if a take did. Unless the GPU is time-sliced it may put more, which
       the peers take in this step too. */
    template <class Send, class Receive>
    DEVICE bool packet_step(Send send, Receive receive, bool is_last = true) {
        if (skips_wait())
            return true;
        uint32_t buffer = 2 * at.channel + number % 2;
        packets = comm.scratch + (comm.packets_offset + buffer * comm.packets * (PACK_BYTES + 1));
        if (!comm.doorbells) {
            if (has_stepped)
                __syncthreads();
            /* Releases the last step's reads and zeroing, unless the end of a kernel has. */
            if (has_stepped && has_peer())
                fence_for_peers(comm);
            if (has_peer())
                post_flag(0);
        }
        if (!replaying)
            send();
        /* Where kernels pause, the flag follows the data, so no pause comes between two packets. */
        bool ok = comm.doorbells ? !__syncthreads_or(!exchange_flags(0, false))
                                 : !has_peer() || await_flag();
        /* The last warp has now seen every peer's flag, once its lanes have met. */
        if (is_lone && is_last && comm.size <= (int)WARP && partner() < (int)WARP) {
            warp_shuffle(0, 0);
            let_next_kernel_start();
        }
        return end_step(ok && receive());
    }

    /* `index` is below comm.packets, and the algorithm gives each sender its own. */
    DEVICE void put(int receiver, unsigned index, uint4 pack) const {
        const ulonglong2 packet = bit_cast<ulonglong2>(with_key(pack));
        store_flag_pair(packet_at(receiver, index), packet);
        if (!is_surely_whole(with_key(pack)) && zero_words(packet))
            store_flag_byte(marker_at(receiver, index), (uint8_t)zero_words(packet));
    }

    /* Before a take of many, gives the last one a while to arrive. Polling them all would use the
       bandwidth that they need. */
    DEVICE void expect(unsigned index) const {
        const ulonglong2 *packet = packet_at(comm.rank, index);
#pragma unroll 1
        for (unsigned polls = 0;
             polls < QUICK_POLLS / 4 && !is_surely_whole(bit_cast<uint4>(load_flag_pair(packet)));
             polls++)
            spin_pause();
    }

    /* For each bit i of `wanted`, takes packet `index + i * stride`, from rank `first + i * step`,
       into packs[i]. The other packs become `own`. It zeroes the packets, so that none is ever
       stale. A kernel that is short of registers gains by `pins_address`, and others lose. */
    template <bool pins_address = false, int most>
    DEVICE bool take(uint4 (&packs)[most], uint4 own, unsigned wanted, unsigned index,
                     unsigned stride, int first = 0, int step = 1) const {
        ulonglong2 *packet = packet_at(comm.rank, index);
        packet = pins_address ? computed_once(packet) : packet;
#pragma unroll 1
        for (unsigned polls = 1;; polls++) {
            bool is_whole = true;
#pragma unroll
            for (int i = 0; i < most; i++)
                packs[i] = wanted >> i & 1 ? bit_cast<uint4>(load_flag_pair(packet + i * stride))
                                           : with_key(own);
#pragma unroll
            for (uint4 pack : packs)
                is_whole &= is_surely_whole(pack);
            if (is_whole || polls > QUICK_POLLS)
                break;
            spin_pause();
            if (polls == QUICK_POLLS &&
                !await_packets(waiter_of(comm), call(), packet, marker_at(comm.rank, index), wanted,
                               stride, first, step))
                return false;
        }
#pragma unroll
        for (int i = 0; i < most; i++) {
            if (wanted >> i & 1)
                store_flag_pair(packet + i * stride, {0, 0});
            packs[i] = with_key(packs[i]);
        }
        return true;
    }

    /* A step before the channel's first of the launch, which counts only if every peer takes it,
       with the same `digest` and at the same call. A peer that does not posts its usual flag, which
       refuses it. So all ranks get the same answer. */
    DEVICE bool agree(uint64_t digest) {
        const uint64_t offer =
            FLAG_OF(digest + block_shared<BlockShared>().calls, number + FLAG_OFFER_STEPS);
        volatile bool &is_refused = block_shared<BlockShared>().is_refused;
        if (threadIdx.x == 0)
            is_refused = false;
        __syncthreads();
        if (has_peer())
            store_flag(&header(partner())->flags[number % 2][comm.rank], offer);
        /* One refusal ends all the block's waits, since that peer is waiting for its data. */
        bool ok = !has_peer() || wait_until(comm, call(), partner(), [&] {
            uint64_t flag = load_flag_acquire(&header(comm.rank)->flags[number % 2][partner()]);
            if (flag != offer && (FLAG_SAME_STEP(flag, offer) || FLAG_SAME_STEP(flag, number)))
                is_refused = true;
            return flag == offer || is_refused;
        });
        if (!holds_for_all(ok) || is_refused)
            return false;
        number++;
        return true;
    }

    /* Preambles and zero-copy */

    /* A step in which the thread of each partner, this rank included, sends it `write(partner)`,
       and gets the partner's values in `theirs`. A call may have one. */
    template <class Write> DEVICE bool exchange(Write write, uint4 &theirs) {
        int rank = partner();
        uint4 taken[] = {rank < comm.size ? write(rank) : uint4{}};
        auto send = [&] {
            if (has_peer())
                put(rank, comm.rank, taken[0]);
        };
        if (!packet_step(
                send, [&] { return !has_peer() || take(taken, {}, 1, rank, 0, rank); }, false))
            return false;
        theirs = taken[0];
        if (comm.doorbells && rank < comm.size)
            keep(KEPT_VALUES, theirs);
        return true;
    }

    /* A step that offers the peers this rank's buffers, which `describe(partner)` names. True if
       `accept(partner, preamble)` holds for all ranks, where that of a rank that offers none is
       zero. The block may then work in their buffers, unless it is replaying, and end_zcopy must
       follow. */
    template <class Describe, class Accept>
    DEVICE bool begin_zcopy(Describe describe, Accept accept) {
        int rank = partner();
        at.offered_zcopy = true;
        if (rank < comm.size && !replaying)
            preambles(rank, number % 2)[comm.rank] = describe(rank);
        if (!barrier(FLAG_ZCOPY))
            return false;
        preamble theirs = {};
        if (rank == comm.rank || (has_peer() && partner_is_zcopy))
            theirs = preambles(comm.rank, (number + 1) % 2)[rank];
        if (comm.doorbells && rank < comm.size)
            keep(KEPT_BUFFERS, theirs);
        uint64_t *access = &header(comm.rank)->access;
        bool counts = rank == comm.rank && !replaying;
        bool is_refused = counts && !access_begin(access);
        if (!__syncthreads_or((rank < comm.size && !accept(rank, theirs)) || is_refused))
            return true;
        if (counts)
            access_end(access);
        if (is_refused)
            await_failure(comm, call());
        holds_for_all(!is_refused);
        return false;
    }

    /* A step that tells the peers that this block has left their buffers. */
    DEVICE bool end_zcopy() {
        return barrier(0, true);
    }

    /* After a call's first staged step: a peer spent it on begin_zcopy, and so has staged nothing.
     */
    DEVICE bool peer_offered_zcopy() {
        if (!replaying && __syncthreads_or(partner_is_zcopy))
            at.zcopy_wait = waits;
        return at.zcopy_wait == waits;
    }

    /* Once a step has shown that the peers' blocks run. Any sooner, the waiting blocks of the
       stream's next kernel could keep a peer's off a shared GPU. Only for short calls: those blocks
       are spread unevenly over the SMs, which costs a long call more than its launch takes. */
    DEVICE void let_next_kernel_start() const {
        if (is_lone)
            allow_later_kernels();
    }

    /* For the kernel's entry point */

    DEVICE explicit Channel(const dev_comm &comm, ChannelState state = {})
        : ChannelState(state), comm(comm), is_lone(false),
          at(block_shared<BlockShared>().progress) {}

    DEVICE Channel(const dev_comm &comm, channel_progress &lone)
        : ChannelState(), comm(comm), is_lone(true), at(lone) {}

    DEVICE ChannelState &state() {
        return *this;
    }

    /* Each call starts on the channel after the last one's, so a group's small calls run side by
       side, and on the same channels as on a peer that does not group them. Block b keeps the b-th
       channel from the launch's first. All the loads here are in flight together. */
    DEVICE void open(Grid grid) {
        BlockShared &shared = block_shared<BlockShared>();
        const channel_header *own = header_of(comm.rank, grid.block);
        if (is_lone || threadIdx.x == 0)
            at = comm.resumes ? own->paused_at : channel_progress{};
        if (threadIdx.x < sizeof(channel_positions) / PACK_BYTES)
            ((uint4 *)&shared.positions)[threadIdx.x] =
                load_scratch((const uint4 *)&comm.counters->positions + threadIdx.x);
        if (partner() == 0) {
            uint64_t failed = load_flag(&comm.faults->failed);
            /* The count has 48 bits, which last for years of back-to-back calls. */
            shared.calls =
                comm.resumes
                    ? own->paused_calls
                    : JointCounter(&comm.faults->calls).raise(grid.calls, grid.blocks, grid.block);
            if (comm.resumes)
                shared.grid_barriers = own->paused_grid_barriers;
            shared.failed = failed;
        }
        __syncthreads();
        auto wrap = [&](unsigned n) {
            return (uint8_t)(n < comm.channels ? n : n - comm.channels);
        };
        if (!comm.resumes) {
            unsigned first = shared.positions.first_channel[grid.block];
            at.channel = wrap(first + grid.block);
#pragma unroll 1
            for (unsigned copy = grid.block + partner() * grid.blocks; copy < comm.channels;
                 copy += blockDim.x * grid.blocks)
                comm.counters->positions.first_channel[copy] = wrap(first + grid.advance);
        }
        number = (uint8_t)(FLAG_FIRST_STEP + shared.positions.steps[at.channel]);
        stopped = shared.failed;
        replaying = comm.resumes;
    }

    /* The launch's first call that this block has not finished, from 0. */
    DEVICE unsigned first_call() const {
        return at.call;
    }

    /* Unless the kernel is lone, one barrier must come before this and one after it. */
    DEVICE void begin_call(unsigned index, uint64_t hash, bool is_first) {
        waits = 0;
        if (!replaying && (is_lone || threadIdx.x == 0))
            at = {hash, index, 0, 0, at.channel, is_first, false};
    }

    /* A barrier over the blocks of the launch. A call may have one, before its first step. */
    DEVICE bool grid_barrier(unsigned block, unsigned blocks) {
        if (skips_wait())
            return true;
        bool ok = true;
        __syncthreads();
        if (threadIdx.x == 0) {
            JointCounter barriers(&comm.counters->grid_barriers);
            uint64_t &before = block_shared<BlockShared>().grid_barriers;
            if (!replaying) {
                /* Releases the block's results. Pairs with the others' acquire load in `value`. */
                fence_gpu();
                before = barriers.raise(1, blocks, block);
            }
            ok = wait_until(comm, call(), OWN_BLOCKS, [&] { return barriers.value() != before; });
            if (comm.doorbells && ok && !replaying)
                ring(comm, comm.rank, comm.doorbell);
        }
        return end_wait(ok);
    }

    /* False if the channel has stopped. */
    DEVICE bool close(unsigned block) const {
        if (threadIdx.x == 0) {
            comm.counters->positions.steps[at.channel] = (uint8_t)(number - FLAG_FIRST_STEP);
            if (comm.may_pause) {
                channel_header *own = header_of(comm.rank, block);
                own->paused_at = at;
                own->paused_at.waits = waits;
                own->paused_at.call = stopped ? at.call : UINT32_MAX;
                own->paused_calls = block_shared<BlockShared>().calls;
                own->paused_grid_barriers = block_shared<BlockShared>().grid_barriers;
            }
        }
        if (!stopped)
            return true;
        if (at.offered_zcopy && !comm.may_pause && has_peer())
            access_revoke(comm, partner(), &header(partner())->access);
        hold_if_failed(comm);
        return false;
    }
};
