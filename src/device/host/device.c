/* Host memory as a device. */
#include "device/device.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "device/host/memfd.h"
#include "device/host/queue.h"

static void host_close(struct device *device) {
    free(((struct host_device *)device)->ends);
    free(device);
}

static tutti_status host_enter(struct device *device, bool blocking, struct device_scope *scope) {
    return TUTTI_OK;
}

static void host_leave(struct device *device, const struct device_scope *scope) {}

static tutti_status host_resolve(struct device *device, void **pointer, size_t bytes,
                                 const char *role, tutti_stream stream,
                                 struct known_memory *known) {
    return TUTTI_OK;
}

static tutti_status map_private(size_t bytes, int protection, void **base) {
    void *mapped = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return error_from_errno("map host memory");
    *base = mapped;
    return TUTTI_OK;
}

/* Every communicator has a page, and mapping and unmapping one would show in a split's time. */
static tutti_status host_block_alloc(struct device *device, enum block_kind kind, void **block) {
    enum { PAGE_BYTES = 4096, CACHE_LINE_PAIR = 128 };
    if (kind == BLOCK_PRIVATE)
        return map_private(PRIVATE_BYTES, PROT_READ | PROT_WRITE, block);
    if (!(*block = aligned_alloc(CACHE_LINE_PAIR, PAGE_BYTES)))
        return error_from_errno("allocate host memory");
    memset(*block, 0, PAGE_BYTES);
    return TUTTI_OK;
}

static void host_block_free(struct device *device, enum block_kind kind, void *block) {
    if (kind == BLOCK_PRIVATE)
        munmap(block, PRIVATE_BYTES);
    else
        free(block);
}

static tutti_status host_reserve(struct device *device, size_t bytes, void **base) {
    return map_private(bytes, PROT_NONE, base);
}

static tutti_status host_attach(struct device *device, void *at, size_t bytes, int descriptor) {
    return memfd_map(descriptor, bytes, &at);
}

static tutti_status host_create(struct device *device, void *at, size_t bytes, int *descriptor) {
    /* Shared memory is not accounted until it is touched, and then a shortage kills. So make the
       reserved range writable first, which the kernel refuses when it would refuse malloc. */
    if (mprotect(at, bytes, PROT_READ | PROT_WRITE) != 0)
        return error_from_errno("map host memory");
    tutti_status status = memfd_open(bytes, descriptor);
    if (status == TUTTI_OK && (status = memfd_map(*descriptor, bytes, &at)) != TUTTI_OK) {
        close(*descriptor);
        *descriptor = -1;
    }
    return status;
}

/* Unmapping a part here would let another thread map into the hole before `unreserve`. */
static void host_detach(struct device *device, void *at, size_t bytes) {}

static void host_unreserve(struct device *device, void *base, size_t bytes) {
    munmap(base, bytes);
}

static void host_grant(struct device *device, void *at, size_t bytes, int ordinal) {}

static bool host_memory_export(struct device *device, void *address, struct ipc_handle *handle) {
    return false;
}

static tutti_status host_check_stream(struct device *device, tutti_stream stream,
                                      tutti_stream leader) {
    return host_stream_check(stream);
}

static const struct device_ops host_ops = {
    .work = &host_work_ops,
    .close = host_close,
    .enter = host_enter,
    .leave = host_leave,
    .resolve = host_resolve,
    .block_alloc = host_block_alloc,
    .block_free = host_block_free,
    .reserve = host_reserve,
    .create = host_create,
    .attach = host_attach,
    .detach = host_detach,
    .unreserve = host_unreserve,
    .grant = host_grant,
    .ipc_export = host_memory_export,
    .stream_check = host_check_stream,
    .stream_join = host_stream_join,
    .queue_begin = host_queue_begin,
    .queue_end = host_queue_end,
    .queue_poll = host_queue_poll,
};

tutti_status host_device_open(struct device **device) {
    struct host_device *host = malloc(sizeof *host);
    if (!host)
        return error_from_errno("allocate a device");
    *host = (struct host_device){.base = {.ops = &host_ops,
                                          .ordinal = TUTTI_HOST,
                                          .name = "host memory",
                                          .granularity = (size_t)sysconf(_SC_PAGESIZE),
                                          .sharers = 1},
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    *device = &host->base;
    return TUTTI_OK;
}
