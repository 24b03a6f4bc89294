/* The device that owns some memory, as opposed to those that can address it. */
#ifndef DEVICE_POINTER_DEVICE_H
#define DEVICE_POINTER_DEVICE_H

#include <tutti/comm.h>

/* A CUDA ordinal, TUTTI_ANY_GPU for managed memory, or else TUTTI_HOST. It neither opens nor starts
   the driver, so a process that only uses the host can still fork. */
int pointer_device(const void *pointer);

#endif
