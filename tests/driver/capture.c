/* Stream capture, what it forbids, and the replay of graphs. */
#include <pthread.h>

#include <cuda.h>
#include <cudaTypedefs.h>

#include "fixture.h"

static void begin(CUstreamCaptureMode mode) {
    OK(cuStreamBeginCapture(gpu.stream, mode));
}

static CUresult end_and_discard(CUstream stream) {
    CUgraph graph = NULL;
    CUresult result = cu.cuStreamEndCapture(stream, &graph);
    if (graph)
        OK(cuGraphDestroy(graph));
    return result;
}

#define ENDS_WITH(result) EQUAL(result, end_and_discard(gpu.stream))
#define ENDS_INVALIDATED() ENDS_WITH(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)

static CUstreamCaptureStatus status_of(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    OK(cuStreamIsCapturing(stream, &status));
    return status;
}

static void follow(CUstream follower, CUstream leader) {
    OK(cuEventRecord(gpu.event, leader));
    OK(cuStreamWaitEvent(follower, gpu.event, 0));
}

static void replay_with_fork_and_join(void) {
    fixture_open();
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    append(gpu.stream, gpu.words, 1);
    follow(gpu.other_stream, gpu.stream);
    EQUAL(CU_STREAM_CAPTURE_STATUS_ACTIVE, status_of(gpu.other_stream));
    append(gpu.other_stream, gpu.words, 2);
    follow(gpu.stream, gpu.other_stream);
    append(gpu.stream, gpu.words, 3);
    OK(cuStreamEndCapture(gpu.stream, &graph));
    EQUAL(CU_STREAM_CAPTURE_STATUS_NONE, status_of(gpu.other_stream));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    OK(cuCtxSynchronize());
    EQUAL(0, peek(gpu.words));
    OK(cuGraphLaunch(executable, gpu.stream));
    append(gpu.stream, gpu.words, 9);
    OK(cuGraphLaunch(executable, gpu.stream));
    OK(cuGraphLaunch(executable, gpu.other_stream)); /* follows the launch before it */
    OK(cuGraphExecDestroy(executable));
    OK(cuStreamSynchronize(gpu.other_stream));
    EQUAL(1239123123, peek(gpu.words));
    fixture_close();
}

