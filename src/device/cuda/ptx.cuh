/* All of the PTX. The simulated driver replaces this one header to compile kernels for the CPU.

   Beyond it, kernels use only: threadIdx.x, blockIdx.x, blockDim.x, gridDim.x, __syncthreads,
   __syncthreads_or, atomicExch on 32 bits, uint2, uint4, ulonglong2, and the toolkit's conversions
   for 16-bit and 8-bit floats. */
#pragma once

#include <stdint.h>
#include <string.h>

#include <tutti/types.h>

/* A kernel has a C name and one by-value argument, `args`. */
#define KERNEL(name, Args, threads, blocks_per_sm)                                                 \
    extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm)                           \
        name(const __grid_constant__ Args args)
#define DEVICE __device__ __forceinline__
#define DEVICE_COLD __device__ __noinline__

template <class To, class From> DEVICE To bit_cast(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* The same address, held in registers. The compiler would otherwise compute it anew for each
   conditional access that adds a constant to it. */
template <class Value> DEVICE Value *computed_once(Value *address) {
    asm volatile("" : "+l"(address));
    return address;
}

/* The block's shared memory. A kernel uses one `Shared` type. */
template <class Shared> DEVICE Shared &block_shared() {
    __shared__ Shared shared;
    return shared;
}

/* The value that lane `from` passes. All 32 threads of the warp call it together. */
DEVICE uint32_t warp_shuffle(uint32_t value, unsigned from) {
    return __shfl_sync(~0U, value, (int)from);
}

/* As __syncthreads, for that many of the block's warps. `barrier` is from 1 to 7. Named by a
   register it would reserve all 16, which is as many as some GPUs have for two blocks. */
template <unsigned last = 7> DEVICE void sync_warps(unsigned barrier, unsigned warps) {
    if constexpr (last > 1)
        sync_warps<last - 1>(barrier, warps);
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, %1; @p bar.sync %1, %2; }" ::"r"(barrier),
                 "n"(last), "r"(warps * 32)
                 : "memory");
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

DEVICE uint8_t load_flag_byte(const uint8_t *flag) {
    uint32_t value;
    asm volatile("ld.relaxed.sys.global.u8 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
    return (uint8_t)value;
}

DEVICE void store_flag_byte(uint8_t *flag, uint8_t value) {
    asm volatile("st.relaxed.sys.global.u8 [%0], %1;" ::"l"(flag), "r"((uint32_t)value) : "memory");
}

DEVICE void store_high_half(uint64_t *flag, uint32_t value) {
    asm volatile("st.relaxed.sys.global.u32 [%0+4], %1;" ::"l"(flag), "r"(value) : "memory");
}

/* For a counter that only this GPU's blocks add to. Returns its earlier value. */
DEVICE uint64_t add_to_counter(uint64_t *counter, uint64_t amount) {
    asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %0;"
                 : "+l"(amount)
                 : "l"(counter)
                 : "memory");
    return amount;
}

DEVICE void fence_system() {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Of two threads that each store, pass this and load, at least one sees the other's store. */
DEVICE void fence_sequential() {
    asm volatile("fence.sc.sys;" ::: "memory");
}

/* The same two, for threads that are all on this GPU. They take about a microsecond less. */

DEVICE void fence_gpu() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

DEVICE void fence_sequential_gpu() {
    asm volatile("fence.sc.gpu;" ::: "memory");
}

/* A kernel that is launched early must touch no memory before this. It returns once the stream's
   earlier work has ended, and is visible. Code for older GPUs is never launched early. */
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once every block has called this or ended, a kernel that may be launched early takes its place on
   the GPU, and waits there. */
DEVICE void allow_later_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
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

/* Asks for whole packs to be brought into L2, as load_streaming would. It is only a hint. */
DEVICE void prefetch_streaming(const uint4 *address, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(address),
                 "r"(bytes), "l"(policy));
#endif
}

/* Multicast addresses, which take these instructions and no others. Accumulating in F32 came with
   CUDA 12.2. Without HAS_MULTIMEM, kernels must not use them. */
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
constexpr bool HAS_MULTIMEM = true;
#else
constexpr bool HAS_MULTIMEM = false;
#endif

/* Combines what every GPU holds at the address. Only F32, F16 and BF16 come in vectors. */
template <tutti_type type, tutti_op op, class Pack>
DEVICE Pack multimem_reduce(const Pack *address);

