/* The kernels of a rank's local work. None of them reads a peer's memory. */
#include "device/cuda/access.cuh"
#include "device/cuda/check_kernels.cuh"
#include "device/cuda/convert.cuh"
#include "device/cuda/norm.cuh"
#include "device/cuda/proxy_kernel.cuh"
#include "device/local_args.h"
#include "reduce/reduce.cuh"

template <tutti_type type> DEVICE void reduce_pack(const reduce_args &args, size_t at) {
    size_t rest = args.bytes - at;
    int available = (int)(rest < sizeof(uint4) ? rest : sizeof(uint4));
    Accumulator<type, uint4> total;
#pragma unroll 1
    for (int i = 0; i < args.count; i++) {
        const char *input = i == args.own ? args.own_input : args.inputs + i * args.stride;
        uint64_t scalar = args.op == OP_SCALED_SUM ? args.scalars[i] : 0;
        total.add(i, args.op, load_pack(input + at, available), scalar);
    }
    store_pack(args.out + at, total.finish(args.op, args.divisor), available);
}

KERNEL(local_reduce, reduce_args, LOCAL_THREADS, 2) {
    size_t first = ((size_t)blockIdx.x * LOCAL_THREADS + threadIdx.x) * sizeof(uint4);
    size_t step = (size_t)gridDim.x * LOCAL_THREADS * sizeof(uint4);
    with_type(args.type, [&](auto type) {
        for (size_t at = first; at < args.bytes; at += step)
            reduce_pack<decltype(type)::value>(args, at);
    });
}

KERNEL(local_norm, norm_args, LOCAL_THREADS, 2) {
    auto start = [&](size_t block) { return block * args.rows / gridDim.x; };
    norm_rows(args, args.out, block_shared<NormShared>(), start(blockIdx.x), start(blockIdx.x + 1));
}

KERNEL(local_convert, convert_args, LOCAL_THREADS, 4) {
    convert_shares(args);
}

/* A graph keeps a kernel's arguments, but would read a copy's source again at each replay. */
KERNEL(local_write, struct write_args, LOCAL_THREADS, 2) {
    for (size_t at = threadIdx.x; at < args.bytes; at += LOCAL_THREADS)
        args.to[at] = args.data[at];
}
