/* The limit on resident blocks: per GPU, across a node's processes if they run under MPS. */
#ifndef SIM_RESIDENCY_H
#define SIM_RESIDENCY_H

#include <stdbool.h>

#include <cuda.h>

void residency_start(void);

/* Takes room for one block, if there is any, of a kernel of which an SM holds `blocks_per_sm`. */
bool residency_take(CUdevice device, unsigned blocks_per_sm);
void residency_return(CUdevice device, unsigned blocks_per_sm);

#endif
