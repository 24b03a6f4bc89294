/* Copies, fills and stream memory operations. */
#include <string.h>

#include "call.h"
#include "memory.h"
#include "stream.h"
#include "traffic.h"

/* A time slice moves this much. Pageable sources up to this size are staged, and the call
   returns. */
enum { CHUNK_BYTES = 256 << 10 };

static enum progress copy_step(struct work *work) {
    size_t size = work->copy.size < CHUNK_BYTES ? work->copy.size : CHUNK_BYTES;
    memmove((void *)work->copy.to, work->payload ? work->payload : (void *)work->copy.from, size);
    traffic_note_copy(work->copy.to, work->copy.from, size);
    work->copy.to += size;
    work->copy.from += size;
    work->copy.size -= size;
    return work->copy.size ? PROGRESS_MADE : PROGRESS_DONE;
}

static enum progress fill_step(struct work *work) {
    size_t width = work->word.width, most = CHUNK_BYTES / width;
    size_t count = work->word.count < most ? work->word.count : most;
    void *start = (void *)work->word.address;
    if (width == 1)
        memset(start, (int)work->word.value, count);
    for (size_t i = 0; i < count && width == 2; i++)
        ((uint16_t *)start)[i] = (uint16_t)work->word.value;
    for (size_t i = 0; i < count && width == 4; i++)
        ((volatile uint32_t *)start)[i] = (uint32_t)work->word.value;
    for (size_t i = 0; i < count && width == 8; i++)
        ((volatile uint64_t *)start)[i] = work->word.value;
    work->word.address += count * width;
    work->word.count -= count;
    return work->word.count ? PROGRESS_MADE : PROGRESS_DONE;
}

static bool wait_is_over(const struct work *work) {
    /* With a 32-bit word in the upper half, both widths compare alike. */
    unsigned shift = 64 - 8 * (unsigned)work->word.width;
    uint64_t seen =
        shift ? *(volatile uint32_t *)work->word.address : *(volatile uint64_t *)work->word.address;
    uint64_t wanted = work->word.value;
    switch (work->word.condition) {
    case CU_STREAM_WAIT_VALUE_GEQ: return (int64_t)((seen - wanted) << shift) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ: return seen == wanted;
    case CU_STREAM_WAIT_VALUE_AND: return (seen & wanted) != 0;
    default: return ~(seen | wanted) << shift != 0;
    }
}

enum progress transfer_step(struct work *work) {
    if (work->kind == WORK_WAIT)
        return wait_is_over(work) ? PROGRESS_DONE : PROGRESS_NONE;
    return work->kind == WORK_COPY ? copy_step(work) : fill_step(work);
}

enum side { SIDE_INVALID, SIDE_PAGEABLE, SIDE_PINNED, SIDE_DEVICE };

static enum side classify(uintptr_t address, size_t size, bool writing) {
    const struct region *region = region_overlapping(address, 1);
    if (!region)
        return address && !arena_contains(address) ? SIDE_PAGEABLE : SIDE_INVALID;
    if (!region_covers(address, size, writing))
        return SIDE_INVALID;
    return region_is_host(region) ? SIDE_PINNED : SIDE_DEVICE;
}

enum copy_flag { ASYNC = 1, TO_DEVICE = 2, FROM_DEVICE = 4 };

/* The host waits no longer than the real driver promises to. */
static CUresult copy(uintptr_t to, uintptr_t from, size_t size, CUstream handle, unsigned flags) {
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    if (size == 0)
        return CUDA_SUCCESS;
    enum side target = classify(to, size, true), source = classify(from, size, false);
    REQUIRE(target >= (flags & TO_DEVICE ? SIDE_PINNED : SIDE_PAGEABLE), INVALID_VALUE);
    REQUIRE(source >= (flags & FROM_DEVICE ? SIDE_PINNED : SIDE_PAGEABLE), INVALID_VALUE);
    struct work work = {.kind = WORK_COPY, .copy = {to, from, size}};
    bool stages = source == SIDE_PAGEABLE && target == SIDE_DEVICE && size <= CHUNK_BYTES;
    if (stages && !(flags & ASYNC))
        engine_wait(stream_join(stream, NULL));
    if (stages && !stream->capture) {
        work.payload = (void *)from;
        work.payload_size = size;
    }
    stream_submit(stream, &work);
    enum side slowest = source < target ? source : target;
    if (!stages && !stream->capture && slowest <= (flags & ASYNC ? SIDE_PAGEABLE : SIDE_PINNED))
        engine_wait(stream->last);
    return CUDA_SUCCESS;
}

