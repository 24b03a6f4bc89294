/* Any memory that the GPU can address works, whatever the other ranks use. */
#include "conformance/suite.h"
#include "support/gpu.h"
#include "support/memory_tests.h"

const struct test memory_tests[] = {
    {"pool memory on one rank", memory_on_one_rank, 3, GPU_ONLY, .data = &gpu_pool_memory},
    {"cuMemMap memory on one rank", memory_on_one_rank, 3, GPU_ONLY, .data = &gpu_mapped_memory},
    {"managed memory on one rank", memory_on_one_rank, 3, GPU_ONLY, .data = &gpu_managed_memory},
    {"pinned memory on one rank", memory_on_one_rank, 3, GPU_ONLY, .data = &gpu_pinned_memory},
    {"memory freed and allocated again", reuse_an_address, 3, GPU_ONLY, .data = &gpu_plain_memory},
    {0},
};
