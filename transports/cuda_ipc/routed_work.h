/* The arguments of the kernels that move a routed call's data. */
#ifndef CUDA_IPC_ROUTED_WORK_H
#define CUDA_IPC_ROUTED_WORK_H

#include "device/dev_comm.h"
#include "device/routed_args.h"

struct routed_launch {
    struct dev_comm comm;
    struct routed_args call;
    struct round_layout layout; /* before it is fitted to the plan */
    uint64_t hash;
    uint32_t share_bytes; /* of a staging buffer, for each sender; 0 if the receivers pull */
};

#endif
