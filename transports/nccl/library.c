/* Fetches NCCL's functions, and puts its errors into words. */
#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "loaded.h"

#define ADVICE "install NCCL 2.19 or later, or set TUTTI_NCCL_LIBRARY to its path"

enum { OLDEST_VERSION = 21900 };

tutti_status nccl_load(struct nccl_library *library) {
    char path[PATH_MAX];
    const char *missing = NULL;
    void *handle;
    if (nccl_open(path, &handle) != TUTTI_OK || nccl_rebind(handle) != TUTTI_OK)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s; " ADVICE, tutti_last_error());
#define RESOLVE(result, name, ...)                                                                 \
    if (!(library->name = dlsym(handle, "nccl" #name)))                                            \
        missing = "nccl" #name;
    NCCL_FUNCTIONS(RESOLVE)
    if (!library->GetVersion || library->GetVersion(&library->version) != NCCL_SUCCESS)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s is not NCCL; " ADVICE, path);
    if (library->version < OLDEST_VERSION)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s is NCCL " NCCL_VERSION_FORMAT "; " ADVICE, path,
                    NCCL_VERSION_PARTS(library->version));
    return missing ? FAIL(TUTTI_ERR_UNSUPPORTED, "%s lacks %s; " ADVICE, path, missing) : TUTTI_OK;
}

struct nccl_config nccl_config_of(bool blocking, int max_blocks) {
    const int unset = INT_MIN;
    return (struct nccl_config){.size = sizeof(struct nccl_config),
                                .magic = 0xcafebeef,
                                .version = OLDEST_VERSION,
                                .blocking = blocking,
                                .cluster_size = unset,
                                .min_ctas = unset,
                                .max_ctas = max_blocks > 0 ? max_blocks : unset,
                                .split_share = unset,
                                .traffic_class = unset};
}

tutti_status nccl_error(const struct nccl_library *library, int result, const char *function) {
    const char *detail = library->GetLastError(NULL);
    int length = (int)strcspn(detail, "\n");
    return FAIL(TUTTI_ERR_BACKEND, "%s failed: %s%s%.*s", function, library->GetErrorString(result),
                length ? ": " : "", length, detail);
}
