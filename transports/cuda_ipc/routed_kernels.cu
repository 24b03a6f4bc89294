/* The kernels that move a routed call's data (device/routed_args.h). Each channel takes rounds of
   its own, as many as the plan asks for. They are launched alone, in a group too, and always on all
   channels, since the host does not know how much will move. */
#define DEVICE_SLOW_WAIT DEVICE
#include "device/cuda/channel.cuh"
#include "device/cuda/routed.cuh"
#include "routed_work.h"

/* Not in registers, which the sums need. */
struct RoutedShared {
    round_layout layout;
    routed_step step;
};

DEVICE void aim_step(const routed_launch &args, const Channel &channel, routed_step &step) {
    const dev_comm &comm = args.comm;
    const bool pulls = args.share_bytes == 0;
    step.in = channel.staging(pulls ? 0 : comm.rank) + channel.read_staging();
    step.in_stride = pulls ? comm.stride : args.share_bytes;
    step.out = channel.staging(pulls ? comm.rank : 0) + channel.written_staging() +
               comm.rank * args.share_bytes;
    step.out_stride = pulls ? 0 : comm.stride;
}

/* False if the channel has stopped. A step keeps nothing for the next, so the kernel may pause. */
template <class Step> DEVICE bool run_rounds(const routed_launch &args) {
    RoutedShared &shared = transport_shared<RoutedShared>();
    Channel channel(args.comm);
    if (threadIdx.x == WARP) {
        shared.layout = args.layout;
        shared.step.rounds =
            round_layout_fit(&shared.layout, &args.call, args.call.plan->longest, gridDim.x);
        shared.step.first_unit = (uint64_t)blockIdx.x * shared.layout.slots;
        shared.step.round_units = (uint64_t)gridDim.x * shared.layout.slots;
    }
    channel.open({blockIdx.x, gridDim.x, 1, 0});
    if (channel.first_call() > 0 || channel.stopped)
        return channel.close(blockIdx.x);
    __syncthreads();
    channel.begin_call(0, args.hash, blockIdx.x == 0);
    __syncthreads();
#pragma unroll 1
    for (uint32_t number = 0;; number++) {
        if (!channel.is_replaying()) {
            if (threadIdx.x == 0) {
                shared.step.number = number;
                aim_step(args, channel, shared.step);
            }
            __syncthreads();
            Step(args.call, shared.layout, shared.step, threadIdx.x / WARP, blockDim.x / WARP)
                .run();
        }
        if (number == routed_exchanges(&args.call, shared.step.rounds) || !channel.barrier())
            return channel.close(blockIdx.x);
    }
}

template <class Step> DEVICE void run(const routed_launch &args) {
    await_earlier_kernels();
    if (args.comm.doorbells)
        begin_attempt(args.comm, blockIdx.x);
    bool finished = true;
    if (has_plan(args.call))
        finished = run_rounds<Step>(args);
    else if (threadIdx.x == 0)
        store_flag(&args.comm.faults->failed, 1);
    if (args.comm.doorbells)
        end_attempt(args.comm, gridDim.x, finished);
}

#define ROUTED_KERNEL(name)                                                                        \
    KERNEL(ipc_routed_##name, routed_launch, BLOCK_THREADS, BLOCKS_PER_SM) {                       \
        run<Step_##name>(args);                                                                    \
    }
ROUTED_VARIANTS(ROUTED_KERNEL)
