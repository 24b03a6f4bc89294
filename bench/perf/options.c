/* Reads the command line, and checks that its parts agree. */
#include "options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bandwidth.h"
#include "clients/common/argument.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "flags.h"
#include "norm.h"

struct options options;

static const struct options defaults = {
    .min_bytes = 32 << 20,
    .max_bytes = 32 << 20,
    .step_bytes = 1 << 20,
    .step_factor = 1,
    .in_place = BOTH_PLACEMENTS,
    .touch = ALL,
    .type = TUTTI_F32,
    .op = TUTTI_SUM,
    .iterations = 20,
    .calls_per_iteration = 1,
    .warmup_iterations = 1,
    .cycles = 1,
    .checks = 1,
    .average = ALL,
    .width = 4096,
    .threads = 1,
    .ranks_per_thread = 1,
    .seed = ALL,
};

static void set_random_defaults(void) {
    options.min_bytes = 8;
    options.max_bytes = 64 << 20;
    options.type = options.op = options.root = ALL;
    options.calls_per_iteration = options.unalign = ALL;
    options.iterations = 3;
    options.min_milliseconds = 1;
    options.cases = 200;
}

static void print_help(void) {
    puts("Usage: tutti-perf COLLECTIVE [FLAG...]\n"
         "       mpirun -np N tutti-perf COLLECTIVE [FLAG...]\n"
         "       tutti-perf random [FLAG...]\n"
         "       tutti-perf bandwidth [FLAG...]\n"
         "       tutti-perf allocation [FLAG...]\n"
         "       tutti-perf communicators [FLAG...]\n"
         "Times and checks a collective, with the flags and the table of nccl-tests.\n"
         "Under a name such as all_reduce_perf, it takes the collective from the name.\n"
         "random draws calls of 8 to 64M bytes; -b -e -d -o -r -m -u and --in-place 0 narrow it.\n"
         "bandwidth measures each pair of ranks, with transfers of --maxbytes.\n"
         "allocation makes and destroys --iters buffers of --maxbytes.\n"
         "communicators counts the threads and descriptors of 50, and times --iters of them.\n"
         "--then starts another case, with flags of its own, on the same communicators.\n");
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!flag->help)
            continue;
        char letter[] = {'-', (char)flag->letter, ',', 0}, form[32];
        snprintf(form, sizeof form, "--%s %s", flag->name, flag->value ? flag->value : "");
        printf("  %3s %-20s %s\n", flag->letter ? letter : "", form, flag->help);
    }
    printf("\nCollectives:");
    for (int id = 0; id < COLLECTIVE_COUNT; id++)
        printf("%s %s", id && id % 8 == 0 ? "\n            " : "", collectives[id].name);
    printf("\nTypes:      ");
    for (int type = 0; type < TYPE_COUNT; type++)
        printf(" %s", types[type].name);
    printf("\n  or:       ");
    for (int type = 0; type < TYPE_COUNT; type++)
        printf(" %s", tutti_type_name(type));
    printf("\nOperations: ");
    for (int op = 0; op < OP_CHOICES; op++)
        printf(" %s", op_name(op));
    puts("\n\nExit status: 0 success, 1 a wrong value or another failure, 2 a refused request.");
}

/* What getopt_long returns for a flag. */
static int flag_code(size_t index) {
    return flags[index].letter ? flags[index].letter : 256 + (int)index;
}

static const struct flag *find_flag(int code) {
    for (size_t i = 0; i < flag_count; i++)
        if (flag_code(i) == code)
            return &flags[i];
    return NULL;
}

/* Returns NULL after the last flag. Its value is in optarg. */
static const struct flag *next_flag(int argc, char **argv) {
    struct option *names = allocate(flag_count + 1, sizeof *names);
    char *letters = allocate(flag_count + 1, 2), *end = letters;
    *end++ = ':';
    for (size_t i = 0; i < flag_count; i++) {
        int argument = flags[i].value ? required_argument : no_argument;
        names[i] = (struct option){flags[i].name, argument, NULL, flag_code(i)};
        if (flags[i].letter)
            end += sprintf(end, "%c%s", flags[i].letter, flags[i].value ? ":" : "");
    }
    int code = getopt_long(argc, argv, letters, names, NULL);
    free(letters);
    free(names);

    if (code == ':')
        refuse("%s needs a value", argv[optind - 1]);
    if (code == '?' && optopt && !find_flag(optopt))
        refuse("unknown flag '-%c'; try --help", optopt);
    if (code == '?')
        refuse("unknown flag '%s'; try --help", argv[optind - 1]);
    return find_flag(code);
}

/* The collective in a program name such as all_reduce_perf or all_reduce_perf_mpi, or NULL. */
static const char *collective_in(const char *program) {
    const char *name = basename(program), *suffix = strstr(name, "_perf");
    for (int id = 0; suffix && id < COLLECTIVE_COUNT; id++)
        if (strlen(collectives[id].name) == (size_t)(suffix - name) &&
            strncmp(name, collectives[id].name, suffix - name) == 0)
            return collectives[id].name;
    return NULL;
}

