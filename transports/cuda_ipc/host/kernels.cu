/* The kernels around the copies of ring.h. Each has a thread for each rank, and is so small that
   it finds room beside most others. */
#include "device/cuda/counter.cuh"
#include "device/cuda/hold.cuh"
#include "device/cuda/peer_access.cuh"
#include "ring.h"

class Ring {
    const ring_args &args;
    const int peer = (int)threadIdx.x;
    ring_state state;

    DEVICE ring_header &header(int rank) const {
        return *(ring_header *)(args.rings + rank * args.stride);
    }

    DEVICE CallId call() const {
        return {state.number, args.hash};
    }

    DEVICE bool has_failed() const {
        return __syncthreads_or(load_flag(&args.faults->failed) != 0);
    }

    DEVICE bool has_reached(ring_progress progress) const {
        return load_flag_acquire(&header(peer).counts[progress.stage].chunks) >=
               state.chunks + progress.chunks;
    }

    /* The copies before this kernel are complete. */
    DEVICE void post(ring_progress progress) const {
        if (peer == args.rank)
            store_flag(&header(peer).counts[progress.stage].chunks, state.chunks + progress.chunks);
    }

    /* A slow wait goes through the earlier stages, and so names the rank that holds up the rest. */
    DEVICE bool await(ring_progress progress) const {
        if (!__syncthreads_or(!has_reached(progress)))
            return true;
        for (int stage = UPLOADED; stage <= progress.stage; stage++) {
            auto arrived = [&] { return has_reached({(enum stage)stage, progress.chunks}); };
            if ((stage != ADDED || args.call.added_bytes) &&
                __syncthreads_or(
                    !spin_until(args, call(), peer == args.rank ? OWN_BLOCKS : peer, arrived)))
                return false;
        }
        return true;
    }

    DEVICE bool meet() const {
        const uint64_t step = FLAG_FIRST_STEP + state.calls;
        uint64_t *address = &header(peer).flags[step % 2], flag = FLAG_OF(args.hash, step);
        auto arrived = [&] { return FLAG_SAME_STEP(flag = load_flag_acquire(address), step); };
        if (peer == args.rank)
            store_flag(address, flag);
        __syncthreads();
        return !__syncthreads_or(peer != args.rank && !(spin_until(args, call(), peer, arrived) &&
                                                        check_flag(args, call(), peer, flag)));
    }

    DEVICE void give_up() const {
        if (peer != args.rank)
            return;
        store_flag(&args.faults->failed, 1);
        store_flag(&header(peer).gave_up, 1);
        hold_stream(args.abort_page);
    }

  public:
    DEVICE explicit Ring(const ring_args &args) : args(args), state(*args.state) {}

    DEVICE void begin() {
        __syncthreads();
        if (peer == 0)
            args.state->number = JointCounter(&args.faults->calls).raise(1, 1) + 1;
        __syncthreads();
        state.number = args.state->number;
        if (has_failed() || !meet())
            return give_up();
        if (!args.uploads)
            post({UPLOADED, args.call.chunks});
        if (!args.downloads)
            post({DOWNLOADED, args.call.chunks});
        if (peer == args.rank && args.call.added_bytes) {
            header(peer).call = args.call;
            fence_system(); /* pairs with the adder's acquire load of call_end */
            store_flag(&header(peer).call_end, state.chunks + args.call.chunks);
        }
    }

    DEVICE void pace() const {
        if (has_failed())
            return give_up();
        post(args.posted);
        if (!await(args.awaited))
            give_up();
    }

    /* A rank stays until its adder has done its share, which the others need. */
    DEVICE void end() const {
        if (has_failed())
            return give_up();
        post({DOWNLOADED, args.call.chunks});
        if (args.call.added_bytes && !await({ADDED, args.call.chunks}))
            return give_up();
        if (__syncthreads_or(args.downloads && load_flag(&header(peer).gave_up))) {
            await_failure(args, call());
            return give_up();
        }
        if (peer == 0)
            *args.state = {state.calls + 1, state.chunks + args.call.chunks, state.number};
    }
};

#define RING_KERNEL(name)                                                                          \
    KERNEL(ring_##name, ring_args, TUTTI_MAX_GPU_RANKS, 16) {                                      \
        Ring(args).name();                                                                         \
    }
RING_KERNEL(begin)
RING_KERNEL(pace)
RING_KERNEL(end)
