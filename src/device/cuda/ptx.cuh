/* All of the PTX. The simulated driver replaces this one header to compile kernels for the CPU.

   Beyond it, kernels use only: threadIdx.x, blockIdx.x, blockDim.x, gridDim.x, __syncthreads,
   __syncthreads_or, atomicExch on 32 bits, uint2, uint4, ulonglong2, and the toolkit's conversions
   for 16-bit and 8-bit floats. */
#pragma once

#include <stdint.h>

/* A kernel has a C name and one by-value argument, `args`. */
#define KERNEL(name, Args, threads, blocks_per_sm)                                                 \
    extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm)                           \
        name(const __grid_constant__ Args args)
#define DEVICE __device__ __forceinline__
#define DEVICE_COLD __device__ __noinline__

/* The block's shared memory. A kernel uses one `Shared` type. */
template <class Shared> DEVICE Shared &block_shared() {
    __shared__ Shared shared;
    return shared;
}

/* Flags: relaxed accesses at system scope, which other GPUs and the host may race with. */

DEVICE uint64_t load_flag(const uint64_t *flag) {
    uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
    return value;
}

DEVICE void store_flag(uint64_t *flag, uint64_t value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}

/* Later accesses of this thread stay after the load. */
DEVICE uint64_t load_flag_acquire(const uint64_t *flag) {
    uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
    return value;
}

/* Two flags in one instruction. Each half is atomic; the pair is not. */
DEVICE ulonglong2 load_flag_pair(const ulonglong2 *pair) {
    ulonglong2 value;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.x), "=l"(value.y)
                 : "l"(pair)
                 : "memory");
    return value;
}

DEVICE void store_flag_pair(ulonglong2 *pair, ulonglong2 value) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(pair), "l"(value.x),
                 "l"(value.y)
                 : "memory");
}

/* For a counter that only this GPU's blocks touch. Gives its earlier value. */
DEVICE uint64_t add_to_counter(uint64_t *counter, uint64_t amount) {
    return atomicAdd((unsigned long long *)counter, amount);
}

DEVICE void fence_system() {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Bulk data. Scratch is reused at once, so it belongs in L2; the caller's buffers pass through
   once, so they are first to be evicted. */

DEVICE uint4 load_scratch(const uint4 *address) {
    return __ldcg(address);
}

DEVICE void store_scratch(uint4 *address, uint4 value) {
    __stcg(address, value);
}

DEVICE uint4 load_streaming(const uint4 *address) {
    return __ldcs(address);
}

DEVICE void store_streaming(uint4 *address, uint4 value) {
    __stcs(address, value);
}

/* In every turn of a spin. A GPU needs nothing here; a simulation switches threads. */
DEVICE void spin_pause() {}

DEVICE uint64_t clock_ns() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* These skip a NaN and order -0 below +0, which C's fmin and fmax need not do. */

DEVICE float float_min(float a, float b) {
    asm("min.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

DEVICE float float_max(float a, float b) {
    asm("max.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

DEVICE double float_min(double a, double b) {
    asm("min.f64 %0, %0, %1;" : "+d"(a) : "d"(b));
    return a;
}

DEVICE double float_max(double a, double b) {
    asm("max.f64 %0, %0, %1;" : "+d"(a) : "d"(b));
    return a;
}
