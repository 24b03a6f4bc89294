/* Finds the device that owns a pointer, if the process has already loaded the driver. */
#include "device/pointer_device.h"

#include <cuda.h>
#include <dlfcn.h>

#include "base/numbers.h"

int pointer_device(const void *pointer) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return TUTTI_HOST;
    __typeof__(cuPointerGetAttributes) *ask = dlsym(library, "cuPointerGetAttributes");
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0, is_managed = 0;
    int ordinal = 0;
    void *values[] = {&type, &is_managed, &ordinal};
    bool known = ask && ask(COUNT_OF(names), names, values, (CUdeviceptr)pointer) == CUDA_SUCCESS;
    dlclose(library);
    if (known && is_managed)
        return TUTTI_ANY_GPU;
    return known && type == CU_MEMORYTYPE_DEVICE ? ordinal : TUTTI_HOST;
}
