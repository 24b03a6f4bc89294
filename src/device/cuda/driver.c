/* Opens the CUDA driver. */
#include "device/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "base/descriptors.h"
#include "base/error.h"
#include "base/numbers.h"

struct driver cu;

static char load_failure[ERROR_TEXT_SIZE];

struct function {
    const char *name;
    int version;
    void *member;
};

#define DRIVER_ROW(name, version) {"cu" #name, version, &cu.name},

/* Returns the name of the first that is missing, or NULL. */
static const char *fetch_each(PFN_cuGetProcAddress_v12000 fetch, const struct function *functions,
                              size_t count) {
    for (size_t i = 0; i < count; i++) {
        void **member = functions[i].member;
        if (fetch(functions[i].name, member, functions[i].version,
                  CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) != CUDA_SUCCESS ||
            !*member)
            return functions[i].name;
    }
    return NULL;
}

static tutti_status fetch_functions(void *library) {
    static const struct function needed[] = {DRIVER_FUNCTIONS(DRIVER_ROW)},
                                 multicast[] = {MULTICAST_FUNCTIONS(DRIVER_ROW)},
                                 green[] = {GREEN_FUNCTIONS(DRIVER_ROW){0}};
    PFN_cuGetProcAddress_v12000 fetch =
        (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (!fetch)
        return FAIL(TUTTI_ERR_NO_DEVICE, "the CUDA driver is older than 12.1; update it");
    /* The toolkit's stub library opens, but resolves nothing. */
    const char *missing = fetch_each(fetch, needed, COUNT_OF(needed));
    if (missing)
        return FAIL(TUTTI_ERR_NO_DEVICE,
                    "libcuda.so.1 has no %s: it is the toolkit's stub, not a CUDA driver", missing);
    cu.has_multicast = !fetch_each(fetch, multicast, COUNT_OF(multicast));
    cu.has_green_contexts = !fetch_each(fetch, green, COUNT_OF(green) - 1);
    return TUTTI_OK;
}

/* The library is never closed: the driver's threads outlive its users. */
static void open_library(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        snprintf(load_failure, sizeof load_failure, "there is no CUDA driver (%s)", dlerror());
    else if (fetch_functions(library) != TUTTI_OK)
        snprintf(load_failure, sizeof load_failure, "%s", tutti_last_error());
}

tutti_status driver_load(void) {
    static pthread_once_t opened = PTHREAD_ONCE_INIT;
    descriptors_reserve_standard();
    pthread_once(&opened, open_library);
    if (load_failure[0])
        return FAIL(TUTTI_ERR_NO_DEVICE, "%s", load_failure);
    if (CU(Init, 0) != TUTTI_OK)
        return FAIL(TUTTI_ERR_NO_DEVICE, "no GPU can be used: %s", tutti_last_error());
    return TUTTI_OK;
}
