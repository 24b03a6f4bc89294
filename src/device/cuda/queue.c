/* Keeps each of a communicator's queues in order across streams.

   An event is recorded after every launch, not only when the stream changes: by then the old stream
   may be destroyed, or capturing. Captures have events of their own, since their work can depend on
   nothing outside them. */
#include "base/error.h"
#include "base/handle.h"
#include "base/numbers.h"
#include "device/cuda/device.h"

tutti_status cuda_capture_of(CUstream stream, struct capture *capture) {
    *capture = (struct capture){0};
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    /* Every use of a stream starts here, and the driver would follow this one as an address. */
    if (handle_is(stream, HANDLE_HOST_STREAM))
        return FAIL(TUTTI_ERR_ARGUMENT, "the stream is a host stream, and a GPU needs a CUDA one");
    tutti_status status = CU(StreamGetCaptureInfo, stream, &state, &id, NULL, NULL, NULL);
    capture->active = state != CU_STREAM_CAPTURE_STATUS_NONE;
    capture->id = capture->active ? id : 0;
    return status;
}

static tutti_status check_context(struct device *device, tutti_stream stream) {
    CUcontext context;
    tutti_status status = CU(StreamGetCtx, stream, &context);
    if (status == TUTTI_OK && context != cuda_device_of(device)->gpu->context)
        return FAIL(TUTTI_ERR_ARGUMENT, "the stream does not belong to the primary context of %s",
                    device->name);
    return status;
}

tutti_status cuda_stream_check(struct device *device, tutti_stream stream, tutti_stream leader) {
    tutti_status status;
    struct capture own, leaders;
    TRY(cuda_capture_of(stream, &own));
    TRY(check_context(device, stream));
    if (stream == leader)
        return TUTTI_OK;
    TRY(cuda_capture_of(leader, &leaders));
    if (own.active != leaders.active || own.id != leaders.id)
        return FAIL(TUTTI_ERR_USAGE, "a communicator's streams in one group must all belong to the "
                                     "same graph capture, or to none");
done:
    return status;
}

tutti_status cuda_stream_join(struct device *device, tutti_stream waiter, tutti_stream awaited) {
    CUevent event = cuda_device_of(device)->join;
    tutti_status status = CU(EventRecord, event, awaited);
    return status == TUTTI_OK ? CU(StreamWaitEvent, waiter, event, 0) : status;
}

static tutti_status take_free_mark(struct queue_ends *ends, struct mark **taken) {
    struct mark *mark = ends->marks;
    while (mark->queues > 0)
        mark++;
    *taken = mark;
    return mark->event ? TUTTI_OK : CU(EventCreate, &mark->event, CU_EVENT_DISABLE_TIMING);
}

tutti_status cuda_queue_begin(struct device *base, tutti_stream stream,
                              const struct queue_set *queues) {
    struct cuda_device *device = cuda_device_of(base);
    tutti_status status;
    struct capture capture;
    TRY(cuda_capture_of(stream, &capture));
    unsigned long long place = capture.id;
    /* By id, because a new stream may get a destroyed one's handle. */
    if (!capture.active)
        TRY(CU(StreamGetId, stream, &place));
    if (capture.active || place + 1 != device->checked_stream)
        TRY(check_context(base, stream));
    device->checked_stream = capture.active ? 0 : place + 1;
    base->is_capturing = capture.active;
    device->open_ends = capture.active ? &device->captured : &device->eager;
    TRY(take_free_mark(device->open_ends, &device->open_mark));
    device->open_mark->place = place;
    const struct mark *awaited = NULL;
    FOR_EACH_QUEUE(kind, peer, queues) {
        const struct mark *mark = device->open_ends->of[kind][peer];
        if (mark && mark != awaited && (mark->place == place) == capture.active) {
            TRY(CU(StreamWaitEvent, stream, mark->event, 0));
            awaited = mark;
        }
    }
done:
    return status;
}

tutti_status cuda_queue_end(struct device *base, tutti_stream stream,
                            const struct queue_set *queues) {
    struct cuda_device *device = cuda_device_of(base);
    /* The work is already queued, so this can no longer be a mere refusal. */
    if (CU(EventRecord, device->open_mark->event, stream) != TUTTI_OK)
        return TUTTI_ERR_BACKEND;
    FOR_EACH_QUEUE(kind, peer, queues) {
        struct mark **end = &device->open_ends->of[kind][peer];
        if (*end)
            (*end)->queues--;
        *end = device->open_mark;
        (*end)->queues++;
    }
    return TUTTI_OK;
}

tutti_status cuda_queue_poll(struct device *base) {
    struct queue_ends *ends = &cuda_device_of(base)->eager;
    for (struct mark *mark = ends->marks; mark < ends->marks + COUNT_OF(ends->marks) && mark->event;
         mark++) {
        CUresult result = mark->queues > 0 ? cu.EventQuery(mark->event) : CUDA_SUCCESS;
        if (result != CUDA_SUCCESS)
            return cuda_progress(result, "cuEventQuery");
    }
    return TUTTI_OK;
}

static void destroy_event(CUevent event) {
    if (event)
        cu.EventDestroy(event);
}

void cuda_queue_close(struct device *base) {
    struct cuda_device *device = cuda_device_of(base);
    destroy_event(device->join);
    for (size_t i = 0; i < COUNT_OF(device->eager.marks); i++) {
        destroy_event(device->eager.marks[i].event);
        destroy_event(device->captured.marks[i].event);
    }
}
