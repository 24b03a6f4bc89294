/* The process's list of GPUs in use. */
#include "device/cuda/gpu.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"

struct block {
    enum block_kind kind;
    void *address;
    bool taken;
    struct block *next;
};

struct loaded_module {
    const void *image;
    CUmodule module;
    struct loaded_module *next;
};

struct retired_mapping {
    void *address;
    size_t bytes;
    struct retired_mapping *next;
};

/* A GPU that is always busy keeps BUSY_FACTOR times as much, and is then waited for. */
enum { MAX_RETIRED_MAPPINGS = 64, MAX_RETIRED_BYTES = 512 << 20, BUSY_FACTOR = 8 };

/* Calls take only the second, since the first is held while loading kernels waits for calls. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, watch_lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu *gpus;

static tutti_status query_abilities(struct gpu *gpu, CUdevice handle) {
    tutti_status status;
    int maps, exports;
    TRY(CU(DeviceGetAttribute, &gpu->sync_domains, CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT,
           handle));
    TRY(CU(DeviceGetAttribute, &maps, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
           handle));
    TRY(CU(DeviceGetAttribute, &exports,
           CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, handle));
    gpu->shares_memory = maps && exports;
done:
    return status;
}

static tutti_status add_gpu(CUdevice handle, struct gpu **added) {
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return error_from_errno("allocate a GPU's state");
    tutti_status status = query_abilities(gpu, handle);
    if (status == TUTTI_OK)
        status = CU(DevicePrimaryCtxRetain, &gpu->context, handle);
    if (status != TUTTI_OK) {
        free(gpu);
        return status;
    }
    gpu->handle = handle;
    gpu->next = gpus;
    *added = gpus = gpu;
    return TUTTI_OK;
}

tutti_status gpu_retain(int ordinal, struct gpu **retained) {
    tutti_status status;
    CUdevice handle;
    pthread_mutex_lock(&lock);
    TRY(CU(DeviceGet, &handle, ordinal));
    struct gpu *gpu = gpus;
    while (gpu && gpu->handle != handle)
        gpu = gpu->next;
    if (!gpu)
        TRY(add_gpu(handle, &gpu));
    gpu->users++;
    *retained = gpu;
done:
    pthread_mutex_unlock(&lock);
    return status;
}

static void free_mappings(struct retired_mapping *mapping) {
    while (mapping) {
        struct retired_mapping *next = mapping->next;
        cu.MemHostUnregister(mapping->address);
        munmap(mapping->address, mapping->bytes);
        free(mapping);
        mapping = next;
    }
}

static void free_gpu(struct gpu *gpu) {
    CUcontext popped;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool relaxed = cu.ThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
    bool pushed = cu.CtxPushCurrent(gpu->context) == CUDA_SUCCESS;
    if (gpu->stream)
        cu.StreamDestroy(gpu->stream);
    free_mappings(gpu->retired);
    while (gpu->modules) {
        struct loaded_module *loaded = gpu->modules;
        gpu->modules = loaded->next;
        cu.ModuleUnload(loaded->module);
        free(loaded);
    }
    while (gpu->blocks) {
        struct block *block = gpu->blocks;
        gpu->blocks = block->next;
        if (block->kind != BLOCK_PRIVATE)
            cu.MemFreeHost(block->address);
        else
            cu.MemFree((CUdeviceptr)block->address);
        free(block);
    }
    if (pushed)
        cu.CtxPopCurrent(&popped);
    cu.DevicePrimaryCtxRelease(gpu->handle);
    if (relaxed)
        cu.ThreadExchangeStreamCaptureMode(&mode);
    free(gpu);
}

void gpu_release(struct gpu *gpu) {
    pthread_mutex_lock(&lock);
    bool last = --gpu->users == 0;
    if (last) {
        struct gpu **link = &gpus;
        while (*link != gpu)
            link = &(*link)->next;
        *link = gpu->next;
    }
    pthread_mutex_unlock(&lock);
    if (last)
        free_gpu(gpu);
}

tutti_status gpu_stream(struct gpu *gpu, CUstream *stream) {
    pthread_mutex_lock(&lock);
    tutti_status status =
        gpu->stream ? TUTTI_OK : CU(StreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING);
    *stream = gpu->stream;
    pthread_mutex_unlock(&lock);
    return status;
}

static tutti_status add_module(struct gpu *gpu, const void *image, struct loaded_module **added) {
    struct loaded_module *loaded = malloc(sizeof *loaded);
    if (!loaded)
        return error_from_errno("allocate a module's state");
    tutti_status status = CU(ModuleLoadData, &loaded->module, image);
    if (status != TUTTI_OK) {
        free(loaded);
        return status;
    }
    loaded->image = image;
    loaded->next = gpu->modules;
    *added = gpu->modules = loaded;
    return TUTTI_OK;
}

tutti_status gpu_module(struct gpu *gpu, const void *image, CUmodule *module) {
    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&lock);
    struct loaded_module *loaded = gpu->modules;
    while (loaded && loaded->image != image)
        loaded = loaded->next;
    if (!loaded)
        TRY(add_module(gpu, image, &loaded));
    *module = loaded->module;
done:
    pthread_mutex_unlock(&lock);
    return status;
}

static tutti_status add_block(struct gpu *gpu, enum block_kind kind, size_t bytes,
                              struct block **added) {
    void *pinned = NULL;
    CUdeviceptr plain = 0;
    struct block *block = malloc(sizeof *block);
    if (!block)
        return error_from_errno("allocate a block's state");
    tutti_status status = kind != BLOCK_PRIVATE
                              ? CU(MemHostAlloc, &pinned, bytes, CU_MEMHOSTALLOC_DEVICEMAP)
                              : CU(MemAlloc, &plain, bytes);
    if (status != TUTTI_OK) {
        free(block);
        return status;
    }
    *block = (struct block){kind, pinned ? pinned : (void *)plain, false, gpu->blocks};
    *added = gpu->blocks = block;
    return TUTTI_OK;
}

tutti_status gpu_block_alloc(struct gpu *gpu, enum block_kind kind, size_t bytes, void **address) {
    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&lock);
    struct block *block = gpu->blocks;
    while (block && (block->taken || block->kind != kind))
        block = block->next;
    if (!block)
        TRY(add_block(gpu, kind, bytes, &block));
    block->taken = true;
    *address = block->address;
done:
    pthread_mutex_unlock(&lock);
    return status;
}

void gpu_block_free(struct gpu *gpu, void *address) {
    pthread_mutex_lock(&lock);
    for (struct block *block = gpu->blocks; block; block = block->next)
        if (block->address == address)
            block->taken = false;
    pthread_mutex_unlock(&lock);
}

void gpu_watch(struct gpu *gpu, struct watched_event *watched) {
    pthread_mutex_lock(&watch_lock);
    LIST_INSERT_HEAD(&gpu->watched, watched, others);
    pthread_mutex_unlock(&watch_lock);
}

void gpu_unwatch(struct watched_event *watched) {
    pthread_mutex_lock(&watch_lock);
    LIST_REMOVE(watched, others);
    pthread_mutex_unlock(&watch_lock);
}

static bool is_busy(const struct gpu *gpu) {
    pthread_mutex_lock(&watch_lock);
    const struct watched_event *watched = LIST_FIRST(&gpu->watched);
    while (watched && cu.EventQuery(watched->event) != CUDA_ERROR_NOT_READY)
        watched = LIST_NEXT(watched, others);
    pthread_mutex_unlock(&watch_lock);
    return watched != NULL;
}

static bool keeps_too_much(const struct gpu *gpu, int factor) {
    return gpu->retired_count > factor * MAX_RETIRED_MAPPINGS ||
           gpu->retired_bytes > (size_t)factor * MAX_RETIRED_BYTES;
}

void gpu_retire_mapping(struct gpu *gpu, void *address, size_t bytes) {
    struct retired_mapping *mapping = malloc(sizeof *mapping), *surplus = NULL;
    if (!mapping)
        return;
    pthread_mutex_lock(&lock);
    *mapping = (struct retired_mapping){address, bytes, gpu->retired};
    gpu->retired = mapping;
    gpu->retired_bytes += bytes;
    gpu->retired_count++;
    if (keeps_too_much(gpu, BUSY_FACTOR) || (keeps_too_much(gpu, 1) && !is_busy(gpu))) {
        surplus = gpu->retired;
        gpu->retired = NULL;
        gpu->retired_count = 0;
        gpu->retired_bytes = 0;
    }
    pthread_mutex_unlock(&lock);
    free_mappings(surplus);
}
