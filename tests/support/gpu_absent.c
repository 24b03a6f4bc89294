/* Stands in for gpu.c in a build without CUDA, where opening a GPU always fails. */
#include "support/gpu.h"

#include "support/check.h"

const struct memory_kind gpu_plain_memory = {0}, gpu_mapped_memory = {0};

static const char problem[] = "this build has no CUDA";

const char *gpu_open(int index, int *ordinal) {
    return problem;
}

void gpu_close(void) {
    FAIL(problem);
}

bool gpu_is_under_mps(void) {
    FAIL(problem);
}

size_t gpu_free_bytes(void) {
    FAIL(problem);
}

tutti_stream gpu_stream_create(void) {
    FAIL(problem);
}

void gpu_stream_synchronize(tutti_stream stream) {
    FAIL(problem);
}

void gpu_stream_destroy(tutti_stream stream) {
    FAIL(problem);
}

void gpu_copy(void *to, const void *from, size_t bytes) {
    FAIL(problem);
}
