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

static const struct nccl_control *control_of_double(void) {
    const struct nccl_control *control = symbol_of("../sim/libnccl.so.2", "nccl_control");
    CHECK(control);
    return control;
}

static void a_group_is_whole(struct rank *rank) {
    enum { CALLS = 8, COUNT = 100 };
    ncclComm_t comm = join(rank);
    int *values = ramp_create(rank->index, (size_t)CALLS * COUNT);
    const int before = control_of_double()->launches;
    NCCL(ncclGroupStart());
    for (int *own = values; own < values + (size_t)CALLS * COUNT; own += COUNT)
        NCCL(ncclAllReduce(own, own, COUNT, ncclInt, ncclSum, comm, rank->stream));
    NCCL(ncclGroupEnd());
    CHECK(control_of_double()->launches == before + 1);
    check_ramp(rank, values, 1, 2, (size_t)CALLS * COUNT);
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(values);
}

static void check_config(const char *expected) {
    const char *given = control_of_double()->config;
    CHECK_THAT(strcmp(given, expected) == 0, "NCCL was given %s", given);
}

static void the_config_is_passed_on(struct rank *rank) {
    static const char all[] = "netName=AWS Libfabric minCTAs=3 cgaClusterSize=0 trafficClass=0 "
                              "collnetEnable=1 CTAPolicy=1 nvlsCTAs=4 nChannelsPerNetPeer=2";
    char name[] = "AWS Libfabric";
    ncclComm_t comms[3];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER, plain = config;
    config.netName = name;
    config.minCTAs = 3;
    config.maxCTAs = 5;
    config.cgaClusterSize = config.trafficClass = 0;
    config.collnetEnable = config.CTAPolicy = 1;
    config.nvlsCTAs = 4;
    config.nChannelsPerNetPeer = 2;
    NCCL(ncclCommInitRankConfig(&comms[0], rank->size, share_id(rank), rank->index, &config));
    check_config(all);
    CHECK(control_of_double()->max_ctas == 5);
    name[0] = '\0';
    NCCL(ncclCommSplit(comms[0], 0, rank->index, &comms[1], &plain));
    check_config("netName=");
    NCCL(ncclCommSplit(comms[0], 0, rank->index, &comms[2], NULL));
    check_config(all);
    for (int i = 3; i-- > 0;)
        NCCL(ncclCommDestroy(comms[i]));
}

/* Collectives and transfers each have a communicator of NCCL's. The integer average and the
   alltoall in place pair the caller's memory with Tutti's, which is not registered. */
static void registrations_are_passed_on(struct rank *rank) {
    enum { COUNT = 1 << 15, BYTES = COUNT * sizeof(int), EACH = 2 };
    ncclComm_t comm = join(rank);
    const struct nccl_control *control = control_of_double();
    ncclWindow_t window;
    void *data, *handle;
    NCCL(ncclMemAlloc(&data, BYTES));
    ramp_fill(data, 2 * rank->index, COUNT);
    NCCL(ncclCommRegister(comm, data, BYTES, &handle));
    CHECK(control->registered == EACH);
    NCCL(ncclAllReduce(data, data, COUNT, ncclInt, ncclAvg, comm, rank->stream));
    check_ramp(rank, data, 1, 1, COUNT);
    NCCL(ncclAlltoAll(data, data, COUNT / 2, ncclInt, comm, rank->stream));
    for (size_t share = 0; share < COUNT; share += COUNT / 2)
        check_ramp(rank, (int *)data + share, 1 + rank->index * COUNT / 2, 1, COUNT / 2);
    NCCL(ncclCommDeregister(comm, handle));
    GIVES(ncclCommDeregister(comm, handle), ncclInvalidUsage);
    CHECK(control->registered == 0);
    NCCL(ncclCommWindowRegister(comm, data, BYTES, &window, 0));
    CHECK(control->registered == EACH);
    NCCL(ncclCommWindowDeregister(comm, window));
    CHECK(control->registered == 0);
    NCCL(ncclCommWindowRegister(comm, data, BYTES, &window, 0));
    NCCL(ncclCommRegister(comm, data, BYTES, &handle));
    NCCL(ncclCommDestroy(comm));
    CHECK(control->registered == 0);
    rank_barrier(rank);
    NCCL(ncclMemFree(data));
}

/* NCCL itself would stall. */
static void one_end_is_registered(struct rank *rank) {
    enum { COUNT = 1 << 15 };
    ncclComm_t comm = join(rank);
    int *values = ramp_create(rank->index, COUNT);
    void *handle = NULL;
    if (rank->index == 0)
        NCCL(ncclCommRegister(comm, values, sizeof(int[COUNT]), &handle));
    for (int sender = 0; sender < 2; sender++) {
        ramp_fill(values, 10 * sender + rank->index, COUNT);
        NCCL(rank->index == sender ? ncclSend(values, COUNT, ncclInt, !sender, comm, rank->stream)
                                   : ncclRecv(values, COUNT, ncclInt, sender, comm, rank->stream));
        check_ramp(rank, values, 11 * sender, 1, COUNT);
    }
    NCCL(ncclCommDeregister(comm, handle));
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(values);
}

#define UNDERLYING .flags = BASE_FLAGS | SIM_ONLY | OWN_PROCESSES, .prepare = need_nccl

const struct test underlying_nccl_tests[] = {
    {"underlying NCCL: the NCCL on the library path", on_the_library_path, 2, UNDERLYING},
    {"underlying NCCL: the NCCL that the program has opened", already_loaded, 2, UNDERLYING},
    {"underlying NCCL: never the drop-in", never_itself, 2, UNDERLYING},
    {"underlying NCCL: NCCL_COMM_ID is the drop-in's alone", meeting_at_an_address, 2, UNDERLYING},
    {"underlying NCCL: it gets a group whole", a_group_is_whole, 2, UNDERLYING},
    {"underlying NCCL: it gets the config", the_config_is_passed_on, 2, UNDERLYING},
    {"underlying NCCL: it gets the registrations", registrations_are_passed_on, 2, UNDERLYING},
    {"underlying NCCL: one end of a transfer is registered", one_end_is_registered, 2, UNDERLYING},
    {0},
};
