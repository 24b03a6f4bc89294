/* NVTX ranges in the domain "Tutti", for tools such as Nsight Systems. */
#ifndef DEVICE_NVTX_H
#define DEVICE_NVTX_H

#include <stdbool.h>

/* Whether a tool has been injected into this process. The others need that. */
bool nvtx_is_enabled(void);

void nvtx_push(const char *name);
void nvtx_pop(void);

#endif
