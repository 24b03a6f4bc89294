/* The flags, and what each accepts. */
#include "flags.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "clients/common/argument.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "norm.h"
#include "options.h"

enum { MAX_NCCL_CTAS = 64, MAX_REPEATS = 10000, MAX_MATMUL_SIDE = 32768, ITEM_SIZE = 64 };

static _Noreturn void refuse_value(const struct flag *flag, const char *text, const char *wanted) {
    if (flag->letter)
        refuse("-%c, --%s: '%s' is not %s", flag->letter, flag->name, text, wanted);
    refuse("--%s: '%s' is not %s", flag->name, text, wanted);
}

static void set_size(const struct flag *flag, const char *text) {
    if (!argument_size(text, flag->field))
        refuse_value(flag, text, "a size such as 4096, 64K or 1GiB");
}

/* Takes the next item of a list with commas. `*list` becomes NULL after the last. */
static bool take_item(const char **list, char item[ITEM_SIZE]) {
    size_t length = strcspn(*list, ",");
    snprintf(item, ITEM_SIZE, "%.*s", (int)length, *list);
    *list = (*list)[length] ? *list + length + 1 : NULL;
    return length < ITEM_SIZE;
}

static void set_sizes(const struct flag *flag, const char *text) {
    options.size_count = 0;
    for (const char *rest = text; rest; options.size_count++) {
        char item[ITEM_SIZE];
        size_t *size = &options.sizes[options.size_count];
        if (options.size_count == MAX_SIZES || !take_item(&rest, item) ||
            !argument_size(item, size) || (options.size_count > 0 && *size <= size[-1]))
            refuse_value(flag, text, "a list such as 8,1K,64M, of up to 32 rising sizes");
    }
}

static void set_integer(const struct flag *flag, const char *text) {
    if (argument_integer(text, flag->min, flag->max, flag->field))
        return;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number from %d to %d", flag->min, flag->max);
    refuse_value(flag, text, wanted);
}

static void set_real(const struct flag *flag, const char *text) {
    if (!argument_real(text, flag->field))
        refuse_value(flag, text, "a number of 0 or more");
}

static void set_type(const struct flag *flag, const char *text) {
    options.type = ALL;
    for (int type = 0; type < TYPE_COUNT; type++)
        if (argument_is(text, types[type].name) || argument_is(text, tutti_type_name(type)))
            options.type = type;
    if (options.type == ALL && !argument_is(text, "all"))
        refuse_value(flag, text, "a type; --help lists them");
}

static void set_op(const struct flag *flag, const char *text) {
    options.op = ALL;
    for (int op = 0; op < OP_CHOICES; op++)
        if (argument_is(text, op_name(op)))
            options.op = op;
    if (options.op == ALL && !argument_is(text, "all"))
        refuse_value(flag, text, "an operation; --help lists them");
}

static void set_root(const struct flag *flag, const char *text) {
    if (argument_is(text, "all"))
        options.root = ALL;
    else if (!argument_integer(text, ALL, INT_MAX, &options.root))
        refuse_value(flag, text, "a rank, or all");
}

static void set_memory(const struct flag *flag, const char *text) {
    if (!argument_is(text, "host") && !argument_is(text, "cuda"))
        refuse_value(flag, text, "host or cuda");
    options.memory = argument_is(text, "host") ? HOST_MEMORY : CUDA_MEMORY;
}

static void set_peer(const struct flag *flag, const char *text) {
    options.peer = argument_is(text, "mpi")    ? PEER_MPI
                   : argument_is(text, "nccl") ? PEER_NCCL
                   : argument_is(text, "copy") ? PEER_COPY
                                               : NO_PEER;
    if (options.peer == NO_PEER)
        refuse_value(flag, text, "mpi, nccl or copy");
}

static void set_wire(const struct flag *flag, const char *text) {
    for (options.wire = 0; tutti_wire_name(options.wire); options.wire++)
        if (argument_is(text, tutti_wire_name(options.wire)))
            return;
    refuse_value(flag, text, "exact, bf16 or int8");
}