static void beginnings_and_ends(void) {
    fixture_open();
    FAILS(cuStreamBeginCapture(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ENDS_WITH(CUDA_ERROR_ILLEGAL_STATE);
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    REFUSED(ILLEGAL_STATE, cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    follow(gpu.other_stream, gpu.stream);
    append(gpu.other_stream, gpu.words, 1);
    ENDS_WITH(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    fixture_close();
}

static cuuint64_t capture_id_of(CUstream stream) {
    PFN_cuStreamGetCaptureInfo_v11030 get_info = NULL;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    OK(cuGetProcAddress("cuStreamGetCaptureInfo", (void **)&get_info, 11030,
                        CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL));
    EQUAL(CUDA_SUCCESS, get_info(stream, &status, &id, NULL, NULL, NULL));
    EQUAL(CU_STREAM_CAPTURE_STATUS_ACTIVE, status);
    return id;
}

static void an_id_names_one_capture(void) {
    fixture_open();
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    cuuint64_t first = capture_id_of(gpu.stream);
    follow(gpu.other_stream, gpu.stream);
    EQUAL(first, capture_id_of(gpu.other_stream));
    ENDS_WITH(CUDA_SUCCESS); /* a fork without work needs no join */
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    EQUAL(true, capture_id_of(gpu.stream) != first);
    ENDS_WITH(CUDA_SUCCESS);
    fixture_close();
}

static void a_capturing_stream_cannot_be_observed(void) {
    fixture_open();
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    REFUSED(STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(gpu.stream));
    EQUAL(CU_STREAM_CAPTURE_STATUS_INVALIDATED, status_of(gpu.stream));
    REFUSED(STREAM_CAPTURE_INVALIDATED, cuMemsetD8Async(gpu.words, 0, 8, gpu.stream));
    ENDS_INVALIDATED();
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    REFUSED(STREAM_CAPTURE_UNSUPPORTED, cuCtxSynchronize());
    ENDS_INVALIDATED();
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    unsigned long long id;
    REFUSED(STREAM_CAPTURE_UNSUPPORTED, cuStreamGetId(gpu.stream, &id));
    ENDS_INVALIDATED();
    fixture_close();
}

static void events_stay_on_their_side(void) {
    fixture_open();
    OK(cuEventRecord(gpu.event, gpu.other_stream));
    OK(cuEventSynchronize(gpu.event));
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    REFUSED(STREAM_CAPTURE_ISOLATION, cuStreamWaitEvent(gpu.stream, gpu.event, 0));
    ENDS_INVALIDATED();
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(cuEventRecord(gpu.event, gpu.stream));
    REFUSED(CAPTURED_EVENT, cuEventQuery(gpu.event));
    ENDS_INVALIDATED();
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(cuEventRecord(gpu.event, gpu.stream));
    ENDS_WITH(CUDA_SUCCESS);
    FAILS(cuEventQuery(gpu.event));
    FAILS(cuStreamWaitEvent(gpu.stream, gpu.event, 0));
    follow(gpu.other_stream, gpu.stream); /* a new record makes it usable again */
    fixture_close();
}

static void the_legacy_stream_during_a_capture(void) {
    fixture_open();
    CUstream blocking;
    CUstreamCaptureStatus status;
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    EQUAL(CU_STREAM_CAPTURE_STATUS_NONE, status_of(NULL));
    append(NULL, gpu.words, 1);
    ENDS_WITH(CUDA_SUCCESS);
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    OK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REFUSED(STREAM_CAPTURE_IMPLICIT, cuStreamIsCapturing(NULL, &status));
    EQUAL(CU_STREAM_CAPTURE_STATUS_ACTIVE, status_of(blocking));
    REFUSED(STREAM_CAPTURE_IMPLICIT, cuMemsetD8Async(gpu.words, 0, 8, NULL));
    EQUAL(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, end_and_discard(blocking));
    OK(cuStreamDestroy(blocking));
    fixture_close();
}

static CUresult allocate_and_free(void) {
    void *pinned;
    CUresult result = cu.cuMemHostAlloc(&pinned, 8, 0);
    return result == CUDA_SUCCESS ? cu.cuMemFreeHost(pinned) : result;
}

static CUresult query_event(void) {
    return cu.cuEventQuery(gpu.event);
}

static CUresult wait_for_other_stream(void) {
    return cu.cuStreamSynchronize(gpu.other_stream);
}

static struct attempt {
    CUresult (*call)(void);
    CUstreamCaptureMode mode;
    CUresult result;
} attempt;

static void *make_attempt(void *unused) {
    CUstreamCaptureMode mode = attempt.mode;
    cu.cuCtxSetCurrent(gpu.context);
    cu.cuThreadExchangeStreamCaptureMode(&mode);
    attempt.result = attempt.call();
    cu.cuThreadExchangeStreamCaptureMode(&mode);
    return unused;
}

static void check_modes(CUresult (*unsafe_call)(void)) {
    enum {
        GLOBAL = CU_STREAM_CAPTURE_MODE_GLOBAL,
        LOCAL = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        RELAXED = CU_STREAM_CAPTURE_MODE_RELAXED
    };
    const struct {
        unsigned capture_mode, caller_mode;
        bool other_thread, allowed;
    } rows[] = {
        {GLOBAL, GLOBAL, false, false}, {GLOBAL, RELAXED, false, true},
        {LOCAL, GLOBAL, false, false},  {RELAXED, GLOBAL, false, true},
        {GLOBAL, GLOBAL, true, false},  {GLOBAL, LOCAL, true, true},
        {LOCAL, GLOBAL, true, true},
    };
    fixture_open();
    OK(cuEventRecord(gpu.event, gpu.other_stream));
    OK(cuEventSynchronize(gpu.event));
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        begin(rows[i].capture_mode);
        attempt = (struct attempt){unsafe_call, rows[i].caller_mode, CUDA_ERROR_UNKNOWN};
        pthread_t thread;
        if (!rows[i].other_thread)
            make_attempt(NULL);
        else if (pthread_create(&thread, NULL, make_attempt, NULL) == 0)
            pthread_join(thread, NULL);
        EQUAL(rows[i].allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
              attempt.result);
        ENDS_WITH(rows[i].allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
    fixture_close();
}

static void allocation_is_unsafe(void) {
    check_modes(allocate_and_free);
}

static void an_event_query_is_unsafe(void) {
    check_modes(query_event);
}

static void a_stream_wait_is_unsafe(void) {
    check_modes(wait_for_other_stream);
}

const struct test_case capture_cases[] = {
    CASE(replay_with_fork_and_join), CASE(beginnings_and_ends),
    CASE(an_id_names_one_capture),   CASE(a_capturing_stream_cannot_be_observed),
    CASE(events_stay_on_their_side), CASE(the_legacy_stream_during_a_capture),
    CASE(allocation_is_unsafe),      CASE(an_event_query_is_unsafe),
    CASE(a_stream_wait_is_unsafe),   {0},
};
