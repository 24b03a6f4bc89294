/* Stubs for NVTX in a build without its headers. */
#include "device/nvtx.h"

bool nvtx_is_enabled(void) {
    return false;
}

void nvtx_push(const char *name) {}

void nvtx_pop(void) {}
