/* The end of a kernel whose call has failed. */
#pragma once

#include "device/abort_page.h"
#include "device/cuda/ptx.cuh"

/* For a wait that the control thread ends within seconds, unless its job is suspended. */
constexpr uint64_t STOPPED_PROCESS_NS = 30 * 86'400'000'000'000;

/* Blocks the stream, so that its later work does not run on the failed call's garbage, for as long
   as the abort page asks. One thread calls it. A GPU fault is the only way to make a
   synchronisation fail. */
DEVICE void hold_stream(abort_page *abort_page) {
    store_flag(&abort_page->stream_failed, 1);
    fence_system();
    for (uint64_t since = clock_ns(), holds; (holds = load_flag(&abort_page->holds));
         sleep_briefly()) {
        uint64_t waited = clock_ns() - since;
        if (holds & HOLD_FOR_CALLER && waited > load_flag(&abort_page->hold_ns))
            fail_context();
        if (holds == HOLD_FOR_PEERS && waited > STOPPED_PROCESS_NS)
            return;
    }
}
