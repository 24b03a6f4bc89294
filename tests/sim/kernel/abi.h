/* What the simulated driver and a shared object of kernels know of each other. */
#ifndef SIM_KERNEL_ABI_H
#define SIM_KERNEL_ABI_H

#include <stddef.h>
#include <stdint.h>

enum kernel_access {
    KERNEL_LOAD_FLAG,
    KERNEL_STORE_FLAG,
    KERNEL_LOAD_DATA,
    KERNEL_STORE_DATA,
    KERNEL_STORE_SCRATCH
};

enum { KERNEL_SHARED_BYTES = 16 << 10, KERNEL_MOST_COPIES = 8 };

struct kernel_index {
    unsigned x;
};

/* The indices are those of the running thread. Any of the functions may switch to another. */
struct kernel_runtime {
    struct kernel_index thread, block, block_size, grid_size;
    void *shared; /* the block's shared memory */
    int (*barrier)(int vote);
    uint32_t (*shuffle)(uint32_t value, unsigned from_lane);
    void (*sync_warps)(unsigned barrier, unsigned warps);
    void (*pause)(void);
    void (*fail_context)(void);
    void (*before_access)(const void *address, size_t size, enum kernel_access access);
    void (*after_flag_store)(void);
    /* The memory behind a multicast address, in the switch's order. Gives the number of copies. */
    int (*find_copies)(const void *address, size_t size, enum kernel_access access, void **copies);
    uint64_t (*clock_ns)(void);
};

/* Each kernel exports one of these as cusim_kernel_NAME. */
struct kernel_info {
    void (*run)(const struct kernel_runtime *runtime, const void *args);
    size_t args_size;
    unsigned max_threads, blocks_per_sm;
};

#endif
