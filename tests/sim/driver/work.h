/* One piece of work for a GPU, as a stream queues it and a graph stores it. */
#ifndef SIM_WORK_H
#define SIM_WORK_H

#include <stdbool.h>

#include "context.h"
#include "kernel/abi.h"

enum work_kind {
    WORK_NOTHING,
    WORK_ALLOCATE,
    WORK_FREE, /* this kind and those before it take no time */
    WORK_KERNEL,
    WORK_COPY,
    WORK_FILL,
    WORK_WAIT,
    WORK_HOST_FUNCTION,
};

struct launch {
    const struct kernel_info *kernel;
    char name[64];
    unsigned blocks, threads, blocks_per_sm;
    unsigned sms; /* that it may use */
};

struct work {
    enum work_kind kind;
    struct context *context;
    /* A kernel's arguments, or a copy's staged source. Whoever keeps the work copies them. */
    void *payload;
    size_t payload_size;
    union {
        struct launch launch;
        struct {
            uintptr_t to, from;
            size_t size;
        } copy;
        struct {
            uintptr_t address;
            uint64_t value;
            size_t width;
            size_t count;       /* WORK_FILL */
            unsigned condition; /* WORK_WAIT */
        } word;
        struct {
            CUhostFn function;
            void *argument;
        } host;
        struct region *region;
    };
};

/* With a payload of its own, for the caller to free. */
struct work work_clone(const struct work *work);

/* What a time slice of some work achieved, from least to most. */
enum progress { PROGRESS_NONE, PROGRESS_UNKNOWN, PROGRESS_MADE, PROGRESS_DONE };

/* A time slice of a copy, a fill or a wait. It leaves in `work` what remains to be done. */
enum progress transfer_step(struct work *work);

#endif
