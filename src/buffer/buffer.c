/* A buffer's life: its parts, their views, and freeing them. */
#include "buffer/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "buffer/allocation.h"
#include "buffer/memory.h"
#include "core/local.h"
#include "device/pointer_device.h"

tutti_status buffer_device_of(tutti_comm *rank, tutti_device **device) {
    tutti_status status = TUTTI_OK;
    if (!rank->shared_device)
        status = tutti_device_open(rank->device->ordinal, &rank->shared_device);
    *device = rank->shared_device;
    return status;
}

/* An address would not do, since a later communicator may get a destroyed one's. */
static uint64_t serial_of(tutti_comm *rank) {
    static _Atomic uint64_t last;
    if (!rank->serial)
        rank->serial = atomic_fetch_add(&last, 1) + 1;
    return rank->serial;
}

static tutti_status allocate_handle(const struct shape *shape, int first_rank, int part_count,
                                    bool allocates, tutti_buffer **handle) {
    size_t parts = (size_t)part_count,
           counts_bytes = shape->counts ? (size_t)shape->ranks * sizeof(size_t) : 0;
    size_t head =
        sizeof(tutti_buffer) + parts * (sizeof(struct part) + sizeof(void *)) + counts_bytes;
    tutti_buffer *buffer = calloc(1, head + (allocates ? parts * sizeof(struct allocation) : 0));
    if (!buffer)
        return error_from_errno("allocate a buffer's handle");
    buffer->shape = *shape;
    buffer->base = buffer;
    buffer->first_rank = first_rank;
    buffer->part_count = part_count;
    buffer->pointers = (void **)(buffer->parts + parts);
    if (shape->counts)
        buffer->shape.counts = memcpy(buffer->pointers + parts, shape->counts, counts_bytes);
    buffer->allocations = (struct allocation *)((char *)buffer + head);
    atomic_init(&buffer->holders, 1);
    atomic_init(&buffer->references, 1);
    *handle = buffer;
    return TUTTI_OK;
}

struct create_args {
    tutti_comm *comm;
    const char *what;
    void *const *imports;
    tutti_buffer *buffer;
};

static tutti_status track_part(tutti_device *device, size_t bytes, tutti_buffer *buffer,
                               struct part *part) {
    tutti_status status =
        memory_adopt_in(&buffer->allocations[part - buffer->parts], &buffer->holders, device,
                        part->block.address, bytes, &part->memory);
    if (status == TUTTI_OK && bytes == 0 && part->block.region)
        status = memory_adopt(device, NULL, 1, &part->placeholder);
    return status;
}

static tutti_status allocate_part(tutti_comm *rank, struct heap_request request,
                                  tutti_buffer *buffer, struct part *part) {
    tutti_device *device;
    request.own_status = buffer_device_of(rank, &device);
    tutti_status status =
        part->block.heap ? request.own_status : heap_allocate(rank, request, &part->block);
    /* The peers already have their parts, so a failure here can no longer be a mere refusal. */
    if (status == TUTTI_OK && track_part(device, request.bytes, buffer, part) != TUTTI_OK)
        return monitor_fail(&rank->monitor, TUTTI_ERR_SYSTEM);
    return status;
}

static tutti_status check_owner(const struct device *device, const void *pointer) {
    int owner = pointer_device(pointer);
    if (owner == device->ordinal || owner == TUTTI_ANY_GPU)
        return TUTTI_OK;
    if (owner == TUTTI_HOST)
        return FAIL(TUTTI_ERR_DEVICE_MISMATCH, "%p is host memory, but its rank is on %s", pointer,
                    device->name);
    return FAIL(TUTTI_ERR_DEVICE_MISMATCH, "%p is memory of GPU %d, but its rank is on %s", pointer,
                owner, device->name);
}

static tutti_status track_import(tutti_comm *rank, void *pointer, size_t bytes,
                                 tutti_memory **memory) {
    tutti_status status;
    tutti_device *device;
    TRY(buffer_device_of(rank, &device));
    if (bytes > 0)
        TRY(check_owner(rank->device, pointer));
    TRY(tutti_memory_import(device, pointer, bytes, memory));
done:
    return status;
}

static tutti_status import_part(tutti_comm *rank, struct heap_request request, void *pointer,
                                struct part *part) {
    request.own_status = track_import(rank, pointer, request.bytes, &part->memory);
    return heap_register(rank, request, pointer, &part->block);
}

