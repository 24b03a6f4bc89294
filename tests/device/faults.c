/* Each call of the simulated driver fails in turn. The driver checks at exit that nothing leaked.
 */
#include "device/suite.h"
#include "support/cusim.h"

enum { BYTES = 64 };

struct things {
    tutti_device *device;
    tutti_stream stream;
    tutti_event *event;
    tutti_memory *pinned, *pooled, *plain;
};

#define STEP(call)                                                                                 \
    if ((call) != TUTTI_OK)                                                                        \
    return false

static bool pass_along(struct things *made, int ordinal, const char *sent, char *received) {
    STEP(tutti_device_open(ordinal, &made->device));
    tutti_stream own = tutti_device_stream(made->device);
    STEP(tutti_stream_create(made->device, &made->stream));
    STEP(tutti_event_create(made->device, &made->event));
    STEP(tutti_memory_allocate_pinned(made->device, BYTES, &made->pinned));
    STEP(tutti_memory_allocate_async(made->device, BYTES, made->stream, &made->pooled));
    STEP(tutti_memory_allocate(made->device, BYTES, &made->plain));
    STEP(tutti_memory_upload(made->pinned, 0, sent, BYTES));
    STEP(tutti_memory_copy(made->pooled, 0, made->pinned, 0, BYTES, own));
    STEP(tutti_memory_copy(made->plain, 0, made->pooled, 0, BYTES, made->stream));
    STEP(tutti_event_record(made->event, own));
    STEP(tutti_memory_download(received, made->plain, 0, BYTES));
    return true;
}

static void each_call_fails(struct rank *rank) {
    for (long nth = 1;; nth++) {
        struct things made = {0};
        char sent[BYTES] = {(char)nth}, received[BYTES] = {(char)~nth};
        CUSIM(cusim_fail_call)(nth);
        const bool passed = pass_along(&made, rank->device, sent, received);
        const char *failed = CUSIM(cusim_failed_call)();
        CUSIM(cusim_fail_call)(0);
        CHECK_THAT(passed ? received[0] == sent[0] : failed != NULL, "with call %ld failing", nth);
        CHECK_OK(tutti_memory_free_async(made.pooled, made.stream));
        CHECK_OK(tutti_memory_free(made.plain));
        CHECK_OK(tutti_memory_free(made.pinned));
        CHECK_OK(tutti_event_destroy(made.event));
        CHECK_OK(tutti_stream_destroy(made.device, made.stream));
        tutti_device_close(made.device);
        CHECK_STATUS(tutti_device_synchronize(made.device), TUTTI_ERR_ARGUMENT);
        if (!failed) {
            CHECK(nth > 50);
            return;
        }
    }
}

const struct test fault_tests[] = {
    {"each driver call fails", each_call_fails, 1, .flags = SIM_ONLY | NO_COMM | OWN_PROCESSES},
    {0},
};
