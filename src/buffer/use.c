/* Uses of tracked memory: acquire, release, and the copies made of them. */
#include "base/error.h"
#include "buffer/allocation.h"
#include "buffer/memory.h"

static struct access access_of(const struct range_use *use) {
    return (struct access){use->range.offset, use->range.offset + use->range.bytes, use->writes};
}

static bool is_tracked(const struct range_use *use) {
    return use->range.allocation && use->range.bytes > 0;
}

tutti_status ranges_acquire(const struct range_use *uses, size_t count,
                            const struct stream_ref *ref) {
    tutti_status status = TUTTI_OK;
    for (const struct range_use *use = uses; use < uses + count && status == TUTTI_OK; use++)
        if (is_tracked(use))
            status = tracker_await(&use->range.allocation->tracker, access_of(use), ref);
    return status;
}

tutti_status ranges_release(const struct range_use *uses, size_t count,
                            const struct stream_ref *ref) {
    tutti_status status = TUTTI_OK;
    struct sync_point *point = NULL;
    if (stream_ref_is_caller(ref))
        return TUTTI_OK;
    uint64_t number = tracker_next_number();
    for (const struct range_use *use = uses; use < uses + count; use++) {
        if (!is_tracked(use))
            continue;
        if (!point)
            TRY(sync_point_record(ref, &point));
        TRY(tracker_add(&use->range.allocation->tracker, access_of(use), number, point));
    }
done:
    sync_point_release(point);
    /* The work is queued already. If it cannot be tracked, it is safe only once it has run. */
    if (status != TUTTI_OK && !ref->identity.capture)
        status = stream_ref_finish(ref, true);
    return status;
}

typedef tutti_status ranges_step(const struct range_use *, size_t, const struct stream_ref *);

static tutti_status step_on_handles(ranges_step *step, const struct memory_use *uses, size_t count,
                                    tutti_device *device, tutti_stream stream) {
    tutti_status status;
    struct range_use ranges[MAX_MEMORY_USES];
    struct stream_ref ref;
    for (size_t i = 0; i < count; i++) {
        ranges[i] = (struct range_use){.writes = uses[i].access == TUTTI_WRITE};
        if (uses[i].memory)
            TRY(range_of(uses[i].memory, "the memory", &ranges[i].range));
    }
    TRY(stream_ref_on(device, stream, &ref));
    TRY(step(ranges, count, &ref));
done:
    return status;
}

tutti_status memory_acquire(const struct memory_use *uses, size_t count, tutti_device *device,
                            tutti_stream stream) {
    return step_on_handles(ranges_acquire, uses, count, device, stream);
}

tutti_status memory_release(const struct memory_use *uses, size_t count, tutti_device *device,
                            tutti_stream stream) {
    return step_on_handles(ranges_release, uses, count, device, stream);
}

static struct device *gpu_of(const struct side *side) {
    const struct allocation *allocation = side->range.allocation;
    return allocation && range_is_on_gpu(&side->range) ? allocation->device->base : NULL;
}

static struct copy_request request_of(const struct side *to, const struct side *from,
                                      size_t bytes) {
    return (struct copy_request){side_address(to), side_address(from), bytes, gpu_of(to),
                                 gpu_of(from)};
}

/* A GPU's own memory counts most, and then memory that it pinned. */
static int priority_of(const struct side *side) {
    if (!side->range.allocation)
        return 0;
    return gpu_of(side) ? 3 : device_is_host(side->range.allocation->device) ? 1 : 2;
}

static tutti_device *device_between(const struct side *to, const struct side *from) {
    return (priority_of(from) > priority_of(to) ? from : to)->range.allocation->device;
}

tutti_status sides_copy(struct side to, struct side from, size_t bytes, tutti_stream stream) {
    tutti_status status;
    struct stream_ref ref;
    struct copy_request request = request_of(&to, &from, bytes);
    struct range_use uses[] = {{to.range, true}, {from.range, false}};
    TRY(stream_ref_find(device_between(&to, &from), stream, &ref));
    if (device_is_host(ref.device) && (request.to_device || request.from_device))
        return FAIL(TUTTI_ERR_DEVICE_MISMATCH, "a host stream cannot copy the memory of %s",
                    device_between(&to, &from)->base->name);
    if (bytes == 0)
        return TUTTI_OK;
    TRY(ranges_acquire(uses, 2, &ref));
    TRY(DEVICE_DO(ref.device, copy, &request, stream));
    TRY(ranges_release(uses, 2, &ref));
done:
    return status;
}

tutti_status sides_copy_now(struct side to, struct side from, size_t bytes) {
    tutti_status status;
    struct copy_request request = request_of(&to, &from, bytes);
    struct range_use uses[] = {{to.range, true}, {from.range, false}};
    if (bytes == 0)
        return TUTTI_OK;
    TRY(ranges_acquire(uses, 2, &(struct stream_ref){0}));
    struct device *gpu = request.to_device ? request.to_device : request.from_device;
    TRY((gpu ? gpu->ops->work : &host_work_ops)->copy_now(gpu, &request));
done:
    return status;
}
