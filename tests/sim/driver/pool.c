/* Memory pools, and allocation in stream order. */
#include "memory.h"

#include "call.h"
#include "stream.h"

struct pool {
    struct object object;
    CUdevice device;
};

static struct pool *create_pool(CUdevice device) {
    struct pool *pool = object_create(sizeof *pool, OBJECT_POOL, NULL);
    pool->device = device;
    return pool;
}

static const struct pool *default_pool(CUdevice device) {
    static struct pool *pools[MAX_GPUS];
    if (!pools[device]) {
        pools[device] = create_pool(device);
        pools[device]->object.creator = NULL;
    }
    return pools[device];
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *handle, CUdevice device) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    *handle = default_pool(device)->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    DRIVER_CALL(ALLOCATES);
    REQUIRE(handle && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED,
            INVALID_VALUE);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    REQUIRE(device_exists(properties->location.id), INVALID_VALUE);
    *handle = create_pool(properties->location.id)->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    DRIVER_CALL(RELEASES);
    struct pool *pool = object_find(handle, OBJECT_POOL);
    REQUIRE(pool && pool != default_pool(pool->device), INVALID_VALUE);
    object_destroy(&pool->object);
    return call.injected;
}

static void hand_to_graph(struct region *region, struct stream *stream) {
    struct access access = region->access;
    region_grant(region, (struct access){0});
    region->access = access;
    region->kind = REGION_GRAPH;
    stream_submit(stream, &(struct work){.kind = WORK_ALLOCATE, .region = region});
}

/* A NULL pool is the default one of the stream's device. */
static CUresult allocate_in_order(CUdeviceptr *address, size_t size, const struct pool *pool,
                                  CUstream stream_handle) {
    struct stream *stream;
    TRY(stream_find_for_work(stream_handle, &stream));
    REQUIRE(address, INVALID_VALUE);
    *address = 0;
    if (size == 0)
        return CUDA_SUCCESS;
    if (!pool)
        pool = default_pool(stream->object.context->device);
    struct region *region;
    TRY(heap_allocate(REGION_POOL, size, NULL, pool->device, &region));
    region->pool = pool->object.handle;
    if (stream->capture) {
        capture_note_memory(stream);
        hand_to_graph(region, stream);
    }
    *address = region->start;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    DRIVER_CALL(NEEDS_CONTEXT | ALLOCATES);
    return allocate_in_order(address, size, NULL, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool handle,
                                 CUstream stream) {
    DRIVER_CALL(NEEDS_CONTEXT | ALLOCATES);
    REQUIRE(handle, INVALID_VALUE);
    return allocate_in_order(address, size, object_find(handle, OBJECT_POOL), stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream_handle) {
    DRIVER_CALL(NEEDS_CONTEXT | RELEASES);
    struct stream *stream;
    TRY(stream_find_for_work(stream_handle, &stream));
    if (!address)
        return call.injected;
    struct region *region = region_overlapping(address, 1);
    REQUIRE(region && region->start == address, INVALID_VALUE);
    bool of_graph = region->kind == REGION_GRAPH;
    REQUIRE(of_graph || region->kind == REGION_POOL || region->kind == REGION_DEVICE,
            INVALID_VALUE);
    REQUIRE(of_graph || !stream->capture, INVALID_VALUE);
    region->object.creator = NULL;
    /* Any later replay needs a graph's memory again, so that stays until the process ends. */
    if (!of_graph) {
        region->kind = REGION_DYING;
        stream_submit(stream, &(struct work){.kind = WORK_FREE, .region = region});
    }
    return call.injected;
}