static void set_ctas(const struct flag *flag, const char *text) {
    struct number_list *ctas = &options.nccl_ctas;
    char wanted[80], item[ITEM_SIZE];
    snprintf(wanted, sizeof wanted, "a list such as 16,24, of up to %d numbers from 0 to %d",
             MAX_PEERS, MAX_NCCL_CTAS);
    ctas->count = 0;
    for (const char *rest = text; rest; ctas->count++)
        if (ctas->count == MAX_PEERS || !take_item(&rest, item) ||
            !argument_integer(item, 0, MAX_NCCL_CTAS, &ctas->values[ctas->count]))
            refuse_value(flag, text, wanted);
}

static void set_output_file(const struct flag *flag, const char *text) {
    if (!*text)
        refuse_value(flag, text, "a file's name");
    options.output_file = text;
}

static void unsupported(const struct flag *flag, const char *text) {
    refuse_value(flag, text, "supported: tutti-perf lacks this feature of nccl-tests");
}

static void only_off(const struct flag *flag, const char *text) {
    if (!argument_is(text, "0"))
        unsupported(flag, text);
}

#define SIZE(member) .set = set_size, .field = &options.member
#define REAL(member) .set = set_real, .field = &options.member
#define INTEGER(member, from, to)                                                                  \
    .set = set_integer, .field = &options.member, .min = from, .max = to
#define NEEDS_COLLECTIVE .needs_collective = true

