/* Kernels that take a bounded time. */
#include "filler.h"

enum { THREADS = 256, WAVES = 2, CYCLES = 1500000 };

static __global__ void fill(unsigned *finished) {
    for (const long long start = clock64(); clock64() - start < CYCLES;)
        continue;
    if (threadIdx.x == 0)
        atomicAdd(finished, 1);
}

static __global__ void write_late(unsigned *words, unsigned count, unsigned value) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    for (const long long start = clock64(); clock64() - start < CYCLES;)
        continue;
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x)
        words[i] = value;
}

cudaError_t late_writer_launch(unsigned *words, unsigned count, unsigned value,
                               cudaStream_t stream) {
    write_late<<<1, THREADS, 0, stream>>>(words, count, value);
    return cudaGetLastError();
}

static cudaError_t count_resident_blocks(int *blocks) {
    int device = 0, sms = 0;
    cudaError_t error = cudaGetDevice(&device);
    if (error == cudaSuccess)
        error = cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device);
    if (error == cudaSuccess)
        error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, fill, THREADS, 0);
    *blocks *= sms;
    return error;
}

cudaError_t filler_launch(unsigned *launched, unsigned *finished, cudaStream_t stream) {
    int blocks = 0;
    const cudaError_t error = count_resident_blocks(&blocks);
    if (error != cudaSuccess)
        return error;
    fill<<<WAVES * blocks, THREADS, 0, stream>>>(finished);
    *launched += WAVES * blocks;
    return cudaGetLastError();
}
