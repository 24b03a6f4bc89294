/* A test is a function that every rank runs, each in its own process. It becomes one cmocka
   case per rank count. Processes and communicators are slow to make on a GPU, so they are kept from
   one test to the next where the tests allow it. */
#ifndef SUPPORT_TEST_H
#define SUPPORT_TEST_H

#include "support/check.h"
#include "support/options.h"
#include "support/rank.h"

enum test_flag {
    HOST_ONLY = 1 << 0,
    GPU_ONLY = 1 << 1, /* real or simulated */
    SIM_ONLY = 1 << 2,
    LONG = 1 << 3,     /* skipped without --long */
    LIGHT = 1 << 4,    /* also part of --light */
    NO_COMM = 1 << 5,  /* rank->comm starts as NULL */
    OWN_COMM = 1 << 6, /* a new communicator, which the test may break */
    /* New processes, which the test may change or kill, and which must then exit cleanly. */
    OWN_PROCESSES = 1 << 7,
    LONG_ON_SIM = 1 << 8,
    BEYOND_NCCL = 1 << 9, /* skipped with --nccl */
    CAPTURES = 1 << 10,   /* skipped with --staged, as BEYOND_NCCL is */
    NOT_UNDER_MPI = 1 << 11,
    DIRECT_ONLY = 1 << 12, /* skipped where a plug-in or MPI may carry the calls */
};

enum { EACH_SIZE = 0, RANDOM_SIZE = -1 };

struct test {
    const char *name;
    void (*body)(struct rank *rank);
    int ranks; /* a count, EACH_SIZE of --ranks, or a RANDOM_SIZE up to their largest */
    unsigned flags;
    const char *settings; /* the test's environment, as "NAME=value NAME=value" */
    const void *data;     /* for the body, as rank->data; it must be static */
    /* With OWN_PROCESSES: runs before the process opens the CUDA driver. */
    void (*prepare)(struct rank *rank);
    /* If it is set, the test exists only where this holds. */
    bool (*applies)(void);
    /* Each rank's node, as a hexadecimal digit. Such a test exists only in a cluster of 12 nodes.
     */
    const char *nodes;
};

#define ON_NODES(name, body, layout, ...)                                                          \
    { name, body, sizeof layout - 1, .nodes = layout, __VA_ARGS__ }

/* Deep enough that nodes 9 to 11 reach node 0 only through node 1. */
#define TWELVE_NODES "0123456789ab"

/* Settings that force the pipelined path, in many steps even for small calls. */
#define PIPELINED "TUTTI_ONE_SHOT_LIMIT=0 TUTTI_CHUNK_SIZE=4K TUTTI_MAX_BLOCKS=2"

/* Limits so low that a random program switches algorithm at most calls. */
#define MIXED                                                                                      \
    "TUTTI_ONE_SHOT_LIMIT=256 TUTTI_STAGED_ONE_SHOT_LIMIT=3K TUTTI_CHUNK_SIZE=8K "                 \
    "TUTTI_MAX_BLOCKS=3"

/* With OWN_PROCESSES. Streams that share one of the GPU's hardware queues can hold each other up,
   and under MPS a process has few by default. */
#define INDEPENDENT_STREAMS "CUDA_DEVICE_MAX_CONNECTIONS=16"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* A whole test program. `tables` ends with NULL, and each table with a test that has no name. */
int tests_main(const char *name, const struct test *const *tables, int argc, char **argv);

#endif
