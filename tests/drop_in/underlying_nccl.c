/* Which NCCL carries the calls beneath the drop-in. Outside the cluster, the transport is forced.
   One double is on LD_LIBRARY_PATH, and another in the folder `wheel`. */
#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "drop_in/suite.h"
#include "sim/nccl/control.h"
#include "support/cluster.h"

enum { DOUBLES_VERSION = 23203 };

/* The text lasts until the next call. */
static const char *near_program(const char *name) {
    static char path[PATH_MAX + 64];
    char own[PATH_MAX];
    CHECK(realpath("/proc/self/exe", own));
    snprintf(path, sizeof path, "%s/%s", dirname(own), name);
    return path;
}

/* NULL if it is not loaded. */
static void *symbol_of(const char *library, const char *name) {
    void *handle = dlopen(near_program(library), RTLD_LAZY | RTLD_NOLOAD);
    return handle ? dlsym(handle, name) : NULL;
}

static void need_nccl(struct rank *rank) {
    if (cluster_ranks() == 0)
        CHECK(setenv("TUTTI_TRANSPORTS", "nccl", true) == 0);
}

static void check_nccl_used(struct rank *rank, const char *used, const char *unused) {
    ncclComm_t comm = join(rank);
    check_works(rank, comm, rank->index, rank->size);
    const struct nccl_control *control = symbol_of(used, "nccl_control");
    CHECK(control && control->reductions > 0 && !symbol_of(unused, "nccl_control"));
    NCCL(ncclCommDestroy(comm));
}

static void on_the_library_path(struct rank *rank) {
    check_nccl_used(rank, "../sim/libnccl.so.2", "wheel/libnccl.so.2");
}

static int version_within(const char *how) {
    int (*ask)(void) = (int (*)(void))symbol_of("wheel/libnccl.so.2", how);
    CHECK(ask);
    return ask();
}

static void already_loaded(struct rank *rank) {
    CHECK(dlopen(near_program("wheel/libnccl.so.2"), RTLD_LAZY | RTLD_GLOBAL));
    CHECK(version_within("version_by_pointer") != DOUBLES_VERSION);
    check_nccl_used(rank, "wheel/libnccl.so.2", "../sim/libnccl.so.2");
    CHECK(version_within("version_by_call") == DOUBLES_VERSION);
    CHECK(version_within("version_by_pointer") == DOUBLES_VERSION);
}

static void never_itself(struct rank *rank) {
    ncclComm_t comm;
    CHECK(setenv("TUTTI_NCCL_LIBRARY", near_program("../../src/clients/nccl"), true) == 0);
    GIVES(ncclCommInitRank(&comm, rank->size, share_id(rank), rank->index), ncclInvalidUsage);
    SAYS("is Tutti's drop-in");
}

#define UNDERLYING .flags = BASE_FLAGS | SIM_ONLY | OWN_PROCESSES, .prepare = need_nccl

const struct test underlying_nccl_tests[] = {
    {"underlying NCCL: the NCCL on the library path", on_the_library_path, 2, UNDERLYING},
    {"underlying NCCL: the NCCL that the program has opened", already_loaded, 2, UNDERLYING},
    {"underlying NCCL: never the drop-in", never_itself, 2, UNDERLYING},
    {0},
};