static tutti_status make_part(void *context, int index) {
    const struct create_args *args = context;
    tutti_comm *rank = comm_member(args->comm, index);
    const struct shape *shape = &args->buffer->shape;
    struct part *part = &args->buffer->parts[index];
    struct heap_request request = {
        .what = args->what, .bytes = shape_count(shape, rank->rank) * tutti_type_size(shape->type)};
    tutti_status status = args->imports ? import_part(rank, request, args->imports[index], part)
                                        : allocate_part(rank, request, args->buffer, part);
    part->owner = serial_of(rank);
    args->buffer->pointers[index] = part->block.address;
    return status;
}

/* Most small buffers of a local communicator fit without waking the ranks' threads. */
static bool allocate_alone(tutti_comm *comm, tutti_buffer *buffer) {
    size_t bytes[TUTTI_MAX_NODE_RANKS];
    struct heap_block *blocks[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < comm->size; rank++) {
        bytes[rank] = shape_count(&buffer->shape, rank) * tutti_type_size(buffer->shape.type);
        blocks[rank] = &buffer->parts[rank].block;
    }
    return heap_allocate_for_all(comm, bytes, blocks);
}

static tutti_status make_parts(struct create_args *args) {
    tutti_comm *comm = args->comm;
    tutti_status status = TUTTI_OK;
    if (!comm->local || args->imports || !allocate_alone(comm, args->buffer))
        return comm_on_members(comm, make_part, args);
    for (int rank = 0; rank < comm->size && status == TUTTI_OK; rank++)
        status = make_part(args, rank);
    return status;
}

tutti_status buffer_refuse(tutti_comm *comm, tutti_status own_status, const char *what) {
    if (comm->local)
        return FAIL(own_status, "%s: %s", what, tutti_last_error());
    tutti_status status =
        heap_allocate(comm, (struct heap_request){own_status, what, 0}, &(struct heap_block){0});
    return status == TUTTI_OK ? own_status : status;
}

tutti_status buffer_create(tutti_comm *comm, struct heap_request request, const struct shape *shape,
                           void *const *imports, tutti_buffer **buffer) {
    struct create_args args = {comm, request.what, imports, NULL};
    tutti_status status = request.own_status;
    if (status == TUTTI_OK)
        status = allocate_handle(shape, comm_member(comm, 0)->rank, comm_member_count(comm),
                                 !imports, &args.buffer);
    if (status != TUTTI_OK)
        return buffer_refuse(comm, status, request.what);
    status = make_parts(&args);
    if (status == TUTTI_OK)
        *buffer = args.buffer;
    else
        buffer_release(args.buffer);
    return status;
}

tutti_status buffer_view(tutti_buffer *buffer, size_t offset, size_t count, tutti_buffer **view) {
    tutti_status status;
    tutti_buffer *made = NULL, *base = buffer->base;
    struct shape shape = buffer->shape;
    size_t element = tutti_type_size(shape.type);
    shape.kind = shape.kind == ROOTED ? ROOTED : DISTRIBUTED;
    shape.count = count;
    shape.counts = NULL;
    TRY(allocate_handle(&shape, buffer->first_rank, buffer->part_count, false, &made));
    buffer_retain(base);
    made->base = base;
    made->offset = buffer->offset + offset;
    for (int i = 0; i < made->part_count; i++) {
        struct part *part = &made->parts[i];
        size_t bytes = shape_count(&shape, made->first_rank + i) * element;
        *part = (struct part){base->parts[i].owner, .block = base->parts[i].block};
        TRY(tutti_memory_view(base->parts[i].memory, bytes > 0 ? made->offset * element : 0, bytes,
                              &part->memory));
        made->pointers[i] = bytes > 0 ? part->block.address + made->offset * element : NULL;
    }
    *view = made;
done:
    if (status != TUTTI_OK)
        buffer_release(made);
    return status;
}

void buffer_retain(tutti_buffer *buffer) {
    if (buffer)
        atomic_fetch_add(&buffer->references, 1);
}

/* Gives the base that the buffer held, if it was a view. Every part's work ends before any memory
   goes, since a rank of this process may use a peer's part through the peer's own mapping. */
static tutti_buffer *free_handle(tutti_buffer *buffer) {
    tutti_buffer *base = buffer->base == buffer ? NULL : buffer->base;
    for (int i = 0; i < buffer->part_count; i++) {
        tutti_memory_free(buffer->parts[i].memory);
        tutti_memory_free(buffer->parts[i].placeholder);
    }
    for (int i = 0; i < buffer->part_count && !base; i++)
        heap_release(&buffer->parts[i].block);
    holders_drop(&buffer->holders);
    return base;
}

void buffer_release(tutti_buffer *buffer) {
    while (buffer && atomic_fetch_sub(&buffer->references, 1) == 1)
        buffer = free_handle(buffer);
}
