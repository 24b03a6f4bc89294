/* Opens NVML. */
#include "device/cuda/nvml.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

struct nvml nvml;

static bool is_open;

/* It stays open, since starting it again would slow down every split. */
static void open_library(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
#define NVML_RESOLVE(name, ...)                                                                    \
    if (!(nvml.name = dlsym(library, "nvml" #name)))                                               \
        return;
    NVML_FUNCTIONS(NVML_RESOLVE)
    is_open = nvml.Init_v2() == NVML_OK;
}

nvml_gpu *nvml_find(const char *bus_id) {
    static pthread_once_t opened = PTHREAD_ONCE_INIT;
    nvml_gpu *gpu;
    pthread_once(&opened, open_library);
    return is_open && nvml.DeviceGetHandleByPciBusId_v2(bus_id, &gpu) == NVML_OK ? gpu : NULL;
}
