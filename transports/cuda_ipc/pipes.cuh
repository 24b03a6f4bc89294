/* The blocks that run a launch's sends and receives.

   One thread polls each pipe, and the whole block copies for whichever pipes are ready. No pipe
   ever blocks another, so any number of them make progress on any number of blocks. */
#pragma once

#include "block.cuh"

/* One pipe's part in a round of copying. */
struct Copy {
    char *to;
    const char *from;
    int bytes;
    bool sends;
};

struct PipeShared {
    volatile uint32_t round; /* the latest in which a pipe was ready */
    Copy copies[2 * MAX_PIPES];
};

class Pipe {
    const dev_comm &comm;
    const pipe_layout &layout;
    const transfer *current = nullptr, *end = nullptr;
    size_t offset = 0; /* in the current transfer */
    uint32_t index = 0, count = 0;
    int peer = 0;
    bool sends = false;

    /* The end of this pipe that `owner` holds, towards `other`. */
    DEVICE pipe_header *header(int owner, int other) const {
        size_t pipe_bytes = sizeof(pipe_header) + 2 * (size_t)layout.slot_bytes;
        return (pipe_header *)(scratch_of(comm, owner) + layout.offset +
                               (other * layout.count + index) * pipe_bytes);
    }

    DEVICE uint32_t step() const {
        return FLAG_FIRST_STEP + count;
    }

    DEVICE uint32_t piece() const {
        return transfer_piece(&layout, current->bytes);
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
        fence_sequential_for_peers(comm);
        if (uint64_t doorbell =
                load_flag(&header(peer, comm.rank)->paused[!sends].awaited_doorbell))
            ring(comm, peer, (uint32_t)doorbell - 1);
    }

  public:
    DEVICE Pipe(const dev_comm &comm, const pipe_layout &layout) : comm(comm), layout(layout) {}

    DEVICE void open(const peer_queue &queue, const transfer *transfers, uint32_t pipe_index) {
        current = transfers + queue.first;
        end = current + queue.count;
        index = pipe_index;
        peer = queue.peer;
        sends = queue.sends;
        if (comm.resumes) {
            current = transfers + header(comm.rank, peer)->paused[sends].transfer;
            offset = header(comm.rank, peer)->paused[sends].offset;
        } else {
            find_transfer();
        }
        if (has_work())
            count = sends ? header(comm.rank, peer)->sent : header(comm.rank, peer)->consumed;
    }

    DEVICE void save(const transfer *transfers) const {
        header(comm.rank, peer)->paused[sends].transfer = (size_t)(current - transfers);
        header(comm.rank, peer)->paused[sends].offset = offset;
    }

    DEVICE bool has_work() const {
        return current < end;
    }

    /* Waits until this pipe is ready, or `others_ready`, or it may pause. False if the communicator
       failed. */
    template <class OthersReady> DEVICE bool await(bool &ready, OthersReady others_ready) const {
        pipe_header *own = header(comm.rank, peer);
        const uint64_t *address = sends ? &own->peer_consumed : &own->flags[step() % 2];
        CallId call = {0, current->hash};
        uint64_t flag;
        auto arrived = [&] {
            flag = load_flag_acquire(address); /* pairs with the peer's fence in `advance` */
            ready = sends ? count - (uint32_t)flag < 2 : FLAG_SAME_STEP(flag, step());
            return ready || others_ready();
        };
        if (comm.may_pause) {
            store_flag(&own->paused[sends].awaited_doorbell, comm.doorbell + 1);
            /* Pairs with the fence in ring_peer: either the peer sees this store, or we see its
               flag. */
            fence_sequential_for_peers(comm);
        }
        bool ok = wait_until(comm, call, peer, arrived) ||
                  (comm.may_pause && !load_flag(&comm.faults->failed));
        if (comm.doorbells && ready)
            store_flag(&own->paused[sends].awaited_doorbell, 0);
        return ok && (sends || !ready || check_flag(comm, call, peer, flag));
    }

    DEVICE Copy next_copy() const {
        char *slot = (char *)((sends ? header(peer, comm.rank) : header(comm.rank, peer)) + 1) +
                     step() % 2 * layout.slot_bytes;
        char *callers = current->pointer + offset;
        int bytes = (int)extent_part({0, current->bytes}, offset, piece()).bytes;
        return {sends ? slot : callers, sends ? callers : slot, bytes, sends};
    }

    /* After the block has made that copy. */
    DEVICE void advance() {
        pipe_header *own = header(comm.rank, peer), *theirs = header(peer, comm.rank);
        if (sends) {
            /* Releases the block's stores to the slot. Pairs with the peer's load in `await`. */
            fence_for_peers(comm);
            store_flag(&theirs->flags[step() % 2], FLAG_OF(current->hash, step()));
        } else {
            /* No fence: the block has stored what it loaded from the slot, so the loads are
               over. */
            store_flag(&theirs->peer_consumed, count + 1);
        }
        if (comm.doorbells)
            ring_peer();
        (sends ? own->sent : own->consumed) = ++count;
        offset += (size_t)layout.count * piece();
        if (offset >= current->bytes) {
            current++;
            find_transfer();
        }
    }
};

DEVICE void copy_for_pipes(const Copy *copies, int count) {
    WarpScheduler warps;
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        const Copy &copy = copies[i];
        warps.distribute<COPY_BYTES>(1, (uint32_t)copy.bytes, [&](int, int at) {
            warp_copy<COPY_PACKS>(copy.to + at, copy.sends ? SCRATCH : USER_MEMORY, copy.from + at,
                                  copy.sends ? USER_MEMORY : SCRATCH, copy.bytes - at);
        });
    }
}

/* `block` counts from the first that runs pipes. False if it stopped before the end. */
DEVICE bool run_pipes(const dev_comm &comm, const launch &launch, unsigned block,
                      const char *work) {
    PipeShared &shared = algorithm_shared<PipeShared>();
    const transfer *transfers = (const transfer *)(work + launch.transfers_at);
    unsigned blocks = launch.blocks - launch.coll_blocks;
    unsigned own_pipes = (launch.peer_queues * launch.pipes - block + blocks - 1) / blocks;
    bool ok = true, polls_pipe = threadIdx.x < own_pipes;
    Pipe pipe(comm, launch.pipe_layout);
    if (polls_pipe) {
        unsigned number = block + threadIdx.x * blocks;
        ok = !load_flag(&comm.faults->failed);
        pipe.open(((const peer_queue *)(work + launch.peer_queues_at))[number % launch.peer_queues],
                  transfers, number / launch.peer_queues);
        shared.round = 0;
    }
    bool finished = true;
    for (uint32_t round = 1; __syncthreads_or(pipe.has_work()); round++) {
        bool ready = false;
        if (ok && pipe.has_work())
            ok = pipe.await(ready, [&] { return shared.round == round; });
        if (ready || !ok)
            shared.round = round;
        if (polls_pipe)
            shared.copies[threadIdx.x] = ready ? pipe.next_copy() : Copy{};
        finished = !__syncthreads_or(!ok) && (!comm.may_pause || __syncthreads_or(ready));
        if (!finished)
            break;
        copy_for_pipes(shared.copies, (int)own_pipes);
        __syncthreads(); /* the whole block's stores and loads come before the flags */
        if (ready)
            pipe.advance();
    }
    if (comm.may_pause && polls_pipe)
        pipe.save(transfers);
    if (!finished)
        hold_if_failed(comm);
    return finished;
}
