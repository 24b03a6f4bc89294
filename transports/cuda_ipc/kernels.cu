/* The entry points of cuda_ipc's kernels. */
#include "move_pipelined.cuh"
#include "one_shot.cuh"
#include "reduce_pipelined.cuh"

#define IPC_KERNEL(name, Args) KERNEL(ipc_##name, Args, BLOCK_THREADS, BLOCKS_PER_SM)

#define REDUCE_KERNELS(type, name, bytes)                                                          \
    IPC_KERNEL(reduce_one_shot_##name, reduce_args) {                                              \
        reduce_one_shot<type>(args);                                                               \
    }                                                                                              \
    IPC_KERNEL(reduce_pipelined_##name, reduce_args) {                                             \
        PipelinedReduce<type>(args).run();                                                         \
    }
ALL_TYPES(REDUCE_KERNELS)

IPC_KERNEL(move_one_shot, move_args) {
    move_one_shot(args);
}

IPC_KERNEL(move_direct, move_args) {
    move_direct(args);
}

IPC_KERNEL(move_relayed, move_args) {
    move_relayed(args);
}

/* Writes the link's hash into every rank's scratch, by the path that the flags will take. */
IPC_KERNEL(probe, ipc_link) {
    if ((int)threadIdx.x < args.size)
        store_flag(&scratch_of(args, (int)threadIdx.x)->probes[args.rank], args.hash);
}