static CUresult fill(uintptr_t address, uint64_t value, size_t width, size_t count, CUstream handle,
                     unsigned flags) {
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    if (count == 0)
        return CUDA_SUCCESS;
    REQUIRE(address % width == 0 && count <= SIZE_MAX / width, INVALID_VALUE);
    enum side target = classify(address, count * width, true);
    REQUIRE(target >= SIDE_PINNED, INVALID_VALUE);
    stream_submit(stream,
                  &(struct work){.kind = WORK_FILL, .word = {address, value, width, count, 0}});
    if (target == SIDE_PINNED && !(flags & ASYNC))
        engine_wait(stream->last);
    return CUDA_SUCCESS;
}

#define DEFINE_COPIES(blocking, queued, To, From, flags)                                           \
    CUresult blocking(To to, From from, size_t size) {                                             \
        DRIVER_CALL(NEEDS_CONTEXT);                                                                \
        return copy((uintptr_t)to, (uintptr_t)from, size, NULL, flags);                            \
    }                                                                                              \
    CUresult queued(To to, From from, size_t size, CUstream stream) {                              \
        DRIVER_CALL(NEEDS_CONTEXT);                                                                \
        return copy((uintptr_t)to, (uintptr_t)from, size, stream, (flags) | ASYNC);                \
    }

DEFINE_COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, 0)
DEFINE_COPIES(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, const void *, TO_DEVICE)
DEFINE_COPIES(cuMemcpyDtoH, cuMemcpyDtoHAsync, void *, CUdeviceptr, FROM_DEVICE)
DEFINE_COPIES(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr, TO_DEVICE | FROM_DEVICE)

static bool lies_on(CUdeviceptr address, CUcontext context) {
    const struct region *region = region_overlapping(address, 1);
    return region && context &&
           (region_is_host(region) || region->device == ((struct context *)context)->device);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream handle) {
    DRIVER_CALL(NEEDS_CONTEXT);
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    TRY(capture_forbid(stream));
    REQUIRE(lies_on(to, to_context) && lies_on(from, from_context), INVALID_VALUE);
    return copy(to, from, size, handle, TO_DEVICE | FROM_DEVICE | ASYNC);
}

#define DEFINE_FILLS(blocking, queued, Value)                                                      \
    CUresult blocking(CUdeviceptr address, Value value, size_t count) {                            \
        DRIVER_CALL(NEEDS_CONTEXT);                                                                \
        return fill(address, value, sizeof value, count, NULL, 0);                                 \
    }                                                                                              \
    CUresult queued(CUdeviceptr address, Value value, size_t count, CUstream stream) {             \
        DRIVER_CALL(NEEDS_CONTEXT);                                                                \
        return fill(address, value, sizeof value, count, stream, ASYNC);                           \
    }

DEFINE_FILLS(cuMemsetD8, cuMemsetD8Async, unsigned char)
DEFINE_FILLS(cuMemsetD16, cuMemsetD16Async, unsigned short)
DEFINE_FILLS(cuMemsetD32, cuMemsetD32Async, unsigned)

static CUresult submit_word(CUstream handle, struct work *work) {
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    uintptr_t address = work->word.address;
    REQUIRE(address % work->word.width == 0, INVALID_VALUE);
    REQUIRE(region_covers(address, work->word.width, work->kind == WORK_FILL), INVALID_VALUE);
    REQUIRE(region_overlapping(address, 1)->kind != REGION_MANAGED, INVALID_VALUE);
    stream_submit(stream, work);
    return CUDA_SUCCESS;
}

#define DEFINE_WORD_OPERATIONS(wait, write, Value)                                                 \
    CUresult wait(CUstream stream, CUdeviceptr address, Value value, unsigned flags) {             \
        DRIVER_CALL(NEEDS_CONTEXT);                                                                \
        REQUIRE(flags <= CU_STREAM_WAIT_VALUE_NOR, NOT_SUPPORTED);                                 \
        struct work work = {.kind = WORK_WAIT, .word = {address, value, sizeof value, 1, flags}};  \
        return submit_word(stream, &work);                                                         \
    }                                                                                              \
    CUresult write(CUstream stream, CUdeviceptr address, Value value, unsigned flags) {            \
        DRIVER_CALL(NEEDS_CONTEXT);                                                                \
        REQUIRE(flags == CU_STREAM_WRITE_VALUE_DEFAULT, INVALID_VALUE);                            \
        struct work work = {.kind = WORK_FILL, .word = {address, value, sizeof value, 1, 0}};      \
        return submit_word(stream, &work);                                                         \
    }

DEFINE_WORD_OPERATIONS(cuStreamWaitValue32, cuStreamWriteValue32, cuuint32_t)
DEFINE_WORD_OPERATIONS(cuStreamWaitValue64, cuStreamWriteValue64, cuuint64_t)
