/* NVTX ranges in the domain "Tutti", for tools such as Nsight Systems. */
#ifndef DEVICE_NVTX_H
#define DEVICE_NVTX_H

#include <stdbool.h>

/* Whether a profiler has been injected into this process. Call the others only if so. */
bool nvtx_is_enabled(void);

void nvtx_push(const char *name);
void nvtx_pop(void);

#endif
