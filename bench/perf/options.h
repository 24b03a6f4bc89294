/* What the command line asks for. docs/benchmark.md describes it. */
#ifndef PERF_OPTIONS_H
#define PERF_OPTIONS_H

#include <tutti/mixed.h>

#include "collectives.h"

/* A type, operation or root that stands for each in turn. In `random`, a value that is drawn. */
enum { ALL = -1 };

enum blocking { NOT_BLOCKING, TIMED_BARRIER, NO_BARRIER, UNTIMED_BARRIER };
enum placements { ONLY_OUT_OF_PLACE, BOTH_PLACEMENTS, ONLY_IN_PLACE }; /* of --in-place */
enum memory { ANY_MEMORY, HOST_MEMORY, CUDA_MEMORY };
enum peer { NO_PEER, PEER_MPI, PEER_NCCL, PEER_COPY };
enum sharing { PLAIN, REGISTERED, OWNED }; /* the values of -R */
enum mode { COLLECTIVE, RANDOM, BANDWIDTH, ALLOCATION, COMMUNICATORS };
enum { RANDOM_MAX_OFFSET = 15 /* elements */, RANDOM_MAX_GROUP = 16 };
enum { PLACE_BYTES = 256 }; /* the alignment of calls that do not simply follow each other */
enum { MAX_PEERS = 8, MAX_SIZES = 32 };

struct number_list {
    int count;
    int values[MAX_PEERS];
};

struct options {
    char **arguments; /* as they were given, and then NULL */
    enum mode mode;
    enum collective_id collective;
    size_t min_bytes, max_bytes, step_bytes;
    int step_factor;
    int size_count; /* of --sizes, which replaces the steps */
    size_t sizes[MAX_SIZES];
    int in_place; /* enum placements */
    int touch;    /* 0, 1, or ALL: on host memory */
    int queued;
    int type, op, root;
    int iterations, calls_per_iteration, warmup_iterations, cycles, repeats, checks;
    int cases, seed; /* of `random` */
    double min_milliseconds;
    int average;  /* enum job_op, or ALL: see measure_average */
    int blocking; /* enum blocking */
    int graph_launches;
    int timeout_seconds;
    int unalign;
    int width;   /* of a norm's rows */
    int sharing; /* enum sharing */
    tutti_wire wire;
    int buffer_calls;
    int kernel_between;
    int matmul_side;
    int blocks; /* 0: each library's choice */
    int threads, ranks_per_thread;
    int ranks; /* processes; 0: not given */
    enum memory memory;
    enum peer peer;
    struct number_list nccl_ctas;
    double min_busbw;
    const char *output_file;
};

extern struct options options;

/* Fills `options` from the words of one case, or refuses. It returns false after --help and
   --version. */
bool options_parse(char *program, char **words, int count);

#endif
