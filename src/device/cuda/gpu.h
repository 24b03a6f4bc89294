/* What all communicators on one GPU share: its primary context, kernels and pinned pages.

   Loading or unloading kernels, and freeing pinned memory, wait for every running kernel, another
   communicator's too. So these are kept until the GPU's last communicator has gone. */
#ifndef DEVICE_CUDA_GPU_H
#define DEVICE_CUDA_GPU_H

#include "device/cuda/driver.h"

struct gpu {
    CUdevice handle;
    CUcontext context;
    /* The rest belongs to gpu.c, under its lock. */
    int users;
    struct loaded_module *modules;
    void *free_pages;
    struct gpu *next;
};

tutti_status gpu_retain(int ordinal, struct gpu **gpu);
void gpu_release(struct gpu *gpu);

/* These need the GPU's context to be current. */
tutti_status gpu_module(struct gpu *gpu, const void *image, CUmodule *module);
tutti_status gpu_page_take(struct gpu *gpu, void **page);
void gpu_page_return(struct gpu *gpu, void *page);

#endif
