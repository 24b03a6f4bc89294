/* Keeps each of a communicator's queues in order across streams.

   An event is recorded after every launch, not only when the stream changes: by then the old stream
   may be destroyed, or capturing. Queues that end together share that event, until a capture
   returns one an event of its own: see replay_order.h. */
#include "base/error.h"
#include "base/handle.h"
#include "base/numbers.h"
#include "device/cuda/device.h"
#include "device/cuda/green.h"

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

static tutti_status find_gpu(CUcontext context, CUdevice *handle) {
    tutti_status status = CU(CtxPushCurrent, context);
    if (status != TUTTI_OK)
        return status;
    status = CU(CtxGetDevice, handle);
    cu.CtxPopCurrent(&context);
    return status;
}

static tutti_status check_context(struct device *device, tutti_stream stream) {
    tutti_status status;
    struct gpu *gpu = cuda_device_of(device)->gpu;
    CUcontext context;
    CUdevice handle;
    unsigned multiprocessors;
    TRY(CU(StreamGetCtx, stream, &context));
    if (context == gpu->context)
        return TUTTI_OK;
    TRY(green_multiprocessors(stream, &multiprocessors));
    TRY(find_gpu(context, &handle));
    if (multiprocessors == 0 || handle != gpu->handle)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "the stream does not belong to the primary context of %s, or to one of its "
                    "green contexts",
                    device->name);
    gpu->has_green_streams = true;
done:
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

static tutti_status take_free_end_event(struct cuda_device *device) {
    struct end_event *end = device->end_events;
    while (end->queues > 0)
        end++;
    device->open_end = end;
    return end->watched.event ? TUTTI_OK : cuda_watched_open(&device->base, &end->watched);
}

static void move_end(struct queue *queue, struct end_event *end) {
    if (queue->end)
        queue->end->queues--;
    queue->end = end;
    if (end)
        end->queues++;
}

static tutti_status begin_captured(struct cuda_device *device, CUstream stream, cuuint64_t id,
                                   const struct queue_set *queues) {
    tutti_status status;
    TRY(check_context(&device->base, stream));
    FOR_EACH_QUEUE(kind, peer, queues) {
        struct queue *queue = &device->queues[kind][peer];
        if (!queue->replays)
            TRY(replay_order_open(&device->base, queue->end ? queue->end->watched.event : NULL,
                                  &queue->replays));
        rank_set_add(&device->captured.peers[kind], peer);
        move_end(queue, NULL);
        TRY(replay_order_begin(queue->replays, stream, id));
    }
done:
    return status;
}

static tutti_status begin_eager(struct cuda_device *device, CUstream stream,
                                const struct queue_set *queues) {
    tutti_status status;
    unsigned long long id; /* since a new stream may get a destroyed one's handle */
    TRY(CU(StreamGetId, stream, &id));
    if (id + 1 != device->checked_stream)
        TRY(check_context(&device->base, stream));
    device->checked_stream = id + 1;
    TRY(take_free_end_event(device));
    device->open_end->stream = id;
    const struct end_event *awaited = NULL;
    FOR_EACH_QUEUE(kind, peer, queues) {
        const struct queue *queue = &device->queues[kind][peer];
        if (queue->replays) {
            TRY(CU(StreamWaitEvent, stream, replay_order_event(queue->replays), 0));
        } else if (queue->end && queue->end != awaited && queue->end->stream != id) {
            TRY(CU(StreamWaitEvent, stream, queue->end->watched.event, 0));
            awaited = queue->end;
        }
    }
done:
    return status;
}

tutti_status cuda_queue_begin(struct device *base, tutti_stream stream,
                              const struct queue_set *queues) {
    struct capture capture;
    tutti_status status = cuda_capture_of(stream, &capture);
    if (status != TUTTI_OK)
        return status;
    base->is_capturing = capture.active;
    return capture.active ? begin_captured(cuda_device_of(base), stream, capture.id, queues)
                          : begin_eager(cuda_device_of(base), stream, queues);
}

tutti_status cuda_queue_end(struct device *base, tutti_stream stream,
                            const struct queue_set *queues) {
    struct cuda_device *device = cuda_device_of(base);
    struct end_event *end = device->open_end;
    tutti_status status = TUTTI_OK;
    FOR_EACH_QUEUE(kind, peer, queues) {
        struct queue *queue = &device->queues[kind][peer];
        if (base->is_capturing) {
            TRY(replay_order_end(queue->replays, stream));
        } else if (queue->replays) {
            TRY(CU(EventRecord, replay_order_event(queue->replays), stream));
        } else {
            if (end->queues == 0)
                TRY(CU(EventRecord, end->watched.event, stream));
            move_end(queue, end);
        }
    }
done:
    /* The work is already queued, so an error is fatal. */
    return status == TUTTI_OK ? TUTTI_OK : TUTTI_ERR_BACKEND;
}

static tutti_status poll_event(CUevent event) {
    return cuda_progress(cu.EventQuery(event), "cuEventQuery");
}

tutti_status cuda_queue_poll(struct device *base) {
    struct cuda_device *device = cuda_device_of(base);
    tutti_status status = TUTTI_OK;
    for (size_t i = 0; i < COUNT_OF(device->end_events) && device->end_events[i].watched.event; i++)
        if (device->end_events[i].queues > 0)
            TRY(poll_event(device->end_events[i].watched.event));
    FOR_EACH_QUEUE(kind, peer, &device->captured) {
        TRY(poll_event(replay_order_event(device->queues[kind][peer].replays)));
    }
done:
    return status;
}

void cuda_queue_close(struct device *base) {
    struct cuda_device *device = cuda_device_of(base);
    cu.EventDestroy(device->join);
    for (size_t i = 0; i < COUNT_OF(device->end_events) && device->end_events[i].watched.event; i++)
        cuda_watched_close(&device->end_events[i].watched);
    FOR_EACH_QUEUE(kind, peer, &device->captured) {
        replay_order_close(device->queues[kind][peer].replays);
    }
}
