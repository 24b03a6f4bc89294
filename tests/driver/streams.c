/* The order of work in streams, between streams and against the host. */
#include <unistd.h>

#include "fixture.h"

/* Long enough for work that is wrongly free to run to be seen running. */
static void sleep_briefly(void) {
    usleep(20000);
}

static void work_is_queued_in_order(void) {
    fixture_open();
    gate_close(gpu.stream);
    for (unsigned digit = 1; digit <= 5; digit++)
        append(gpu.stream, gpu.words, digit);
    sleep_briefly();
    REFUSED(NOT_READY, cuStreamQuery(gpu.stream));
    EQUAL(0, peek(gpu.words));
    gate_open();
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuStreamQuery(gpu.stream));
    EQUAL(12345, peek(gpu.words));
    fixture_close();
}

static void a_wait_keeps_the_record_that_it_saw(void) {
    fixture_open();
    CUstream idle;
    OK(cuStreamCreate(&idle, CU_STREAM_NON_BLOCKING));
    OK(cuEventQuery(gpu.event));
    OK(cuStreamWaitEvent(gpu.stream, gpu.event, 0));
    gate_close(gpu.stream);
    append(gpu.stream, gpu.words, 1);
    OK(cuEventRecord(gpu.event, gpu.stream));
    REFUSED(NOT_READY, cuEventQuery(gpu.event));
    OK(cuStreamWaitEvent(gpu.other_stream, gpu.event, 0));
    append(gpu.other_stream, gpu.words, 2);
    OK(cuEventRecord(gpu.event, idle));
    OK(cuEventSynchronize(gpu.event));
    sleep_briefly();
    gate_open();
    OK(cuStreamSynchronize(gpu.other_stream));
    EQUAL(12, peek(gpu.words));
    OK(cuStreamDestroy(idle));
    fixture_close();
}

static void work_outlives_its_stream(void) {
    fixture_open();
    CUstream stream;
    unsigned long long first = 0, second = 0;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamGetId(stream, &first));
    gate_close(stream);
    append(stream, gpu.words, 1);
    OK(cuEventRecord(gpu.event, stream));
    OK(cuStreamDestroy(stream));
    gate_open();
    OK(cuEventSynchronize(gpu.event));
    EQUAL(1, peek(gpu.words));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamGetId(stream, &second));
    EQUAL(true, first != second);
    OK(cuStreamDestroy(stream));
    fixture_close();
}

static void default_streams(void) {
    fixture_open();
    CUstream blocking;
    unsigned long long null_id = 0, legacy_id = 1, thread_id = 0;
    OK(cuStreamGetId(NULL, &null_id));
    OK(cuStreamGetId(CU_STREAM_LEGACY, &legacy_id));
    OK(cuStreamGetId(CU_STREAM_PER_THREAD, &thread_id));
    EQUAL(null_id, legacy_id);
    EQUAL(true, thread_id != legacy_id);
    CUcontext current = NULL, of_null = NULL, of_own = NULL;
    OK(cuCtxGetCurrent(&current));
    OK(cuStreamGetCtx(NULL, &of_null));
    OK(cuStreamGetCtx(gpu.stream, &of_own));
    EQUAL(true, of_null == current && of_own == current);
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    gate_close(blocking);
    append(blocking, gpu.words, 2);
    append(NULL, gpu.words, 3);
    append(CU_STREAM_PER_THREAD, gpu.words, 4);
    append(gpu.stream, gpu.words, 1);
    OK(cuStreamSynchronize(gpu.stream));
    sleep_briefly();
    gate_open();
    OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    EQUAL(1234, peek(gpu.words));
    OK(cuStreamDestroy(blocking));
    fixture_close();
}

static void double_word(void *word) {
    *(uint64_t *)word *= 2;
}

static void host_functions_and_copies(void) {
    fixture_open();
    uint64_t pageable = 3;
    OK(cuMemcpyAsync(gpu.words, (CUdeviceptr)&pageable, sizeof pageable, gpu.stream));
    pageable = 0; /* the copy has taken it already */
    OK(cuMemcpyAsync((CUdeviceptr)gpu.pinned, gpu.words, sizeof pageable, gpu.stream));
    OK(cuLaunchHostFunc(gpu.stream, double_word, gpu.pinned));
    append(gpu.stream, (CUdeviceptr)gpu.pinned, 1);
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuMemcpy((CUdeviceptr)&pageable, (CUdeviceptr)gpu.pinned, sizeof pageable));
    EQUAL(61, pageable);
    fixture_close();
}

static void waits_for_values(void) {
    fixture_open();
    const struct {
        unsigned condition;
        uint32_t value, holds, releases;
    } waits[] = {
        {CU_STREAM_WAIT_VALUE_GEQ, 1, UINT32_MAX, 2}, /* cyclic */
        {CU_STREAM_WAIT_VALUE_EQ, 5, 6, 5},
        {CU_STREAM_WAIT_VALUE_AND, 0x0c, 0x13, 0x04},
        {CU_STREAM_WAIT_VALUE_NOR, ~1U, 1, 2},
    };
    volatile uint32_t *word = (uint32_t *)gpu.pinned;
    for (unsigned i = 0; i < sizeof waits / sizeof *waits; i++) {
        *word = waits[i].holds;
        OK(cuStreamWaitValue32(gpu.stream, (CUdeviceptr)word, waits[i].value, waits[i].condition));
        OK(cuStreamWriteValue64(gpu.stream, gpu.words, i + 1, 0));
        sleep_briefly();
        EQUAL(i, peek(gpu.words));
        *word = waits[i].releases;
        OK(cuStreamSynchronize(gpu.stream));
        EQUAL(i + 1, peek(gpu.words));
    }
    fixture_close();
}

const struct test_case stream_cases[] = {
    CASE(work_is_queued_in_order),
    CASE(a_wait_keeps_the_record_that_it_saw),
    CASE(work_outlives_its_stream),
    CASE(default_streams),
    CASE(host_functions_and_copies),
    CASE(waits_for_values),
    {0},
};