const struct flag flags[] = {
    {'b', "minbytes", "SIZE", "the first size (32M)", SIZE(min_bytes), NEEDS_COLLECTIVE},
    {'e', "maxbytes", "SIZE", "the largest size (32M)", SIZE(max_bytes)},
    {'i', "stepbytes", "SIZE", "add this to get the next size (1M)", SIZE(step_bytes),
     NEEDS_COLLECTIVE},
    {'f', "stepfactor", "N", "multiply by this instead", INTEGER(step_factor, 1, INT_MAX),
     NEEDS_COLLECTIVE},
    {'d', "datatype", "TYPE", "a type, or all (float)", .set = set_type, NEEDS_COLLECTIVE},
    {'o', "op", "OP", "an operation, or all (sum)", .set = set_op, NEEDS_COLLECTIVE},
    {'r', "root", "RANK", "a rank, or all (0)", .set = set_root, NEEDS_COLLECTIVE},
    {'n', "iters", "N", "timed iterations (20)", INTEGER(iterations, 1, INT_MAX)},
    {'m', "agg_iters", "N", "calls in an iteration, as one group (1)",
     INTEGER(calls_per_iteration, 1, INT_MAX), NEEDS_COLLECTIVE},
    {'w', "warmup_iters", "N", "iterations before each timing (1)",
     INTEGER(warmup_iterations, 0, INT_MAX)},
    {'N', "run_cycles", "N", "passes over the sizes; 0: endless (1)", INTEGER(cycles, 0, INT_MAX),
     NEEDS_COLLECTIVE},
    {'c', "check", "N", "checked calls for each result (1)", INTEGER(checks, 0, INT_MAX)},
    {'a', "average", "0..3", "report rank 0's, the mean, least or greatest time (1; --touch: 3)",
     INTEGER(average, JOB_RANK_0, JOB_MAX), NEEDS_COLLECTIVE},
    {'z', "blocking", "0..3", "wait after each iteration; 1 adds a barrier, 3 an untimed one (0)",
     INTEGER(blocking, NOT_BLOCKING, UNTIMED_BARRIER), NEEDS_COLLECTIVE},
    {'G', "cudagraph", "N", "time N launches of a graph of the iterations (0)",
     INTEGER(graph_launches, 0, INT_MAX), NEEDS_COLLECTIVE},
    {'T', "timeout", "SECONDS", "fail if one timing or check takes longer (0: never)",
     INTEGER(timeout_seconds, 0, INT_MAX)},
    {'u', "unalign", "N", "start the buffers N elements in (0)", INTEGER(unalign, 0, INT_MAX)},
    {'t', "nthreads", "N", "threads in each process (1)",
     INTEGER(threads, 1, TUTTI_MAX_NODE_RANKS)},
    {'g', "ngpus", "N", "ranks that each thread drives (1)",
     INTEGER(ranks_per_thread, 1, TUTTI_MAX_NODE_RANKS)},
    {'R', "local_register", "0..2", "use plain, registered or owned buffers (0)",
     INTEGER(sharing, PLAIN, OWNED)},
    {'J', "output_file", "FILE", "write the results as JSON too", .set = set_output_file,
     NEEDS_COLLECTIVE},

    {0, "ranks", "N", "start N processes, without mpirun", INTEGER(ranks, 1, TUTTI_MAX_NODE_RANKS)},
    {0, "device", "host|cuda", "the memory to use (the GPU, if there is one)", .set = set_memory},
    {0, "against", "PEER", "time mpi, nccl or a plain copy too, and print the ratios",
     .set = set_peer, NEEDS_COLLECTIVE},
    {0, "nccl-ctas", "N,N...", "time NCCL with each number of blocks, and take the best",
     .set = set_ctas, NEEDS_COLLECTIVE},
    {0, "buffer-calls", "0|1", "time tutti_buffer_allreduce; implies -R 2 (0)",
     INTEGER(buffer_calls, 0, 1), NEEDS_COLLECTIVE},
    {0, "width", "N", "the elements in a row of a norm or of experts (4096)",
     INTEGER(width, 1, NORM_MAX_WIDTH), NEEDS_COLLECTIVE},
    {0, "wire", "WIRE", "how Tutti sends elements: exact, bf16 or int8 (exact)", .set = set_wire,
     NEEDS_COLLECTIVE},
    {0, "kernel-between", "0|1", "run a small kernel before each iteration (0)",
     INTEGER(kernel_between, 0, 1), NEEDS_COLLECTIVE},
    {0, "matmul", "N", "multiply N x N matrices on another stream, once for each iteration",
     INTEGER(matmul_side, 0, MAX_MATMUL_SIDE), NEEDS_COLLECTIVE},
    {0, "blocks", "N", "give Tutti at most N blocks, and NCCL N",
     INTEGER(blocks, 0, MAX_NCCL_CTAS)},
    {0, "sizes", "SIZE,SIZE...", "time these sizes, instead of those from -b to -e",
     .set = set_sizes, NEEDS_COLLECTIVE},
    {0, "in-place", "0..2", "time the calls out of place, both ways, or in place (1)",
     INTEGER(in_place, ONLY_OUT_OF_PLACE, ONLY_IN_PLACE), NEEDS_COLLECTIVE},
    {0, "touch", "0|1", "write each call's input and read its result (1 on the host)",
     INTEGER(touch, 0, 1), NEEDS_COLLECTIVE},
    {0, "queued", "0|1", "queue each iteration on a host stream, and wait for it (0)",
     INTEGER(queued, 0, 1), NEEDS_COLLECTIVE},
    {0, "repeat", "N", "report the median of N timings (1; 3 with --against)",
     INTEGER(repeats, 1, MAX_REPEATS)},
    {0, "min-time", "MS", "raise -n at each size until a timing lasts about this long",
     REAL(min_milliseconds)},
    {0, "min-busbw", "GB/S", "fail if the average bus bandwidth is lower", REAL(min_busbw),
     NEEDS_COLLECTIVE},
    {0, "cases", "N", "how many cases random draws (200)", INTEGER(cases, 1, INT_MAX)},
    {0, "seed", "N", "the seed of the first case of random (a new one)", INTEGER(seed, 0, INT_MAX)},
    {'h', "help", NULL, "print this text", .set = NULL},
    {0, "version", NULL, "print the version", .set = NULL},

    /* The rest of nccl-tests' flags. Scripts may pass their defaults. */
    {'p', "parallel_init", "N", .set = only_off},
    {'y', "stream_null", "N", .set = only_off},
    {'C', "report_cputime", "N", .set = only_off},
    {'S', "report_timestamps", "N", .set = only_off},
    {'D', "device_implementation", "N", .set = only_off},
    {'M', "memory", "N", .set = only_off},
    {'I', "per_iter_timing", "N", .set = only_off},
    {'K', "per_iter_skip", "N", .set = only_off},
    {'x', "cta_policy", "N", .set = only_off},
    {'V', "device_cta_count", "N", .set = unsupported},
};

const size_t flag_count = sizeof flags / sizeof *flags;
