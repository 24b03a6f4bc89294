/* Stands in for src/device/cuda/ptx.cuh, and for nvcc's built-ins, on a host compiler. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <vector_functions.h>
#include <vector_types.h>

#include <tutti/types.h>

#include "../../abi.h"

inline const kernel_runtime *cusim;

#define KERNEL(name, Args, threads, blocks_per_sm) CUSIM_KERNEL(name, Args, threads, blocks_per_sm)
#define CUSIM_KERNEL(name, Args, threads, blocks_per_sm)                                           \
    static void name(const Args &args);                                                            \
    extern "C" __attribute__((visibility("default")))                                              \
    const kernel_info cusim_kernel_##name = {[](const kernel_runtime *runtime, const void *args) { \
                                                 cusim = runtime;                                  \
                                                 name(*static_cast<const Args *>(args));           \
                                             },                                                    \
                                             sizeof(Args), threads, blocks_per_sm};                \
    static void name(const Args &args)
#define DEVICE inline
#define DEVICE_COLD inline __attribute__((noinline))

#define threadIdx (cusim->thread)
#define blockIdx (cusim->block)
#define blockDim (cusim->block_size)
#define gridDim (cusim->grid_size)

DEVICE void __syncthreads() {
    cusim->barrier(0);
}

DEVICE int __syncthreads_or(int vote) {
    return cusim->barrier(vote);
}

template <class To, class From> DEVICE To bit_cast(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class Value> DEVICE Value *computed_once(Value *address) {
    return address;
}

template <class Shared> DEVICE Shared &block_shared() {
    static_assert(sizeof(Shared) <= KERNEL_SHARED_BYTES);
    return *static_cast<Shared *>(cusim->shared);
}

DEVICE uint32_t warp_shuffle(uint32_t value, unsigned from) {
    return cusim->shuffle(value, from);
}

DEVICE void sync_warps(unsigned barrier, unsigned warps) {
    cusim->sync_warps(barrier, warps);
}

DEVICE unsigned atomicExch(unsigned *word, unsigned value) {
    cusim->before_access(word, sizeof *word, KERNEL_STORE_FLAG);
    return __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);
}

DEVICE uint64_t load_flag(const uint64_t *flag) {
    cusim->before_access(flag, sizeof *flag, KERNEL_LOAD_FLAG);
    return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}

DEVICE void store_flag(uint64_t *flag, uint64_t value) {
    cusim->before_access(flag, sizeof *flag, KERNEL_STORE_FLAG);
    __atomic_store_n(flag, value, __ATOMIC_RELEASE);
    cusim->after_flag_store();
}

DEVICE uint64_t load_flag_acquire(const uint64_t *flag) {
    return load_flag(flag);
}

DEVICE ulonglong2 load_flag_pair(const ulonglong2 *pair) {
    cusim->before_access(pair, sizeof *pair, KERNEL_LOAD_FLAG);
    return {__atomic_load_n(&pair->x, __ATOMIC_ACQUIRE),
            __atomic_load_n(&pair->y, __ATOMIC_ACQUIRE)};
}

/* The halves land apart, and in either order. */
DEVICE void store_flag_pair(ulonglong2 *pair, ulonglong2 value) {
    cusim->before_access(pair, sizeof *pair, KERNEL_STORE_FLAG);
    const bool x_first = threadIdx.x % 2;
    __atomic_store_n(x_first ? &pair->x : &pair->y, x_first ? value.x : value.y, __ATOMIC_RELEASE);
    cusim->after_flag_store();
    __atomic_store_n(x_first ? &pair->y : &pair->x, x_first ? value.y : value.x, __ATOMIC_RELEASE);
}

DEVICE uint8_t load_flag_byte(const uint8_t *flag) {
    cusim->before_access(flag, sizeof *flag, KERNEL_LOAD_FLAG);
    return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}

DEVICE void store_flag_byte(uint8_t *flag, uint8_t value) {
    cusim->before_access(flag, sizeof *flag, KERNEL_STORE_FLAG);
    __atomic_store_n(flag, value, __ATOMIC_RELEASE);
    cusim->after_flag_store();
}

DEVICE void store_high_half(uint64_t *flag, uint32_t value) {
    cusim->before_access(flag, sizeof *flag, KERNEL_STORE_FLAG);
    __atomic_store_n((uint32_t *)flag + 1, value, __ATOMIC_RELEASE);
    cusim->after_flag_store();
}

DEVICE uint64_t add_to_counter(uint64_t *counter, uint64_t amount) {
    cusim->before_access(counter, sizeof *counter, KERNEL_STORE_FLAG);
    return __atomic_fetch_add(counter, amount, __ATOMIC_SEQ_CST);
}

DEVICE void fence_system() {
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

DEVICE void fence_sequential() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

DEVICE void fence_gpu() {
    fence_system();
}

DEVICE void fence_sequential_gpu() {
    fence_sequential();
}

/* No simulated kernel starts early. */
DEVICE void await_earlier_kernels() {}
DEVICE void allow_later_kernels() {}

DEVICE uint4 load_scratch(const uint4 *address) {
    cusim->before_access(address, sizeof *address, KERNEL_LOAD_DATA);
    return *address;
}

DEVICE void store_scratch(uint4 *address, uint4 value) {
    cusim->before_access(address, sizeof *address, KERNEL_STORE_SCRATCH);
    *address = value;
}

DEVICE uint4 load_streaming(const uint4 *address) {
    return load_scratch(address);
}

DEVICE void store_streaming(uint4 *address, uint4 value) {
    cusim->before_access(address, sizeof *address, KERNEL_STORE_DATA);
    *address = value;
}

/* A GPU may fault on addresses that are not mapped. */
DEVICE void prefetch_streaming(const uint4 *address, uint32_t bytes) {
    load_streaming(address);
    load_streaming(address + bytes / sizeof *address - 1);
}

constexpr bool HAS_MULTIMEM = true;

/* From reduce/reduce.cuh, which kernels that reduce include. */
template <tutti_type type, class Pack> class Accumulator;

template <tutti_type type, tutti_op op, class Pack>
DEVICE Pack multimem_reduce(const Pack *address) {
    void *copies[KERNEL_MOST_COPIES];
    const int count = cusim->find_copies(address, sizeof *address, KERNEL_LOAD_DATA, copies);
    Accumulator<type, Pack> result;
    for (int i = 0; i < count; i++)
        result.add(i, op, *static_cast<const Pack *>(copies[i]), 0);
    return result.finish(op, count);
}

template <class Pack> DEVICE void multimem_store(Pack *address, Pack value) {
    void *copies[KERNEL_MOST_COPIES];
    for (int i = cusim->find_copies(address, sizeof *address, KERNEL_STORE_DATA, copies); i-- > 0;)
        *static_cast<Pack *>(copies[i]) = value;
}

DEVICE void fence_alias() {}

DEVICE void spin_pause() {
    cusim->pause();
}

DEVICE void sleep_briefly() {
    cusim->pause();
}

DEVICE void fail_context() {
    cusim->fail_context();
}

DEVICE uint64_t clock_ns() {
    return cusim->clock_ns();
}

template <typename Float> DEVICE Float float_min(Float a, Float b) {
    return a != a || b < a || (b == a && signbit(b)) ? b : a;
}

template <typename Float> DEVICE Float float_max(Float a, Float b) {
    return a != a || b > a || (b == a && signbit(a)) ? b : a;
}
