/* The public functions on tracked memory. */
#include "buffer/memory.h"

#include "api/device.h"
#include "buffer/allocation.h"

static tutti_status check_place(tutti_memory **memory) {
    if (memory)
        *memory = NULL;
    return api_require(memory, "the place for the handle");
}

static tutti_status allocate(tutti_device *device, enum memory_kind kind, size_t bytes,
                             tutti_stream stream, tutti_memory **memory) {
    tutti_status status;
    struct stream_ref ref;
    TRY(check_place(memory));
    TRY(kind == MEMORY_POOL ? api_check_stream(device, stream, &ref) : api_check_device(device));
    /* Nearer to the end of the numbers, allocators' own rounding wraps around. */
    if (bytes > PTRDIFF_MAX)
        return FAIL(TUTTI_ERR_NO_MEMORY, "no device has %zu bytes", bytes);
    TRY(allocation_create(device, kind, bytes, kind == MEMORY_POOL ? &ref : NULL, memory));
done:
    return status;
}

tutti_status tutti_memory_allocate(tutti_device *device, size_t bytes, tutti_memory **memory) {
    return NAMED(allocate(device, MEMORY_PLAIN, bytes, NULL, memory));
}

tutti_status tutti_memory_allocate_async(tutti_device *device, size_t bytes, tutti_stream stream,
                                         tutti_memory **memory) {
    return NAMED(allocate(device, MEMORY_POOL, bytes, stream, memory));
}

tutti_status tutti_memory_allocate_pinned(tutti_device *device, size_t bytes,
                                          tutti_memory **memory) {
    return NAMED(allocate(device, MEMORY_PINNED, bytes, NULL, memory));
}

static tutti_status check_pointer(const void *pointer, size_t bytes, const char *role) {
    if (bytes > UINTPTR_MAX - (uintptr_t)pointer)
        return FAIL(TUTTI_ERR_LENGTH, "%zu bytes from %s (%p) pass the end of memory", bytes, role,
                    pointer);
    return bytes > 0 ? api_require(pointer, role) : TUTTI_OK;
}

tutti_status tutti_memory_import(tutti_device *device, void *pointer, size_t bytes,
                                 tutti_memory **memory) {
    tutti_status status;
    TRY(check_place(memory));
    TRY(api_check_device(device));
    TRY(check_pointer(pointer, bytes, "the pointer"));
    if (bytes > 0)
        TRY(api_resolve(device->base, &(void *){pointer}, bytes, "the pointer"));
    TRY(memory_adopt(device, pointer, bytes, memory));
done:
    return NAMED(status);
}

static tutti_status part_of(const tutti_memory *memory, const char *role, size_t offset,
                            size_t bytes, struct range *part) {
    tutti_status status;
    TRY(range_of(memory, role, part));
    if (offset > part->bytes || bytes > part->bytes - offset)
        return FAIL(TUTTI_ERR_LENGTH, "%zu bytes at offset %zu pass the end of %s, which has %zu",
                    bytes, offset, role, part->bytes);
    part->offset += offset;
    part->bytes = bytes;
done:
    return status;
}

tutti_status tutti_memory_view(tutti_memory *memory, size_t offset, size_t bytes,
                               tutti_memory **view) {
    tutti_status status;
    struct range range;
    TRY(check_place(view));
    TRY(part_of(memory, "the memory", offset, bytes, &range));
    TRY(view_create(range, view));
done:
    return NAMED(status);
}

tutti_status tutti_memory_split(tutti_memory *memory, size_t parts, tutti_memory **views) {
    tutti_status status;
    struct range range;
    size_t made = 0;
    TRY(api_require(views, "views"));
    TRY(range_of(memory, "the memory", &range));
    if (parts == 0 || range.bytes % parts != 0)
        return NAMED(FAIL(TUTTI_ERR_LENGTH, "%zu bytes do not split into %zu equal parts",
                          range.bytes, parts));
    for (range.bytes /= parts; made < parts; made++, range.offset += range.bytes)
        TRY(view_create(range, &views[made]));
done:
    while (status != TUTTI_OK && made > 0) {
        memory_free(views[--made]);
        views[made] = NULL;
    }
    return NAMED(status);
}

tutti_status tutti_memory_free(tutti_memory *memory) {
    return memory ? NAMED(memory_free(memory)) : TUTTI_OK;
}

tutti_status tutti_memory_free_async(tutti_memory *memory, tutti_stream stream) {
    return memory ? NAMED(memory_free_async(memory, stream)) : TUTTI_OK;
}

