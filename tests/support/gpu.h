/* The little of a GPU that the harness needs, in terms that compile without CUDA's headers. */
#ifndef SUPPORT_GPU_H
#define SUPPORT_GPU_H

#include <tutti/collectives.h>

#include "support/memory.h"

extern const struct memory_kind gpu_plain_memory, gpu_mapped_memory, gpu_pool_memory,
    gpu_managed_memory, gpu_pinned_memory;

/* Makes current the primary context of GPU `index`, modulo the visible ones, and returns NULL.
   If there is no GPU it returns the reason. */
const char *gpu_open(int index, int *ordinal);
void gpu_close(void);

/* True on a real GPU under MPS, where a client that faults or is killed can break the others. */
bool gpu_is_under_mps(void);

size_t gpu_free_bytes(void);

/* A stream that does not synchronise with the default one. */
tutti_stream gpu_stream_create(void);
void gpu_stream_synchronize(tutti_stream stream);
void gpu_stream_destroy(tutti_stream stream);

/* Copies on a stream of its own, and waits for that alone. */
void gpu_copy(void *to, const void *from, size_t bytes);

#endif
