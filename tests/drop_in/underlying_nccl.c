/* Which NCCL carries the calls beneath the drop-in. Outside the cluster, the transport is forced.
   One double is on LD_LIBRARY_PATH, and another in the folder `wheel`. */
#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/* Outside the cluster no port is opened, and the number only tells this run from others. */
static void meeting_at_an_address(struct rank *rank) {
    char address[32] = "10.77.0.2:29400";
    if (cluster_ranks() == 0) {
        snprintf(address, sizeof address, "[::1]:%d", 1 + getppid() % UINT16_MAX);
        CHECK(setenv("TUTTI_SOCKET_IFNAME", "lo", true) == 0);
    }
    CHECK(setenv("NCCL_COMM_ID", address, true) == 0);
    ncclComm_t comms[3];
    ncclUniqueId id;
    for (int i = 0; i < 2; i++) {
        NCCL(ncclGetUniqueId(&id));
        NCCL(ncclCommInitRank(&comms[i], rank->size, id, rank->index));
    }
    NCCL(ncclCommSplit(comms[0], 0, rank->index, &comms[2], NULL));
    for (int i = 3; i-- > 0;) {
        check_works(rank, comms[i], rank->index, rank->size);
        NCCL(ncclCommDestroy(comms[i]));
    }
    static const char *const bad[] = {
        "::1", "127.0.0.1", ":1", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:1x", "[]:1"};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        CHECK(setenv("NCCL_COMM_ID", bad[i], true) == 0);
        GIVES(ncclGetUniqueId(&id), ncclInvalidArgument);
        SAYS("is not HOST:PORT");
    }
}

#define UNDERLYING .flags = BASE_FLAGS | SIM_ONLY | OWN_PROCESSES, .prepare = need_nccl

const struct test underlying_nccl_tests[] = {
    {"underlying NCCL: the NCCL on the library path", on_the_library_path, 2, UNDERLYING},
    {"underlying NCCL: the NCCL that the program has opened", already_loaded, 2, UNDERLYING},
    {"underlying NCCL: never the drop-in", never_itself, 2, UNDERLYING},
    {"underlying NCCL: NCCL_COMM_ID is the drop-in's alone", meeting_at_an_address, 2, UNDERLYING},
    {0},
};
