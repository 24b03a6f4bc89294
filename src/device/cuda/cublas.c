/* cuBLAS, opened at run time. Its functions give 0 for success. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/work.h"

enum { CUBLAS_ALLOCATION_FAILED = 3, REASON_SIZE = 200 };

static struct {
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, CUstream stream);
} cublas;

static bool fetch_functions(void *library) {
    *(void **)&cublas.create = dlsym(library, "cublasCreate_v2");
    *(void **)&cublas.destroy = dlsym(library, "cublasDestroy_v2");
    *(void **)&cublas.set_stream = dlsym(library, "cublasSetStream_v2");
    if (!cublas.create || !cublas.destroy || !cublas.set_stream)
        cublas.create = NULL;
    return cublas.create;
}

/* `reason` gets the loader's error for the first name, which may exist but fail to load. */
static bool open_by_name(int flags, char reason[REASON_SIZE]) {
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL | flags);
        if (library && fetch_functions(library))
            return true;
        if (i == 0) {
            const char *message = dlerror();
            snprintf(reason, REASON_SIZE, "%s", message ? message : "it is not cuBLAS");
        }
        if (library)
            dlclose(library);
    }
    return false;
}

/* A handle works only with the copy that made it, so one that the program has comes first. */
static tutti_status load(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char reason[REASON_SIZE];
    pthread_mutex_lock(&lock);
    bool found = cublas.create || fetch_functions(RTLD_DEFAULT) ||
                 open_by_name(RTLD_NOLOAD, reason) || open_by_name(0, reason);
    pthread_mutex_unlock(&lock);
    if (!found)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "cannot open libcublas.so.13 or .12 (%s); link the program to it, or add its "
                    "folder to LD_LIBRARY_PATH",
                    reason);
    return TUTTI_OK;
}

static tutti_status check(int result, const char *function) {
    if (result == 0)
        return TUTTI_OK;
    return FAIL(result == CUBLAS_ALLOCATION_FAILED ? TUTTI_ERR_NO_MEMORY : TUTTI_ERR_BACKEND,
                "%s failed with cuBLAS status %d", function, result);
}

tutti_status cuda_cublas_create(struct device *device, tutti_stream stream, void **handle) {
    tutti_status status;
    void *created;
    IN_CONTEXT(device);
    TRY(load());
    TRY(check(cublas.create(&created), "cublasCreate"));
    status = check(cublas.set_stream(created, stream), "cublasSetStream");
    if (status == TUTTI_OK)
        *handle = created;
    else
        cublas.destroy(created);
done:
    return status;
}

tutti_status cuda_cublas_destroy(struct device *device, void *handle) {
    IN_CONTEXT(device);
    return check(cublas.destroy(handle), "cublasDestroy");
}
