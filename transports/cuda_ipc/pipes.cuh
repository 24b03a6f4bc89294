/* The blocks that run a launch's sends and receives.

   Each pipe has one thread to mind it, and the whole block copies for whichever pipes are ready. No
   pipe ever holds up another, so any number of them make progress on any number of blocks. */
#pragma once

#include "block.cuh"
#include "link.cuh"

class Pipe {
    const ipc_link &link;
    const transfer *current = nullptr, *end = nullptr;
    size_t offset = 0; /* in the current transfer */
    uint32_t index = 0, count = 0;
    int peer = 0;
    bool sends = false;

    /* The end of this pipe that `owner` holds, towards `other`. */
    DEVICE pipe_header *header(int owner, int other) const {
        size_t pipe_bytes = sizeof(pipe_header) + 2 * (size_t)link.slot_bytes;
        return (pipe_header *)((char *)scratch_of(link, owner) + link.pipes_offset +
                               (other * link.pipes + index) * pipe_bytes);
    }

    DEVICE uint32_t step() const {
        return FLAG_FIRST_STEP + count;
    }

    DEVICE uint32_t piece() const {
        return transfer_piece(&link, current->bytes);
    }

    /* Moves on to the first transfer with a piece for this pipe. An empty one takes the first. */
    DEVICE void find_transfer() {
        for (; current < end; current++) {
            offset = (size_t)index * piece();
            if (index == 0 || offset < current->bytes)
                return;
        }
    }

    /* Only if the other end waits for this pipe: a needless ring uses up one of its attempts. */
    DEVICE void ring_peer() const {
        fence_sequential_for_peers(link);
        if (uint64_t bell = load_flag(&header(peer, link.rank)->paused[!sends].awaited_bell))
            ring(link, peer, (uint32_t)bell - 1);
    }

  public:
    DEVICE explicit Pipe(const ipc_link &link) : link(link) {}

    DEVICE void open(const channel &channel, const transfer *transfers, uint32_t pipe_index) {
        current = transfers + channel.first;
        end = current + channel.count;
        index = pipe_index;
        peer = channel.peer;
        sends = channel.sends;
        if (link.resumes) {
            current = transfers + header(link.rank, peer)->paused[sends].transfer;
            offset = header(link.rank, peer)->paused[sends].offset;
        } else {
            find_transfer();
        }
        if (has_work())
            count = sends ? header(link.rank, peer)->sent : header(link.rank, peer)->taken;
    }

    DEVICE void save(const transfer *transfers) const {
        header(link.rank, peer)->paused[sends].transfer = (size_t)(current - transfers);
        header(link.rank, peer)->paused[sends].offset = offset;
    }

    DEVICE bool has_work() const {
        return current < end;
    }

    /* Waits until this pipe is ready, or `others_ready`, or it may pause. False if the communicator
     * failed. */
    template <class OthersReady> DEVICE bool await(bool &ready, OthersReady others_ready) const {
        pipe_header *own = header(link.rank, peer);
        const uint64_t *address = sends ? &own->peer_took : &own->flags[step() % 2];
        CallId call = {0, current->hash};
        uint64_t flag;
        auto arrived = [&] {
            flag = load_flag_acquire(address); /* pairs with the peer's fence in `advance` */
            ready = sends ? count - (uint32_t)flag < 2 : FLAG_SAME_STEP(flag, step());
            return ready || others_ready();
        };
        if (link.may_pause) {
            store_flag(&own->paused[sends].awaited_bell, link.bell + 1);
            /* With the one in ring_peer: it sees this, or we see its flag. */
            fence_sequential_for_peers(link);
        }
        bool ok = wait_until(link, call, peer, arrived) ||
                  (link.may_pause && !load_flag(&faults_of(link)->failed));
        if (link.bells && ready)
            store_flag(&own->paused[sends].awaited_bell, 0);
        return ok && (sends || !ready || check_flag(link, call, peer, flag));
    }

    DEVICE Copy next_copy() const {
        char *slot = (char *)((sends ? header(peer, link.rank) : header(link.rank, peer)) + 1) +
                     step() % 2 * link.slot_bytes;
        char *callers = current->pointer + offset;
        int bytes = (int)extent_part({0, current->bytes}, offset, piece()).bytes;
        return {sends ? slot : callers, sends ? callers : slot, bytes, sends};
    }

    /* After the block has made that copy. */
    DEVICE void advance() {
        pipe_header *own = header(link.rank, peer), *theirs = header(peer, link.rank);
        if (sends) {
            /* Releases the block's stores to the slot. Pairs with the peer's load in `await`. */
            fence_for_peers(link);
            store_flag(&theirs->flags[step() % 2], FLAG_OF(current->hash, step()));
        } else {
            /* No fence: the block has stored what it loaded from the slot, so the loads are over.
             */
            store_flag(&theirs->peer_took, count + 1);
        }
        if (link.bells)
            ring_peer();
        (sends ? own->sent : own->taken) = ++count;
        offset += (size_t)link.pipes * piece();
        if (offset >= current->bytes) {
            current++;
            find_transfer();
        }
    }
};

DEVICE void copy_for_pipes(const Copy *copies, int count) {
    Dealer dealer;
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        const Copy &copy = copies[i];
        dealer.deal<COPY_BYTES>(1, (uint32_t)copy.bytes, [&](int, int at) {
            warp_copy<COPY_PACKS>(copy.to + at, copy.sends ? SCRATCH : CALLERS, copy.from + at,
                                  copy.sends ? CALLERS : SCRATCH, copy.bytes - at);
        });
    }
}

/* `block` counts from the first that runs pipes. False if it stopped before the end. */
DEVICE bool run_pipes(const launch &launch, unsigned block, const char *work) {
    const ipc_link &link = launch.link;
    Shared &shared = block_shared<Shared>();
    const transfer *transfers = (const transfer *)(work + launch.transfers_at);
    unsigned blocks = launch.blocks - launch.job_blocks;
    unsigned own_pipes = (launch.channels * launch.pipes - block + blocks - 1) / blocks;
    bool ok = true, minds_pipe = threadIdx.x < own_pipes;
    Pipe pipe(link);
    if (minds_pipe) {
        unsigned number = block + threadIdx.x * blocks;
        ok = !load_flag(&faults_of(link)->failed);
        pipe.open(((const channel *)(work + launch.channels_at))[number % launch.channels],
                  transfers, number / launch.channels);
        shared.round = 0;
    }
    bool finished = true;
    for (uint32_t round = 1; __syncthreads_or(pipe.has_work()); round++) {
        bool ready = false;
        if (ok && pipe.has_work())
            ok = pipe.await(ready, [&] { return shared.round == round; });
        if (ready || !ok)
            shared.round = round;
        if (minds_pipe)
            shared.copies[threadIdx.x] = ready ? pipe.next_copy() : Copy{};
        finished = !__syncthreads_or(!ok) && (!link.may_pause || __syncthreads_or(ready));
        if (!finished)
            break;
        copy_for_pipes(shared.copies, (int)own_pipes);
        __syncthreads(); /* the whole block's stores and loads come before the flags */
        if (ready)
            pipe.advance();
    }
    if (link.may_pause && minds_pipe)
        pipe.save(transfers);
    if (!finished)
        hold_if_failed(link);
    return finished;
}
