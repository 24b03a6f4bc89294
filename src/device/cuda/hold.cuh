/* The end of a kernel whose call has failed. */
#pragma once

#include "device/cuda/ptx.cuh"
#include "device/watch.h"

/* For a wait that the watchdog ends within seconds, unless its job is suspended. */
constexpr uint64_t STOPPED_PROCESS_NS = 30 * 86'400'000'000'000;

/* Keeps the stream's later work from running on the call's garbage, for as long as the watch asks.
   One thread calls it. A fault is the only way to fail a synchronisation. */
DEVICE void hold_stream(watch *watch) {
    store_flag(&watch->stream_failed, 1);
    fence_system();
    for (uint64_t since = clock_ns(), holds; (holds = load_flag(&watch->holds)); sleep_briefly()) {
        uint64_t waited = clock_ns() - since;
        if (holds & HOLD_FOR_CALLER && waited > load_flag(&watch->hold_ns))
            fail_context();
        if (holds == HOLD_FOR_PEERS && waited > STOPPED_PROCESS_NS)
            return;
    }
}
