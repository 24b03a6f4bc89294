/* Small kernels for the driver tests, built for the GPU and for the simulation. */
#include "device/cuda/ptx.cuh"
#include "kernels.h"

#define TEST_KERNEL(name) KERNEL(name, test_args, TEST_THREADS, TEST_BLOCKS_PER_SM)

DEVICE bool await(const uint64_t *flag, uint64_t value, uint64_t deadline) {
    while (load_flag_acquire(flag) != value) {
        if (clock_ns() > deadline)
            return false;
        spin_pause();
    }
    return true;
}

/* Appends a decimal digit to each thread's word, which records the order of launches. */
TEST_KERNEL(append) {
    uint64_t *word = &args.words[blockIdx.x * blockDim.x + threadIdx.x];
    *word = *word * 10 + args.value;
}

/* Each block raises its flag, at other[block], and waits for all of words[0 .. value). Then its
   word after those flags is 1 if they all came in time. */
TEST_KERNEL(grid_barrier) {
    const uint64_t deadline = clock_ns() + args.timeout_ns;
    if (threadIdx.x == 0)
        store_flag(&args.other[blockIdx.x], 1);
    bool late = false;
    for (unsigned block = threadIdx.x; block < args.value; block += blockDim.x)
        late |= !await(&args.words[block], 1, deadline);
    late = __syncthreads_or(late);
    if (threadIdx.x == 0)
        args.other[args.value + blockIdx.x] = !late;
}

/* Each thread copies its neighbour's word to `other`; with the barrier only if `value` is set. */
TEST_KERNEL(rotate) {
    args.words[threadIdx.x] = threadIdx.x;
    if (args.value)
        __syncthreads();
    args.other[threadIdx.x] = args.words[(threadIdx.x + 1) % blockDim.x];
}

/* Block 0 fills words[1 ..] and then raises words[0]. Block 1 sees that, and copies the words to
   `other`. The writers pass a barrier before the flag only if `value` is set. */
TEST_KERNEL(hand_over) {
    if (blockIdx.x == 0) {
        args.words[1 + threadIdx.x] = threadIdx.x;
        if (args.value)
            __syncthreads();
        if (threadIdx.x == 0) {
            fence_system();
            store_flag(args.words, 1);
        }
    } else if (await(args.words, 1, clock_ns() + args.timeout_ns)) {
        args.other[threadIdx.x] = args.words[1 + threadIdx.x];
    }
}

TEST_KERNEL(copy_vector) {
    store_streaming((uint4 *)args.other, load_streaming((const uint4 *)args.words));
}

TEST_KERNEL(store_to_all) {
    if constexpr (HAS_MULTIMEM)
        multimem_store(args.words, args.value);
}