void *tutti_memory_pointer(const tutti_memory *memory) {
    struct range range;
    return range_of(memory, "the memory", &range) == TUTTI_OK ? range_address(&range) : NULL;
}

size_t tutti_memory_size(const tutti_memory *memory) {
    struct range range;
    return range_of(memory, "the memory", &range) == TUTTI_OK ? range.bytes : 0;
}

tutti_device *tutti_memory_device(const tutti_memory *memory) {
    struct range range;
    return range_of(memory, "the memory", &range) == TUTTI_OK ? range.allocation->device : NULL;
}

/* One side of a copy, as the caller gave it. */
struct argument {
    bool is_raw;
    const void *pointer;
    const tutti_memory *memory;
    size_t offset;
};

#define RAW(address) ((struct argument){.is_raw = true, .pointer = (address)})
#define TRACKED(handle, at) ((struct argument){.memory = (handle), .offset = (at)})

static tutti_status check_side(struct argument given, const char *role, size_t bytes,
                               struct side *side) {
    *side = (struct side){.pointer = (void *)given.pointer};
    return given.is_raw ? check_pointer(given.pointer, bytes, role)
                        : part_of(given.memory, role, given.offset, bytes, &side->range);
}

/* Without `stream`, before returning. */
static tutti_status copy(struct argument given_to, struct argument given_from, size_t bytes,
                         const tutti_stream *stream) {
    tutti_status status;
    struct side to, from;
    TRY(check_side(given_to, "the destination", bytes, &to));
    TRY(check_side(given_from, "the source", bytes, &from));
    uintptr_t written = (uintptr_t)side_address(&to), read = (uintptr_t)side_address(&from);
    if (written < read + bytes && read < written + bytes)
        return FAIL(TUTTI_ERR_ARGUMENT, "the source and the destination overlap");
    TRY(stream ? sides_copy(to, from, bytes, *stream) : sides_copy_now(to, from, bytes));
done:
    return status;
}

tutti_status tutti_memory_copy(tutti_memory *to, size_t to_offset, tutti_memory *from,
                               size_t from_offset, size_t bytes, tutti_stream stream) {
    return NAMED(copy(TRACKED(to, to_offset), TRACKED(from, from_offset), bytes, &stream));
}

tutti_status tutti_memory_copy_from_pointer(tutti_memory *to, size_t offset, const void *from,
                                            size_t bytes, tutti_stream stream) {
    return NAMED(copy(TRACKED(to, offset), RAW(from), bytes, &stream));
}

tutti_status tutti_memory_copy_to_pointer(void *to, tutti_memory *from, size_t offset, size_t bytes,
                                          tutti_stream stream) {
    return NAMED(copy(RAW(to), TRACKED(from, offset), bytes, &stream));
}

tutti_status tutti_memory_upload(tutti_memory *to, size_t offset, const void *from, size_t bytes) {
    return NAMED(copy(TRACKED(to, offset), RAW(from), bytes, NULL));
}

tutti_status tutti_memory_download(void *to, tutti_memory *from, size_t offset, size_t bytes) {
    return NAMED(copy(RAW(to), TRACKED(from, offset), bytes, NULL));
}

static tutti_status check_use(const tutti_memory *memory, tutti_access access,
                              struct range_use *use) {
    if (access != TUTTI_READ && access != TUTTI_WRITE && access != (TUTTI_READ | TUTTI_WRITE))
        return FAIL(TUTTI_ERR_ARGUMENT, "access %d is not a tutti_access", (int)access);
    use->writes = access != TUTTI_READ;
    return range_of(memory, "the memory", &use->range);
}

static tutti_status join(const tutti_memory *memory, tutti_access access, tutti_stream stream,
                         bool releases) {
    tutti_status status;
    struct range_use use;
    struct stream_ref ref;
    TRY(check_use(memory, access, &use));
    TRY(stream_ref_find(use.range.allocation->device, stream, &ref));
    TRY(releases ? ranges_release(&use, 1, &ref) : ranges_acquire(&use, 1, &ref));
done:
    return status;
}

tutti_status tutti_memory_acquire(tutti_memory *memory, tutti_access access, tutti_stream stream) {
    return NAMED(join(memory, access, stream, false));
}

tutti_status tutti_memory_release(tutti_memory *memory, tutti_access access, tutti_stream stream) {
    return NAMED(join(memory, access, stream, true));
}

tutti_status tutti_memory_wait(tutti_memory *memory, tutti_access access) {
    tutti_status status;
    struct range_use use;
    TRY(check_use(memory, access, &use));
    TRY(ranges_acquire(&use, 1, &(struct stream_ref){0}));
done:
    return NAMED(status);
}