#define MULTIMEM_VECTOR(type, op, suffix)                                                          \
    template <> DEVICE uint4 multimem_reduce<type, op>(const uint4 *address) {                     \
        uint4 value;                                                                               \
        asm volatile("multimem.ld_reduce.relaxed.sys.global." suffix " {%0, %1, %2, %3}, [%4];"    \
                     : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)                  \
                     : "l"(address)                                                                \
                     : "memory");                                                                  \
        return value;                                                                              \
    }
#define MULTIMEM_SCALAR(type, op, Pack, constraint, suffix)                                        \
    template <> DEVICE Pack multimem_reduce<type, op>(const Pack *address) {                       \
        Pack value;                                                                                \
        asm volatile("multimem.ld_reduce.relaxed.sys.global." suffix " %0, [%1];"                  \
                     : constraint(value)                                                           \
                     : "l"(address)                                                                \
                     : "memory");                                                                  \
        return value;                                                                              \
    }
MULTIMEM_VECTOR(TUTTI_F32, TUTTI_SUM, "add.v4.f32")
MULTIMEM_VECTOR(TUTTI_F16, TUTTI_SUM, "add.acc::f32.v4.f16x2")
MULTIMEM_VECTOR(TUTTI_BF16, TUTTI_SUM, "add.acc::f32.v4.bf16x2")
MULTIMEM_SCALAR(TUTTI_F64, TUTTI_SUM, uint64_t, "=l", "add.f64")
MULTIMEM_SCALAR(TUTTI_U32, TUTTI_SUM, uint32_t, "=r", "add.u32")
MULTIMEM_SCALAR(TUTTI_U32, TUTTI_MIN, uint32_t, "=r", "min.u32")
MULTIMEM_SCALAR(TUTTI_U32, TUTTI_MAX, uint32_t, "=r", "max.u32")
MULTIMEM_SCALAR(TUTTI_I32, TUTTI_MIN, uint32_t, "=r", "min.s32")
MULTIMEM_SCALAR(TUTTI_I32, TUTTI_MAX, uint32_t, "=r", "max.s32")
MULTIMEM_SCALAR(TUTTI_U64, TUTTI_SUM, uint64_t, "=l", "add.u64")
MULTIMEM_SCALAR(TUTTI_U64, TUTTI_MIN, uint64_t, "=l", "min.u64")
MULTIMEM_SCALAR(TUTTI_U64, TUTTI_MAX, uint64_t, "=l", "max.u64")
MULTIMEM_SCALAR(TUTTI_I64, TUTTI_MIN, uint64_t, "=l", "min.s64")
MULTIMEM_SCALAR(TUTTI_I64, TUTTI_MAX, uint64_t, "=l", "max.s64")
MULTIMEM_SCALAR(TUTTI_U64, TUTTI_BAND, uint64_t, "=l", "and.b64")
MULTIMEM_SCALAR(TUTTI_U64, TUTTI_BOR, uint64_t, "=l", "or.b64")
MULTIMEM_SCALAR(TUTTI_U64, TUTTI_BXOR, uint64_t, "=l", "xor.b64")

/* These store to every GPU. Only floats come in vectors, but a store keeps any bits. */

DEVICE void multimem_store(uint4 *address, uint4 value) {
    asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
}

DEVICE void multimem_store(uint64_t *address, uint64_t value) {
    asm volatile("multimem.st.relaxed.sys.global.b64 [%0], %1;" ::"l"(address), "l"(value)
                 : "memory");
}

DEVICE void multimem_store(uint32_t *address, uint32_t value) {
    asm volatile("multimem.st.relaxed.sys.global.b32 [%0], %1;" ::"l"(address), "r"(value)
                 : "memory");
}

/* Accesses to one memory through two addresses are ordered only if this lies between them. */
DEVICE void fence_alias() {
    asm volatile("fence.proxy.alias;" ::: "memory");
}

/* In every iteration of a spin. A GPU needs nothing here; a simulation switches threads. */
DEVICE void spin_pause() {}

/* In a spin that may last seconds. */
DEVICE void sleep_briefly() {
    __nanosleep(100'000);
}

/* Ends all work of the context, whose every later call fails. Not by a trap: of two processes that
   trap on one GPU at once, the driver tells only one, and the other waits for ever. */
DEVICE void fail_context() {
    asm volatile("st.volatile.global.u32 [%0], 0;" ::"l"(uint64_t{8}) : "memory");
    fence_system();
}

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