/* `words` are the arguments that are no flags, and then NULL. */
static const char *find_mode(const char *program, char **words) {
    const char *mode = collective_in(program);
    if (!mode)
        mode = *words++;
    if (!mode)
        refuse("name a collective, as in: tutti-perf all_reduce -b 8 -e 64M -f 2; try --help");
    if (*words)
        refuse("unexpected argument '%s'; try --help", *words);
    return mode;
}

static void choose_collective(const char *word) {
    int id = 0;
    while (!argument_is(word, collectives[id].name) && !argument_is(word, collectives[id].alias))
        if (++id == COLLECTIVE_COUNT)
            refuse("'%s' is not a collective; --help lists them", word);
    options.collective = id;
    if (id == BARRIER)
        options.min_bytes = options.max_bytes = options.size_count = 0;
}

static void choose_other_mode(enum mode mode, const char *name,
                              const struct flag *collective_flag) {
    if (collective_flag)
        refuse("%s does not take --%s", name, collective_flag->name);
    options.mode = mode;
    options.touch = 0;
    options.min_bytes = options.max_bytes;
}

static void choose_bandwidth(const struct flag *collective_flag) {
    choose_other_mode(BANDWIDTH, "bandwidth", collective_flag);
    if (options.threads > 1 || options.ranks_per_thread > 1)
        refuse("bandwidth needs a process for each rank, so it takes no -t or -g above 1");
    if (options.max_bytes < LATENCY_BYTES)
        refuse("bandwidth needs a --maxbytes of at least %d", LATENCY_BYTES);
    options.average = JOB_MAX; /* a transfer is over when both of its ends are */
}

static void choose_communicators(const struct flag *collective_flag) {
    choose_other_mode(COMMUNICATORS, "communicators", collective_flag);
    if (options.threads > 1 || options.ranks_per_thread > 1)
        refuse("communicators needs a process for each rank, so it takes no -t or -g above 1");
}

static void refuse_random_conflicts(void) {
    int group = options.calls_per_iteration == ALL ? RANDOM_MAX_GROUP : options.calls_per_iteration;
    if (options.max_bytes / group < PLACE_BYTES)
        refuse("random needs a --maxbytes of at least %zu", (size_t)group * PLACE_BYTES);
    if (options.in_place == ONLY_IN_PLACE)
        refuse("random takes no --in-place 2, since some collectives have no such form");
    if (options.size_count || options.buffer_calls || options.matmul_side || options.cycles != 1)
        refuse("random takes no --sizes, --buffer-calls, --matmul or -N");
}

/* nccl-tests fails a run that is more than a tenth under this variable. */
static void read_bandwidth_variable(void) {
    const char *text = getenv("NCCL_TESTS_MIN_BW");
    if (!text)
        return;
    if (!argument_real(text, &options.min_busbw))
        refuse("NCCL_TESTS_MIN_BW: '%s' is not a number of 0 or more", text);
    options.min_busbw *= 0.9;
}

static void choose_memory(void) {
    const char *needs_gpu = options.peer == PEER_NCCL ? "--against nccl"
                            : options.graph_launches  ? "-G"
                            : options.kernel_between  ? "--kernel-between"
                            : options.matmul_side     ? "--matmul"
                                                      : NULL;
    if (options.peer == PEER_MPI && options.memory == CUDA_MEMORY)
        refuse("--against mpi needs host memory; on the GPU, use --against nccl");
    if (options.peer == PEER_MPI)
        options.memory = HOST_MEMORY;
    const char *needs_host = options.queued ? "--queued" : options.touch == 1 ? "--touch" : NULL;
    if (needs_host && options.memory == CUDA_MEMORY)
        refuse("%s needs host memory", needs_host);
    if (needs_host)
        options.memory = HOST_MEMORY;
    if (needs_gpu && options.memory == HOST_MEMORY)
        refuse("%s needs GPU memory", needs_gpu);
    if (needs_gpu)
        options.memory = CUDA_MEMORY;
}

static void refuse_wire_conflicts(void) {
    if (options.collective != ALL_REDUCE && options.collective != REDUCE_SCATTER &&
        options.collective != ALL_GATHER)
        refuse("--wire takes all_reduce, reduce_scatter or all_gather");
    if (options.type != TUTTI_F32 && options.type != TUTTI_F16 && options.type != TUTTI_BF16)
        refuse("--wire takes float, half or bfloat16");
    if (options.op != TUTTI_SUM || options.buffer_calls)
        refuse("--wire takes only sums, and no --buffer-calls");
}

