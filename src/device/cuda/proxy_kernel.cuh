/* The kernel that holds a batch's place in its stream, and copies for the proxy thread: see
   core/net/proxy.h. It is one block. */
#pragma once

#include "device/cuda/access.cuh"
#include "device/cuda/hold.cuh"
#include "device/local_args.h"

/* No copy if the communicator fails first. The control thread times the call, and so ends this. */
DEVICE proxy_copy await_copy(const proxy_args &args, uint64_t served) {
    constexpr unsigned SPINS_PER_CHECK = 16;
    constexpr uint64_t SPIN_NS = 2'000'000;
    const proxy_mailbox &mailbox = *args.mailbox;
    const uint64_t since = clock_ns();
    for (unsigned spins = 1; load_flag_acquire(&mailbox.posted) == served; spins++) {
        spin_pause();
        if (spins % SPINS_PER_CHECK != 0)
            continue;
        const uint64_t waited = clock_ns() - since;
        if (load_flag(&args.abort_page->aborted) || waited > STOPPED_PROCESS_NS)
            return {};
        if (waited > SPIN_NS)
            sleep_briefly();
    }
    return {load_flag(&mailbox.copy.to), load_flag(&mailbox.copy.from),
            load_flag(&mailbox.copy.bytes)};
}

/* Loads cross PCIe, so each thread keeps several in flight. */
DEVICE void copy_with_block(char *to, const char *from, int bytes) {
    constexpr int PACKS = 8, ROW = LOCAL_THREADS * sizeof(uint4);
    for (int at = (int)(threadIdx.x * sizeof(uint4)); at < bytes; at += PACKS * ROW) {
        uint4 packs[PACKS];
        load_packs(
            packs, PACKS, [&](int i) { return from + at + i * ROW; },
            [&](int i) { return bytes - at - i * ROW; });
#pragma unroll
        for (int i = 0; i < PACKS; i++)
            store_pack(to + at + i * ROW, packs[i], bytes - at - i * ROW);
    }
}

KERNEL(local_proxy, proxy_args, LOCAL_THREADS, 2) {
    proxy_mailbox &mailbox = *args.mailbox;
    proxy_copy &shared = block_shared<proxy_copy>();
    uint64_t served = 0;
    if (threadIdx.x == 0) {
        served = load_flag(&mailbox.posted);
        store_flag(&mailbox.number, load_flag(args.number));
        fence_system();
        store_flag(&mailbox.work, args.work);
    }
    for (;;) {
        if (threadIdx.x == 0)
            shared = await_copy(args, served);
        __syncthreads();
        const proxy_copy copy = shared;
        if (copy.bytes == 0)
            return;
        copy_with_block((char *)copy.to, (const char *)copy.from, (int)copy.bytes);
        __syncthreads();
        if (threadIdx.x == 0) {
            /* Pairs with the thread's acquire load of `served`. */
            fence_system();
            store_flag(&mailbox.served, ++served);
        }
    }
}
