/* Preloaded, this makes every ordinal of the CUDA runtime mean GPU 0. nccl-tests gives the ranks of
   a process different ordinals, so its -g and -t need this on a machine with one GPU. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>

/* CUDA 12 renames one of them with a macro. */
#define TEXT(name) #name
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, TEXT(name)))

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 64;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    return NEXT(cudaSetDevice)(0);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    return NEXT(cudaDeviceGetAttribute)(value, attr, 0);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    return NEXT(cudaGetDeviceProperties)(prop, 0);
}
