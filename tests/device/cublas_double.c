/* Stands for cuBLAS on simulated GPUs. A handle owns GPU memory, so the simulated driver notices
   one that is leaked, or made without a context. */
#include <stdio.h>
#include <stdlib.h>

#include <cuda.h>

enum { SUCCESS = 0, ALLOCATION_FAILED = 3, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };

struct handle {
    CUdeviceptr workspace;
    CUstream stream;
};

int cublasCreate_v2(struct handle **handle);
int cublasDestroy_v2(struct handle *handle);
int cublasSetStream_v2(struct handle *handle, CUstream stream);
int cublasGetStream_v2(const struct handle *handle, CUstream *stream);
int cublasScopy_v2(const struct handle *handle, int count, const float *from, int from_step,
                   float *to, int to_step);
int cublasGemmEx(const struct handle *handle, int a_form, int b_form, int m, int n, int k,
                 const void *alpha, const void *a, int a_type, int a_stride, const void *b,
                 int b_type, int b_stride, const void *beta, void *c, int c_type, int c_stride,
                 int compute_type, int algorithm);

int cublasCreate_v2(struct handle **handle) {
    *handle = calloc(1, sizeof **handle);
    if (*handle && cuMemAlloc(&(*handle)->workspace, 256) == CUDA_SUCCESS)
        return SUCCESS;
    free(*handle);
    return ALLOCATION_FAILED;
}

int cublasDestroy_v2(struct handle *handle) {
    cuMemFree(handle->workspace);
    free(handle);
    return SUCCESS;
}

int cublasSetStream_v2(struct handle *handle, CUstream stream) {
    handle->stream = stream;
    return SUCCESS;
}

int cublasGetStream_v2(const struct handle *handle, CUstream *stream) {
    *stream = handle->stream;
    return SUCCESS;
}

int cublasScopy_v2(const struct handle *handle, int count, const float *from, int from_step,
                   float *to, int to_step) {
    if (from_step != 1 || to_step != 1)
        return EXECUTION_FAILED;
    return cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, (size_t)count * sizeof *to,
                         handle->stream) == CUDA_SUCCESS
               ? SUCCESS
               : EXECUTION_FAILED;
}

/* It multiplies nothing. It copies each square matrix of 2-byte elements, which puts work on the
   stream and shows that the memory is there. */
int cublasGemmEx(const struct handle *handle, int a_form, int b_form, int m, int n, int k,
                 const void *alpha, const void *a, int a_type, int a_stride, const void *b,
                 int b_type, int b_stride, const void *beta, void *c, int c_type, int c_stride,
                 int compute_type, int algorithm) {
    if (m != n || n != k || a_stride != m || b_stride != m || c_stride != m)
        return INVALID_VALUE;
    size_t bytes = (size_t)m * n * 2;
    fprintf(stderr, "gemm %d\n", m);
    return cuMemcpyAsync((CUdeviceptr)c, (CUdeviceptr)a, bytes, handle->stream) ||
                   cuMemcpyAsync((CUdeviceptr)c, (CUdeviceptr)b, bytes, handle->stream)
               ? EXECUTION_FAILED
               : SUCCESS;
}
