/* ncclMemAlloc allocates as cudaMalloc does, since peers can map that for a window. */
#include <pthread.h>
#include <stdlib.h>

#include "entry.h"
#include "report.h"

/* As in NCCL. The driver puts smaller allocations on one page, and shares only whole pages. */
#define PAGE_BYTES ((size_t)2 << 20)

struct block {
    tutti_memory *memory;
    void *address;
    struct block *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;

static tutti_status allocate(size_t bytes, tutti_memory **memory) {
    int ordinal;
    tutti_device *device = NULL;
    tutti_status status = tutti_device_current(&ordinal);
    if (status == TUTTI_OK)
        status = tutti_device_open(ordinal, &device);
    if (status == TUTTI_OK)
        status = tutti_memory_allocate(device, bytes, memory);
    tutti_device_close(device);
    return status;
}

ENTRY(ncclMemAlloc, void **ptr, size_t size) {
    ncclResult_t result = REQUIRE(ptr);
    if (result != ncclSuccess)
        return result;
    *ptr = NULL;
    if (size == 0)
        return ncclSuccess;
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        return FAIL(ncclSystemError, "could not allocate a record of memory");
    size_t rounded = (size + PAGE_BYTES - 1) & ~(PAGE_BYTES - 1);
    result = result_of(allocate(rounded ? rounded : size, &block->memory));
    if (result != ncclSuccess) {
        free(block);
        return result;
    }
    *ptr = block->address = tutti_memory_pointer(block->memory);
    pthread_mutex_lock(&lock);
    block->next = blocks;
    blocks = block;
    pthread_mutex_unlock(&lock);
    return ncclSuccess;
}

ENTRY(ncclMemFree, void *ptr) {
    if (!ptr)
        return ncclSuccess;
    struct block **link = &blocks;
    pthread_mutex_lock(&lock);
    while (*link && (*link)->address != ptr)
        link = &(*link)->next;
    struct block *block = *link;
    if (block)
        *link = block->next;
    pthread_mutex_unlock(&lock);
    if (!block)
        return FAIL(ncclInvalidArgument, "%s: %p is not from ncclMemAlloc, or was already freed",
                    __func__, ptr);
    tutti_status status = tutti_memory_free(block->memory);
    free(block);
    return result_of(status);
}
