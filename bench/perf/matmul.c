/* Square BF16 products through cuBLAS, which is opened at run time. */
#include "matmul.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "backend.h"
#include "clients/common/fail.h"
#include "options.h"

/* From cublas_api.h and library_types.h, which the build then does not need. */
enum { AS_IT_IS = 0, TRANSPOSED = 1, BF16_ELEMENTS = 14, F32_SUMS = 68, ANY_ALGORITHM = -1 };
typedef int gemm_function(void *handle, int a_form, int b_form, int m, int n, int k,
                          const void *alpha, const void *a, int a_type, int a_stride, const void *b,
                          int b_type, int b_stride, const void *beta, void *c, int c_type,
                          int c_stride, int compute_type, int algorithm);

enum { LEFT, RIGHT, PRODUCT, MATRICES };

static _Thread_local struct {
    tutti_device *gpu;
    void *cublas;
    gemm_function *gemm;
    tutti_memory *memory[MATRICES];
    void *matrix[MATRICES];
} matmul;

/* A handle works only with the copy of cuBLAS that made it, which is loaded by now. */
static gemm_function *find_gemm(void) {
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so"};
    void *gemm = dlsym(RTLD_DEFAULT, "cublasGemmEx");
    for (size_t i = 0; !gemm && i < sizeof names / sizeof *names; i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
        gemm = library ? dlsym(library, "cublasGemmEx") : NULL;
    }
    if (!gemm)
        fail("this cuBLAS lacks cublasGemmEx");
    return (gemm_function *)gemm;
}

/* Varied numbers of either sign, near 1: a GPU multiplies constant ones at a higher clock. */
static void create_matrices(void) {
    size_t count = (size_t)options.matmul_side * options.matmul_side;
    uint16_t *values = allocate(count, sizeof *values);
    uint32_t random = 1;
    for (size_t i = 0; i < count; i++) {
        random = random * 1664525 + 1013904223;
        values[i] = 0x3f00 | (random >> 16 & 0x80ff);
    }
    size_t bytes = count * sizeof *values;
    for (int i = 0; i < MATRICES; i++) {
        require_tutti(tutti_memory_allocate(matmul.gpu, bytes, &matmul.memory[i]));
        require_tutti(tutti_memory_upload(matmul.memory[i], 0, values, bytes));
        matmul.matrix[i] = tutti_memory_pointer(matmul.memory[i]);
    }
    free(values);
}

void matmul_open(void) {
    require_tutti(tutti_device_open(device.identity.ordinal, &matmul.gpu));
    require_tutti(tutti_device_cublas(matmul.gpu, &matmul.cublas));
    matmul.gemm = find_gemm();
    create_matrices();
    matmul_issue(); /* loading its kernel may wait for running ones */
    matmul_wait();
}

void matmul_close(void) {
    for (int i = 0; i < MATRICES; i++)
        require_tutti(tutti_memory_free(matmul.memory[i]));
    tutti_device_close(matmul.gpu);
}

void matmul_issue(void) {
    static const float one = 1, zero = 0;
    int side = options.matmul_side;
    int status = matmul.gemm(matmul.cublas, TRANSPOSED, AS_IT_IS, side, side, side, &one,
                             matmul.matrix[LEFT], BF16_ELEMENTS, side, matmul.matrix[RIGHT],
                             BF16_ELEMENTS, side, &zero, matmul.matrix[PRODUCT], BF16_ELEMENTS,
                             side, F32_SUMS, ANY_ALGORITHM);
    if (status != 0)
        fail("cublasGemmEx failed with cuBLAS status %d", status);
}

static bool is_idle(tutti_stream stream) {
    tutti_status status = tutti_stream_query(matmul.gpu, stream);
    if (status != TUTTI_IN_PROGRESS)
        require_tutti(status);
    return status == TUTTI_OK;
}

bool matmul_is_done(void) {
    return is_idle(tutti_device_stream(matmul.gpu));
}

bool matmul_calls_are_done(void) {
    return is_idle(device.stream);
}

void matmul_wait(void) {
    require_tutti(tutti_stream_synchronize(matmul.gpu, tutti_device_stream(matmul.gpu)));
}
