/* Counts what kernels and copies move between GPUs, and to and from the host. */
#ifndef SIM_TRAFFIC_H
#define SIM_TRAFFIC_H

#include <stdbool.h>

#include "settings.h"
#include "sim/kernel/abi.h"

/* A thread's phase rises at a flag store to another GPU, and again at its next flag load from any
   GPU. So each round is two phases. A barrier gives a block's threads the highest of theirs. */
void traffic_note_access(int device, const void *address, size_t size, enum kernel_access access,
                         unsigned *phase);

void traffic_note_copy(uintptr_t to, uintptr_t from, size_t size);

void traffic_note_switch(int sending_gpu, size_t size);

/* With the highest phase of the kernel's threads. */
void traffic_note_kernel(unsigned phase);

#endif
