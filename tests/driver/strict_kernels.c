/* Faults and races in kernels. */
#include "control.h"
#include "fixture.h"

static void append_at(CUdeviceptr words) {
    append(gpu.stream, words, 1);
    fixture_close();
}

static void copy_vector_from(const void *source) {
    launch("copy_vector", 1, gpu.stream, (struct test_args){(void *)source, gpu.pinned, 0, 0});
    fixture_close();
}

static void overrun_an_allocation(void) {
    fixture_open();
    append_at(gpu.words + (FIXTURE_WORDS - TEST_THREADS + 1) * sizeof(uint64_t));
}

static void use_unmapped_memory(void) {
    fixture_open();
    CUdeviceptr words = vmm_map(vmm_create());
    vmm_unmap(words);
    append_at(words);
}

static void use_memory_of_another_gpu(void) {
    OK(cuInit(0));
    skip_without_access_checks();
    gpu.device = 1;
    CUdeviceptr words = vmm_map(vmm_create());
    gpu.device = 0;
    fixture_open();
    append_at(words);
}

static void misalign_a_word(void) {
    fixture_open();
    append_at(gpu.words + 4);
}

static void misalign_a_vector(void) {
    fixture_open();
    copy_vector_from(gpu.pinned + 1);
}

static void load_pageable_memory(void) {
    _Alignas(16) static const char pageable[16];
    fixture_open();
    copy_vector_from(pageable);
}

/* How many of 200 launches give a wrong result. Thread t must get (t + shift) % TEST_THREADS. */
static int wrong_launches(const char *kernel, unsigned blocks, unsigned shift, bool barrier) {
    int wrong = 0;
    for (int round = 0; round < 200; round++) {
        cu.cuMemsetD8Async(gpu.words, 0, (TEST_THREADS + 1) * sizeof(uint64_t), gpu.stream);
        launch(kernel, blocks, gpu.stream,
               (struct test_args){(uint64_t *)gpu.words, gpu.pinned, barrier, LONG_WAIT_NS});
        bool right = cu.cuStreamSynchronize(gpu.stream) == CUDA_SUCCESS;
        for (unsigned thread = 0; thread < TEST_THREADS; thread++)
            right &= gpu.pinned[thread] == (thread + shift) % TEST_THREADS;
        wrong += !right;
    }
    return wrong;
}

static void a_missing_barrier_shows(void) {
    fixture_open();
    EQUAL(0, wrong_launches("rotate", 1, 1, true));
    EQUAL(200, wrong_launches("rotate", 1, 1, false));
    fixture_close();
}

static void a_flag_raised_too_early_shows(void) {
    fixture_open();
    EQUAL(0, wrong_launches("hand_over", 2, 0, true));
    EQUAL(true, wrong_launches("hand_over", 2, 0, false) > 0);
    fixture_close();
}

static void a_missing_event_shows(void) {
    fixture_open();
    int overtaken = 0;
    for (int round = 0; round < 200; round++) {
        *gpu.pinned = 0;
        append(gpu.stream, (CUdeviceptr)gpu.pinned, 1);
        append(gpu.other_stream, (CUdeviceptr)gpu.pinned, 2);
        cu.cuCtxSynchronize();
        overtaken += *gpu.pinned == 21;
    }
    EQUAL(true, overtaken > 0);
    fixture_close();
}

const struct test_case kernel_cases[] = {
    CASE(overrun_an_allocation, .dies_with = "append on device 0, block 0, thread 127 touched"),
    CASE(use_unmapped_memory, .dies_with = "touched unmapped"),
    CASE(use_memory_of_another_gpu, .dies_with = "not granted to its GPU"),
    CASE(misalign_a_word, .dies_with = "misaligned access"),
    CASE(misalign_a_vector, .dies_with = "misaligned access"),
    CASE(load_pageable_memory, .dies_with = "touched pageable"),
    CASE(a_missing_barrier_shows),
    CASE(a_flag_raised_too_early_shows),
    CASE(a_missing_event_shows),
    {0},
};
