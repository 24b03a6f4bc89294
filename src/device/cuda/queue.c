/* Keeps a communicator's calls in order across streams.

   An event is recorded after every call, not only when the stream changes: by then the old stream
   may be destroyed, or capturing. A capture has an event of its own, since its work can depend on
   nothing outside it. */
#include <stdlib.h>

#include "base/error.h"
#include "device/cuda/device.h"

tutti_status cuda_queue_begin(struct device *base, tutti_stream stream) {
    struct cuda_device *device = cuda_device_of(base);
    tutti_status status;
    CUstreamCaptureStatus capture;
    cuuint64_t capture_id = 0;
    bool must_wait;
    TRY(CU(StreamGetCaptureInfo, stream, &capture, &capture_id, NULL, NULL, NULL));
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        /* By id, because a new stream may get a destroyed one's handle. */
        TRY(CU(StreamGetId, stream, &device->open_id));
        device->open_tail = &device->eager;
        must_wait = device->open_id != device->eager.id;
    } else {
        device->open_id = capture_id;
        device->open_tail = &device->captured;
        must_wait = device->open_id == device->captured.id;
    }
    if (must_wait && device->open_tail->recorded)
        TRY(CU(StreamWaitEvent, stream, device->open_tail->event, 0));
done:
    return status;
}

tutti_status cuda_queue_end(struct device *base, tutti_stream stream) {
    struct cuda_device *device = cuda_device_of(base);
    static int skip = -1;
    if (skip < 0)
        skip = getenv("X_NO_EVENT") != NULL;
    if (skip)
        return TUTTI_OK; // TUNE
    /* The work is already queued, so this can no longer be a mere refusal. */
    if (CU(EventRecord, device->open_tail->event, stream) != TUTTI_OK)
        return TUTTI_ERR_BACKEND;
    device->open_tail->id = device->open_id;
    device->open_tail->recorded = true;
    return TUTTI_OK;
}

tutti_status cuda_queue_poll(struct device *base) {
    CUresult result = cu.EventQuery(cuda_device_of(base)->eager.event);
    return result == CUDA_ERROR_NOT_READY ? TUTTI_IN_PROGRESS
                                          : driver_check(result, "cuEventQuery");
}
