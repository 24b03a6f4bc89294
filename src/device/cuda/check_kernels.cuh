/* The kernels of device/check_args.h. Each is one block, and may be launched early. */
#pragma once

#include <stddef.h>

#include "device/check_args.h"
#include "device/cuda/hold.cuh"

/* Not linear, so that different calls cannot add up to the right sum. It includes the call's
   number, so that stale data in a transport's buffers cannot either. */
DEVICE uint64_t check_word(uint64_t hash, uint64_t number) {
    uint64_t bits = hash + number * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 31) * UINT64_C(0xd1b54a32d192ed03);
    return bits ^ bits >> 29;
}

DEVICE void await_control_thread(const abort_page *abort_page) {
    uint64_t since = clock_ns();
    for (int round = 0; round < 2; round++)
        for (uint64_t clock = load_flag(&abort_page->clock);
             load_flag(&abort_page->clock) == clock && clock_ns() - since < STOPPED_PROCESS_NS;)
            sleep_briefly();
}

/* An aborted transport leaves garbage, here and possibly on the peers. A stopped process's streams
   keep running, but it learns of no failure until its control thread runs again, so a long call
   waits for that. */
DEVICE bool has_failed(const check_dev_comm &comm, bool pairwise, uint64_t started_at) {
    constexpr int64_t LAG_NS = 1'000'000'000;
    const volatile uint32_t &failed = comm.abort_page->failed;
    if (failed)
        return true;
    int64_t elapsed = (int64_t)(clock_ns() - started_at);
    if (elapsed < LAG_NS)
        return false;
    int64_t unseen = elapsed - (int64_t)load_flag(&comm.abort_page->running_ns[pairwise]);
    if (unseen > LAG_NS || unseen < -LAG_NS)
        await_control_thread(comm.abort_page);
    return failed;
}

/* One thread calls it, with the report's word if this call is the one that differs. */
DEVICE void fail_call(const check_dev_comm &comm, uint64_t *differs) {
    store_flag(&comm.state->has_failed, 1);
    *(volatile uint32_t *)&comm.abort_page->failed = 1;
    fence_system();
    if (differs)
        store_flag(differs, 1);
    hold_stream(comm.abort_page);
}

DEVICE void show_call(uint64_t *pair, uint64_t number, uint64_t hash) {
    store_flag_pair((ulonglong2 *)pair, {SLOW_WORD(number, hash), FLAG_OF(hash, number)});
}

DEVICE void begin_calls(const check_dev_comm &comm, uint64_t hash, uint64_t fusion) {
    check_state &state = *comm.state;
    uint64_t number = state.number + 1, word = check_word(hash + fusion, number);
    uint64_t has_failed = load_flag(&state.has_failed);
    state.words[0] = word + has_failed;
    state.number += FUSED_CALLS(fusion);
    state.started_at = clock_ns();
    state.expected_sum = word * comm.ranks;
    /* The abort page goes on showing the call that failed. */
    if (!has_failed)
        show_call(comm.abort_page->started, number, hash);
}

KERNEL(check_begin_collective, collective_check, CHECK_THREADS, 2) {
    await_earlier_kernels();
    if (threadIdx.x != 0)
        return;
    check_state &state = *args.comm.state;
    if (args.closes) {
        uint64_t word = check_word(0, state.number);
        state.words[0] = word + *(const volatile uint32_t *)&args.comm.abort_page->failed;
        state.expected_sum = word * args.comm.ranks;
        return;
    }
    begin_calls(args.comm, args.hash, 0);
}

KERNEL(check_begin_fusion, fusion_check, CHECK_THREADS, 2) {
    static_assert((int)FUSION_WORDS == (int)CHECK_THREADS);
    await_earlier_kernels();
    abort_page &page = *args.comm.abort_page;
    bool shows = !load_flag(&args.comm.state->has_failed);
    if (shows)
        store_flag(&page.fused_calls[threadIdx.x], args.calls[threadIdx.x]);
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    if (shows)
        show_call(page.fusion, args.comm.state->number + 1, args.fusion);
    /* Or else the host could take the first call for a lone one, and report a mismatch. */
    fence_system();
    begin_calls(args.comm, args.hash, args.fusion);
}

KERNEL(check_end_collective, collective_check, CHECK_THREADS, 2) {
    await_earlier_kernels();
    const check_dev_comm &comm = args.comm;
    check_state &state = *comm.state;
    bool failed = threadIdx.x == CHECK_THREADS - 1 && has_failed(comm, false, state.started_at);
    bool differs = false;
    for (unsigned i = threadIdx.x; i < args.words; i += CHECK_THREADS)
        differs |= state.words[i] != (i == 0 ? state.expected_sum : 0);
    if (!__syncthreads_or(failed || differs)) {
        if (threadIdx.x == 0 && !args.data_follows)
            store_flag(&comm.abort_page->ended, state.number);
        return;
    }
    failed = __syncthreads_or(failed);
    if (threadIdx.x != 0)
        return;
    if (!failed) {
        store_flag(&comm.report->closes, args.closes);
        store_flag(&comm.report->expected_sum, state.expected_sum);
    }
    for (unsigned i = 0; !failed && i < args.words; i++)
        store_flag(&comm.report->sums[i], state.words[i]);
    fail_call(comm, failed ? nullptr : &comm.report->collective_differs);
}

DEVICE void begin_transfer(const check_dev_comm &comm, const checked_transfer &transfer) {
    transfer_labels &labels = *transfer.labels;
    uint64_t poison = transfer.sends ? load_flag(&comm.state->has_failed) : 0;
    for (int i = 0; i < LABEL_WORDS; i++) {
        store_flag(&labels.own[i], transfer.own[i] + poison);
        if (!transfer.sends)
            store_flag(&labels.received[i], 0);
    }
    store_flag(&labels.peer, transfer.peer);
    store_flag(&labels.started_at, clock_ns());
}

DEVICE bool label_differs(const checked_transfer &transfer) {
    uint64_t differences = 0;
    for (int i = 0; i < LABEL_WORDS && !transfer.sends; i++)
        differences |= load_flag(&transfer.labels->received[i]) ^ transfer.own[i];
    return differences != 0;
}

DEVICE void check_transfers(const transfer_check &args) {
    await_earlier_kernels();
    const checked_transfer *own = threadIdx.x < args.count ? &args.transfers[threadIdx.x] : nullptr;
    if (!args.is_end) {
        if (own)
            begin_transfer(args.comm, *own);
        return;
    }
    bool failed = threadIdx.x == CHECK_THREADS - 1 &&
                  has_failed(args.comm, true, load_flag(&args.transfers[0].labels->started_at));
    if (!__syncthreads_or((own && label_differs(*own)) || failed)) {
        if (own)
            store_flag(&own->labels->started_at, 0);
        return;
    }
    failed = __syncthreads_or(failed);
    if (threadIdx.x == 0)
        fail_call(args.comm, failed ? nullptr : &args.comm.report->transfer_differs);
}

struct alignas(transfer_check) few_transfers {
    char bytes[offsetof(transfer_check, transfers) + FEW_TRANSFERS * sizeof(checked_transfer)];
};

KERNEL(check_few_transfers, few_transfers, CHECK_THREADS, 2) {
    check_transfers(*(const transfer_check *)args.bytes);
}

KERNEL(check_many_transfers, transfer_check, CHECK_THREADS, 2) {
    check_transfers(args);
}
