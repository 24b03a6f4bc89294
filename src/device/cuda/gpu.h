/* What all communicators on one GPU share: its primary context, kernels and small blocks.

   Loading or unloading kernels, and freeing plain or pinned memory, wait for every running kernel,
   another communicator's too. So these are kept until the GPU's last communicator has gone. */
#ifndef DEVICE_CUDA_GPU_H
#define DEVICE_CUDA_GPU_H

#include <sys/queue.h>

#include "device/cuda/driver.h"
#include "device/device.h"

/* An event that follows a communicator's calls. */
struct watched_event {
    CUevent event;
    LIST_ENTRY(watched_event) others;
};

struct gpu {
    CUdevice handle;
    CUcontext context;
    int sync_domains;
    bool shares_memory; /* it has virtual memory management, with descriptors as handles */
    _Atomic bool has_green_streams; /* a caller has passed one */
    /* The rest belongs to gpu.c, under its lock. */
    int users;
    CUstream stream;
    struct loaded_module *modules;
    struct block *blocks;
    LIST_HEAD(, watched_event) watched; /* under a lock of its own */
    struct retired_mapping *retired;
    int retired_count;
    size_t retired_bytes;
    struct gpu *next;
};

tutti_status gpu_retain(int ordinal, struct gpu **retained);
void gpu_release(struct gpu *gpu);

/* These need the GPU's context to be current. */
/* For set-up. One serves all, since each stream takes GPU memory and a hardware queue. */
tutti_status gpu_stream(struct gpu *gpu, CUstream *stream);
tutti_status gpu_module(struct gpu *gpu, const void *image, CUmodule *module);
/* All blocks of one kind have the same `bytes`. They are not zeroed. */
tutti_status gpu_block_alloc(struct gpu *gpu, enum block_kind kind, size_t bytes, void **address);
void gpu_block_free(struct gpu *gpu, void *address);
/* The GPU counts as busy while a watched event is unfinished. */
void gpu_watch(struct gpu *gpu, struct watched_event *watched);
void gpu_unwatch(struct watched_event *watched);
/* Takes over a registered host mapping that is no longer used, to unregister and unmap it later:
   once there are many and the GPU is not busy. */
void gpu_retire_mapping(struct gpu *gpu, void *address, size_t bytes);

#endif