static void refuse_conflicts(void) {
    if (options.wire != TUTTI_WIRE_EXACT)
        refuse_wire_conflicts();
    if (options.mode == RANDOM)
        refuse_random_conflicts();
    else if (options.cases || options.seed != ALL)
        refuse("only random takes --cases and --seed");
    if (options.min_bytes > options.max_bytes)
        refuse("--minbytes (%zu) is above --maxbytes (%zu)", options.min_bytes, options.max_bytes);
    if (options.step_factor == 1 && options.step_bytes == 0)
        refuse("--stepbytes must be at least 1");
    if (collectives[options.collective].has_op && options.type != ALL &&
        !type_has_op(options.type, options.op))
        refuse("%s takes integers, not %s", op_name(options.op), types[options.type].name);
    if (options.graph_launches && options.blocking != NOT_BLOCKING)
        refuse("-G and -z exclude each other: a graph cannot wait on the host");
    if (options.matmul_side && (options.graph_launches || options.blocking != NOT_BLOCKING ||
                                options.threads * options.ranks_per_thread > 1))
        refuse("--matmul takes no -G or -z, and no -t or -g above 1");
    if (options.ranks && job_has_launcher())
        refuse("--ranks starts the ranks itself: use it without mpirun");
    if (options.ranks && options.peer == PEER_MPI)
        refuse("--against mpi needs mpirun, not --ranks");
    int process_ranks = options.threads * options.ranks_per_thread;
    if (process_ranks * (options.ranks ? options.ranks : 1) > TUTTI_MAX_NODE_RANKS)
        refuse("--ranks, -t and -g make more than %d ranks together", TUTTI_MAX_NODE_RANKS);
    if (process_ranks > 1 && options.peer == PEER_MPI)
        refuse("--against mpi needs a process for each rank, so it takes no -t or -g above 1");
    if (options.buffer_calls && (options.collective != ALL_REDUCE || options.type == ALL))
        refuse("--buffer-calls takes all_reduce, and one type");
    if (has_rows(options.collective) && options.type != ALL && !norm_takes(options.type))
        refuse("%s takes float, half or bfloat16, not %s", collectives[options.collective].name,
               types[options.type].name);
    if (has_rows(options.collective) && options.peer != NO_PEER)
        refuse("no peer has %s, so it takes no --against", collectives[options.collective].name);
    if (options.queued && options.peer == PEER_COPY)
        refuse("--against copy takes no --queued");
    if (options.nccl_ctas.count && options.peer != PEER_NCCL)
        refuse("--nccl-ctas needs --against nccl");
    if (options.cycles == 0 && options.peer != NO_PEER)
        refuse("--against prints its ratios at the end, which -N 0 never reaches");
}

static char **make_arguments(char *program, char **words, int count) {
    char **arguments = allocate(count + 2, sizeof *arguments);
    arguments[0] = program;
    memcpy(arguments + 1, words, count * sizeof *words);
    return arguments;
}

static bool read_arguments(int argc, char **argv) {
    optind = 0; /* getopt_long starts afresh */
    const struct flag *needs_collective = NULL;
    for (const struct flag *flag; (flag = next_flag(argc, argv));) {
        if (flag->needs_collective)
            needs_collective = flag;
        if (flag->set) {
            flag->set(flag, optarg);
            continue;
        }
        if (job.rank == 0 && flag->letter == 'h')
            print_help();
        else if (job.rank == 0)
            printf("tutti-perf %s\n", tutti_version());
        return false;
    }
    const char *mode = find_mode(argv[0], argv + optind);
    if (argument_is(mode, "random"))
        options.mode = RANDOM;
    else if (argument_is(mode, "bandwidth"))
        choose_bandwidth(needs_collective);
    else if (argument_is(mode, "allocation"))
        choose_other_mode(ALLOCATION, "allocation", needs_collective);
    else if (argument_is(mode, "communicators"))
        choose_communicators(needs_collective);
    else
        choose_collective(mode);
    return true;
}

static void apply_implications(void) {
    if (options.size_count) {
        options.min_bytes = options.sizes[0];
        options.max_bytes = options.sizes[options.size_count - 1];
    }
    if (options.blocks && options.peer == PEER_NCCL && !options.nccl_ctas.count)
        options.nccl_ctas = (struct number_list){1, {options.blocks}};
    if (!options.repeats)
        options.repeats = options.peer == NO_PEER ? 1 : 3;
    if (options.buffer_calls)
        options.sharing = OWNED;
}

bool options_parse(char *program, char **words, int count) {
    options = defaults;
    options.arguments = make_arguments(program, words, count);
    read_bandwidth_variable();
    char **permuted = make_arguments(program, words, count); /* by getopt_long */
    bool has_work = read_arguments(count + 1, permuted);
    if (has_work && options.mode == RANDOM) {
        set_random_defaults();
        read_arguments(count + 1, permuted); /* again, since the flags override those */
    }
    free(permuted);
    if (!has_work)
        return false;
    apply_implications();
    refuse_conflicts();
    choose_memory();
    return true;
}
