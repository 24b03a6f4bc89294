/* Fetches NCCL's functions, and puts its errors into words. */
#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "loaded.h"

#define ADVICE "install NCCL 2.19 or later, or set TUTTI_NCCL_LIBRARY to its path"

enum { OLDEST_VERSION = 21900, CONFIG_VERSION = 22800, UNSET = INT_MIN };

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

static int or_unset(int value) {
    return value < 0 ? UNSET : value;
}

/* TUTTI_MAX_BLOCKS may have lowered the limit, and NCCL refuses a minimum above it. */
struct nccl_config nccl_config_of(const tutti_nccl_config *given, bool blocking, int max_blocks) {
    int min_ctas = max_blocks > 0 && max_blocks < given->min_ctas ? max_blocks : given->min_ctas;
    return (struct nccl_config){.size = sizeof(struct nccl_config),
                                .magic = 0xcafebeef,
                                .version = CONFIG_VERSION,
                                .blocking = blocking,
                                .cluster_size = or_unset(given->cga_cluster_size),
                                .min_ctas = or_unset(min_ctas),
                                .max_ctas = max_blocks > 0 ? max_blocks : UNSET,
                                .net_name = given->net_name,
                                .split_share = UNSET,
                                .traffic_class = or_unset(given->traffic_class),
                                .collnet_enable = or_unset(given->collnet_enable),
                                .cta_policy = or_unset(given->cta_policy),
                                .shrink_share = UNSET,
                                .nvls_ctas = or_unset(given->nvls_ctas),
                                .channels_per_net_peer = or_unset(given->channels_per_net_peer),
                                .nvlink_centric = UNSET};
}

tutti_status nccl_error(const struct nccl_library *library, int result, const char *function) {
    const char *detail = library->GetLastError(NULL);
    int length = (int)strcspn(detail, "\n");
    return FAIL(TUTTI_ERR_BACKEND, "%s failed: %s%s%.*s", function, library->GetErrorString(result),
                length ? ": " : "", length, detail);
}
