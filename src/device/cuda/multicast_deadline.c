/* Puts a timeout on the driver calls of multicast objects, which may wait for the fabric manager
   for ever. Nothing can interrupt one, so each runs on a thread that the caller can abandon. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/futex.h"
#include "base/thread.h"
#include "device/cuda/multicast.h"

#define CHECK_PERIOD (250 * MILLISECOND)

enum state { RUNNING, FINISHED, ABANDONED };

struct attempt {
    struct multicast_request request;
    tutti_multicast *object;
    bool holds_object;
    CUcontext context;      /* the caller's */
    _Atomic uint32_t state; /* the second to change it frees the attempt */
    tutti_status status;
    struct error error;
};

static atomic_int overdue_calls;

bool multicast_has_overdue_call(void) {
    return atomic_load(&overdue_calls) > 0;
}

static void end_attempt(struct attempt *attempt) {
    if (attempt->holds_object)
        tutti_multicast_release(attempt->object);
    free(attempt);
}

static void *attempt_main(void *argument) {
    struct attempt *attempt = argument;
    CUcontext popped;
    pthread_setname_np(pthread_self(), "tutti-multicast");
    /* Another thread's graph capture must not be disturbed. */
    cu.ThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    bool pushed = attempt->context && cu.CtxPushCurrent(attempt->context) == CUDA_SUCCESS;
    attempt->status = attempt->request.run(attempt->object, &attempt->request);
    attempt->error = error_save();
    if (pushed)
        cu.CtxPopCurrent(&popped);
    if (atomic_exchange(&attempt->state, FINISHED) == RUNNING) {
        futex_wake_all(&attempt->state);
    } else {
        end_attempt(attempt);
        atomic_fetch_sub(&overdue_calls, 1);
    }
    return NULL;
}

static tutti_status await_attempt(struct attempt *attempt, struct multicast_limit limit) {
    int64_t deadline = clock_now() + limit.timeout_ms * MILLISECOND;
    for (int64_t left; (left = deadline - clock_now()) > 0;) {
        futex_wait(&attempt->state, RUNNING, left < CHECK_PERIOD ? left : CHECK_PERIOD);
        if (atomic_load(&attempt->state) == FINISHED)
            return TUTTI_OK;
        tutti_status status = limit.check ? limit.check(limit.context) : TUTTI_OK;
        if (status != TUTTI_OK)
            return status;
    }
    return FAIL(TUTTI_ERR_TIMEOUT,
                "the driver did not %s within %" PRId64 " ms; check that every GPU has been added "
                "to the object, and that the fabric manager is running and knows them all",
                attempt->request.what, limit.timeout_ms);
}

/* Without a thread the request is not run, and *started is false. */
static tutti_status run(struct attempt model, struct multicast_limit limit, bool *started) {
    pthread_t thread;
    struct attempt *attempt = malloc(sizeof *attempt);
    *started = false;
    if (!attempt)
        return error_from_errno("allocate a driver call");
    *attempt = model;
    cu.CtxGetCurrent(&attempt->context);
    if (model.holds_object)
        tutti_multicast_retain(model.object);
    tutti_status status = thread_start(&thread, attempt_main, attempt);
    if ((*started = status == TUTTI_OK)) {
        status = await_attempt(attempt, limit);
        if (status != TUTTI_OK && atomic_exchange(&attempt->state, ABANDONED) == RUNNING) {
            atomic_fetch_add(&overdue_calls, 1);
            if (model.holds_object)
                atomic_store(&model.object->is_overdue, true);
            pthread_detach(thread);
            return status; /* NOLINT(clang-analyzer-unix.Malloc) */
        }
        pthread_join(thread, NULL);
        if ((status = attempt->status) != TUTTI_OK)
            error_restore(&attempt->error);
    }
    end_attempt(attempt);
    return status;
}

tutti_status multicast_run(tutti_multicast *object, struct multicast_request request) {
    bool started;
    if (atomic_load(&object->is_overdue))
        return FAIL(TUTTI_ERR_TIMEOUT,
                    "an earlier call on this multicast object timed out; it can only be released");
    return run((struct attempt){request, object, .holds_object = true}, object->limit, &started);
}

void multicast_run_last(tutti_multicast *object, struct multicast_request request) {
    struct error earlier = error_save();
    bool started;
    run((struct attempt){request, .object = object},
        (struct multicast_limit){.timeout_ms = object->limit.timeout_ms}, &started);
    if (!started)
        request.run(object, &request);
    error_restore(&earlier);
}
