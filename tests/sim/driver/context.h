/* Devices and their primary contexts. */
#ifndef SIM_CONTEXT_H
#define SIM_CONTEXT_H

#include <stdatomic.h>

#include <cuda.h>

#include "settings.h"

enum { MAX_THREADS_PER_BLOCK = 1024, MAX_THREADS_PER_SM = 2048, MAX_BLOCKS_PER_SM = 32 };

struct context {
    CUdevice device;
    int references;
    unsigned peers; /* a bit for each device with peer access to it */
    atomic_bool has_faulted;
    char green; /* its address is the handle of any green context, which acts as this one */
};

/* Of a wait or a query. After a fault the context's work never runs, and all of them fail. */
static inline CUresult context_outcome(const struct context *context, CUresult otherwise) {
    return context->has_faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : otherwise;
}

static inline bool device_exists(CUdevice device) {
    return device >= 0 && device < settings.device_count;
}

static inline bool device_reaches(CUdevice from, CUdevice to) {
    return settings.reaches[settings.gpu_of_device[from]][settings.gpu_of_device[to]];
}

struct context *context_current(void);
CUresult context_check_current(void);
int context_report_leaks(void);

#endif
