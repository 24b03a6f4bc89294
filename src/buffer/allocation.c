/* The life of tracked memory and of its views. */
#include "buffer/allocation.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/handle.h"
#include "buffer/memory.h"

static tutti_status refuse_handle(const tutti_memory *memory, const char *role) {
    if (!memory)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s is NULL", role);
    if (handle_is_inherited(memory, HANDLE_MEMORY))
        return FAIL(TUTTI_ERR_USAGE, "%s " INHERITED, role);
    if (handle_is(memory, HANDLE_MEMORY))
        return FAIL(TUTTI_ERR_USAGE, "%s was already freed", role);
    return FAIL(TUTTI_ERR_ARGUMENT, "%s (%p) is not a tutti_memory", role, (const void *)memory);
}

tutti_status range_of(const tutti_memory *memory, const char *role, struct range *range) {
    const struct range *found = handle_find(memory, HANDLE_MEMORY);
    if (!found)
        return refuse_handle(memory, role);
    if (found->allocation->freed)
        return FAIL(TUTTI_ERR_USAGE, "%s is a view of memory that was freed", role);
    *range = *found;
    return TUTTI_OK;
}

static tutti_status add_handle(struct range *range, tutti_memory **memory) {
    void *handle;
    tutti_status status = handle_make(HANDLE_MEMORY, range, &handle);
    if (status == TUTTI_OK) {
        range->allocation->handles++;
        *memory = handle;
    }
    return status;
}

static void drop_handle(struct allocation *allocation) {
    if (--allocation->handles > 0)
        return;
    /* Another thread may have released a view while the memory was being freed. */
    tracker_clear(&allocation->tracker);
    if (allocation->holders)
        holders_drop(allocation->holders);
    else
        free(allocation);
}

/* Gives an allocation its handle. It has as yet no memory. */
static tutti_status init(struct allocation *allocation, tutti_device *device, enum memory_kind kind,
                         size_t bytes, tutti_memory **memory) {
    *allocation = (struct allocation){
        .whole = {allocation, 0, bytes}, .device = device, .kind = kind, .tracker = TRACKER_INIT};
    tutti_status status = add_handle(&allocation->whole, memory);
    if (status == TUTTI_OK)
        device_retain(device);
    return status;
}

static tutti_status begin(tutti_device *device, enum memory_kind kind, size_t bytes,
                          struct allocation **begun, tutti_memory **memory) {
    if (!(*begun = malloc(sizeof **begun)))
        return error_from_errno("allocate a handle of memory");
    tutti_status status = init(*begun, device, kind, bytes, memory);
    if (status != TUTTI_OK)
        free(*begun);
    return status;
}

/* After the owner's handle has been retired. Views keep only the empty struct, which refuses
   them. */
static void end(struct allocation *allocation) {
    allocation->freed = true;
    tracker_clear(&allocation->tracker);
    device_release(allocation->device);
    drop_handle(allocation);
}

tutti_status memory_adopt(tutti_device *device, void *address, size_t bytes,
                          tutti_memory **memory) {
    struct allocation *allocation;
    tutti_status status = begin(device, MEMORY_IMPORTED, bytes, &allocation, memory);
    if (status == TUTTI_OK && bytes > 0)
        allocation->address = address;
    return status;
}

tutti_status memory_adopt_in(struct allocation *room, _Atomic size_t *holders, tutti_device *device,
                             void *address, size_t bytes, tutti_memory **memory) {
    tutti_status status = init(room, device, MEMORY_IMPORTED, bytes, memory);
    if (status != TUTTI_OK)
        return status;
    room->address = bytes > 0 ? address : NULL;
    room->holders = holders;
    atomic_fetch_add(holders, 1);
    return TUTTI_OK;
}

static tutti_status fill(struct allocation *allocation, const struct stream_ref *ref) {
    tutti_status status;
    void *address;
    TRY(DEVICE_DO(allocation->device, allocate, allocation->kind, allocation->whole.bytes,
                  ref ? ref->stream : NULL, &address));
    allocation->address = address;
    if (!ref)
        return TUTTI_OK;
    allocation->capture = ref->identity.capture;
    status = ranges_release(&(struct range_use){allocation->whole, true}, 1, ref);
    if (status != TUTTI_OK)
        DEVICE_DO(allocation->device, free_async, address, ref->stream);
done:
    return status;
}

tutti_status allocation_create(tutti_device *device, enum memory_kind kind, size_t bytes,
                               const struct stream_ref *ref, tutti_memory **memory) {
    struct allocation *allocation;
    tutti_status status = begin(device, kind, bytes, &allocation, memory);
    if (status == TUTTI_OK && bytes > 0 && (status = fill(allocation, ref)) != TUTTI_OK) {
        handle_retire(*memory, HANDLE_MEMORY);
        *memory = NULL;
        end(allocation);
    }
    return status;
}

tutti_status view_create(struct range range, tutti_memory **view) {
    struct range *kept = malloc(sizeof *kept);
    if (!kept)
        return error_from_errno("allocate a view");
    *kept = range;
    tutti_status status = add_handle(kept, view);
    if (status != TUTTI_OK)
        free(kept);
    return status;
}

static bool is_view(const struct range *range) {
    return range != &range->allocation->whole;
}

/* Once the device has failed nothing runs on it, so its memory still goes. */
tutti_status memory_free(tutti_memory *memory) {
    struct range *range = handle_find(memory, HANDLE_MEMORY);
    if (!range)
        return refuse_handle(memory, "the memory");
    struct allocation *allocation = range->allocation;
    tutti_status status = is_view(range) ? TUTTI_OK
                                         : ranges_acquire(&(struct range_use){*range, true}, 1,
                                                          &(struct stream_ref){0});
    if (status != TUTTI_OK && !tutti_status_is_fatal(status))
        return status;
    if (!handle_retire(memory, HANDLE_MEMORY))
        return refuse_handle(memory, "the memory");
    if (is_view(range)) {
        free(range);
        drop_handle(allocation);
        return TUTTI_OK;
    }
    tutti_status freed =
        allocation->address && allocation->kind != MEMORY_IMPORTED
            ? DEVICE_DO(allocation->device, free, allocation->kind, allocation->address)
            : TUTTI_OK;
    end(allocation);
    return status != TUTTI_OK ? status : freed;
}

tutti_status memory_free_async(tutti_memory *memory, tutti_stream stream) {
    tutti_status status;
    struct stream_ref ref;
    struct range *range = handle_find(memory, HANDLE_MEMORY);
    if (!range)
        return refuse_handle(memory, "the memory");
    struct allocation *allocation = range->allocation;
    if (is_view(range) || allocation->kind != MEMORY_POOL)
        return FAIL(TUTTI_ERR_USAGE, "%s; use tutti_memory_free",
                    is_view(range) ? "a view does not own its memory"
                                   : "the memory is not from tutti_memory_allocate_async");
    TRY(stream_ref_on(allocation->device, stream, &ref));
    if (allocation->address && ref.identity.capture && !allocation->capture)
        return FAIL(TUTTI_ERR_USAGE, "a graph can free only memory that a graph allocated");
    TRY(ranges_acquire(&(struct range_use){*range, true}, 1, &ref));
    if (!handle_retire(memory, HANDLE_MEMORY))
        return refuse_handle(memory, "the memory");
    if (allocation->address)
        status = DEVICE_DO(allocation->device, free_async, allocation->address, stream);
    end(allocation);
done:
    return status;
}
