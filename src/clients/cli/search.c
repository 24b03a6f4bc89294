/* Tunes one setting after another. A candidate is a communicator made with its variable set. */
#include "search.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "command.h"
#include "comparison.h"
#include "multicast.h"

#define PREFIX "TUTTI_"

enum { HOST = 1, SHARED_GPU = 2, OWN_GPUS = 4, GPUS = SHARED_GPU | OWN_GPUS, VALUE_SIZE = 32 };

/* In the order of tuning. Each is a setting that the library marks as tunable. */
static const struct tunable {
    const char *variable;
    int memory_kinds;
    size_t first, last; /* the sizes that judge it */
    /* What is tried beside the default. A tunable without any is a switch point. */
    const char *candidates[MAX_CANDIDATES];
    /* The switch point of a path that would take the smaller sizes from both candidates. */
    const char *preceded_by;
} tunables[] = {
    /* On a shared GPU, NCCL's own choice of blocks can hang. */
    {"TUTTI_TRANSPORTS", OWN_GPUS, KIB, SIZE_MAX, .candidates = {"cuda_ipc", "nccl"}},
    {"TUTTI_BLOCKS", GPUS, MIB, SIZE_MAX, .candidates = {"8", "16", "24", "32", "48", "64", "128"}},
    {"TUTTI_CHUNK_SIZE", GPUS, 4 * MIB, SIZE_MAX,
     .candidates = {"1 MiB", "2 MiB", "4 MiB", "8 MiB", "16 MiB", "32 MiB"}},
    {"TUTTI_CHUNK_SIZE", HOST, 256 * KIB, SIZE_MAX,
     .candidates = {"32 KiB", "64 KiB", "128 KiB", "256 KiB", "512 KiB", "1 MiB"}},
    {"TUTTI_STAGED_ONE_SHOT_LIMIT", GPUS, 16 * KIB, 8 * MIB, .preceded_by = "TUTTI_ONE_SHOT_LIMIT"},
    {"TUTTI_ONE_SHOT_LIMIT", GPUS, KIB, .last = 2 * MIB},
    {"TUTTI_ONE_SHOT_LIMIT", HOST, 64, .last = 256 * KIB},
};

enum { TUNABLES = sizeof tunables / sizeof *tunables };

struct search {
    int device, memory;
    char heading[64], device_name[128];
    struct allreduce_timer timer;
    char values[TUNABLES][VALUE_SIZE]; /* those chosen so far; empty for a default */
};

__attribute__((format(printf, 1, 2))) static void show(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (job.rank == 0)
        vfprintf(stderr, format, arguments);
    va_end(arguments);
}

static void format_key(const struct tunable *tunable, char key[VALUE_SIZE]) {
    snprintf(key, VALUE_SIZE, "%s", tunable->variable + strlen(PREFIX));
    for (char *letter = key; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
}

static void format_size(size_t bytes, char value[VALUE_SIZE]) {
    struct text text = text_over(value, VALUE_SIZE);
    text_add_bytes(&text, bytes);
}

/* With the values chosen so far. NULL if the ranks cannot have such a communicator. */
static tutti_comm *create(const struct search *search) {
    tutti_comm *comm = NULL;
    for (int i = 0; i < TUNABLES; i++)
        if (search->values[i][0])
            setenv(tunables[i].variable, search->values[i], true);
    job.create_comm(search->device, NULL, &comm);
    for (int i = 0; i < TUNABLES; i++)
        if (search->values[i][0])
            unsetenv(tunables[i].variable);
    return comm;
}

/* Destroys the communicators. Sizes rise by `factor`, and each gets a dot. */
static void run_comparison(struct search *search, tutti_comm **comms, size_t first, size_t last,
                           size_t factor, struct comparison *comparison) {
    last = last < search->timer.bytes ? last : search->timer.bytes;
    for (int i = 0; i < comparison->candidates; i++)
        if (!comms[i])
            require(TUTTI_ERR_UNSUPPORTED);
    for (size_t bytes = first; bytes <= last && comparison->sizes < MAX_SIZES; bytes *= factor) {
        comparison->bytes[comparison->sizes] = bytes;
        allreduce_timer_compare(&search->timer, comms, comparison->candidates, bytes,
                                comparison->seconds[comparison->sizes++]);
        show(".");
    }
    for (int i = 0; i < comparison->candidates; i++)
        tutti_comm_destroy(comms[i]);
}

static void choose_candidate(struct search *search, const struct tunable *tunable, char *value) {
    tutti_comm *comms[MAX_CANDIDATES] = {create(search)};
    const char *names[MAX_CANDIDATES] = {""};
    struct comparison comparison = {.candidates = 1};
    for (const char *const *name = tunable->candidates; *name; name++) {
        snprintf(value, VALUE_SIZE, "%s", *name);
        names[comparison.candidates] = *name;
        comms[comparison.candidates] = create(search);
        comparison.candidates += comms[comparison.candidates] != NULL;
    }
    run_comparison(search, comms, tunable->first, tunable->last, 4, &comparison);
    snprintf(value, VALUE_SIZE, "%s", names[comparison_winner(&comparison)]);
}

/* A variable that the user has set would override the profile, so it stays as it is. */
static bool is_unset_on_rank_0(const char *variable) {
    const char *value = getenv(variable);
    bool is_unset = !value || !*value;
    job_broadcast(&is_unset, sizeof is_unset);
    return is_unset;
}

static void choose_switch_point(struct search *search, const struct tunable *tunable, char *value) {
    tutti_comm *comms[2];
    struct comparison comparison = {.candidates = 2};
    const bool overrides_other = tunable->preceded_by && is_unset_on_rank_0(tunable->preceded_by);
    if (overrides_other)
        setenv(tunable->preceded_by, "0", true);
    for (int i = 0; i < comparison.candidates; i++) {
        format_size(i == 0 ? 0 : tunable->last, value);
        comms[i] = create(search);
    }
    if (overrides_other)
        unsetenv(tunable->preceded_by);
    run_comparison(search, comms, tunable->first, tunable->last, 2, &comparison);
    const size_t limit = comparison_switch_point(&comparison);
    format_size(limit, value);
    if (limit == search->timer.bytes && limit < tunable->last)
        value[0] = 0; /* the point lies beyond the sizes that were timed */
}

/* How many times as fast all the chosen values are as none of them. */
static double measure_gain(struct search *search) {
    const struct search untuned = {.device = search->device};
    tutti_comm *comms[] = {create(&untuned), NULL};
    struct comparison comparison = {.candidates = 2};
    comms[1] = create(search);
    run_comparison(search, comms, search->memory == HOST ? 64 : KIB, SIZE_MAX, 2, &comparison);
    return comparison_gain(&comparison, 1);
}

/* The library says which section it would look for. */
static void read_description(struct search *search, const tutti_comm *comm) {
    const size_t capacity = tutti_comm_describe(comm, NULL, 0) + 1;
    char *text = allocate(capacity, 1), *rest;
    tutti_comm_describe(comm, text, capacity);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (sscanf(line, "profile section %63[^:]", search->heading) != 1)
            sscanf(line, "rank 0: process %*s on %127[^\n]", search->device_name);
    free(text);
    search->memory = search->device == TUTTI_HOST        ? HOST
                     : strstr(search->heading, "shared") ? SHARED_GPU
                                                         : OWN_GPUS;
}

static double tune_tunables(struct search *search) {
    int steps = 1, step = 0;
    for (int i = 0; i < TUNABLES; i++)
        steps += (tunables[i].memory_kinds & search->memory) != 0;
    for (int i = 0; i < TUNABLES; i++) {
        char key[VALUE_SIZE], *value = search->values[i];
        if (!(tunables[i].memory_kinds & search->memory))
            continue;
        format_key(&tunables[i], key);
        show("  %d/%d %s ", ++step, steps, key);
        if (!is_unset_on_rank_0(tunables[i].variable)) {
            show("is left to %s\n", tunables[i].variable);
            continue;
        }
        if (tunables[i].first > search->timer.bytes) {
            show("needs a larger --largest\n");
            continue;
        }
        (tunables[i].candidates[0] ? choose_candidate : choose_switch_point)(search, &tunables[i],
                                                                             value);
        show(" %s\n", value[0] ? value : "the default");
    }
    show("  %d/%d all of these ", steps, steps);
    const double gain = measure_gain(search);
    show(" %.2f times as fast as the defaults%s\n", gain, gain > 1 ? "" : ", so those stay");
    return gain;
}

static void write_section(const struct search *search, double gain, FILE *profile) {
    char date[32] = "", largest[VALUE_SIZE], key[VALUE_SIZE];
    struct tm local;
    if (localtime_r(&(time_t){time(NULL)}, &local))
        strftime(date, sizeof date, "%F", &local);
    format_size(search->timer.bytes, largest);
    fprintf(profile, "\n%s\n# Tutti %s on %s, %s, up to %s: %.2f times as fast as the defaults%s\n",
            search->heading, tutti_version(), search->device_name, date, largest, gain,
            gain > 1 ? "" : ", so these are off");
    for (int i = 0; i < TUNABLES; i++) {
        format_key(&tunables[i], key);
        if (search->values[i][0])
            fprintf(profile, "%s%s = %s\n", gain > 1 ? "" : "# ", key, search->values[i]);
    }
}

/* Multicast serves only on one node. Gives what multicast_enable_temporarily does, or -1. */
static int check_multicast(const struct search *search, int gpu, FILE *profile) {
    static const char *const variables[] = {"TUTTI_TRANSPORTS", "TUTTI_MULTICAST_OBJECTS"};
    if (search->memory != OWN_GPUS || strstr(search->heading, "nodes") ||
        !multicast_is_offered(gpu))
        return -1;
    show("  checking multicast ");
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        if (!is_unset_on_rank_0(variables[i])) {
            show("is left out, since %s is set\n", variables[i]);
            return -1;
        }
    return multicast_check(gpu, search->timer.bytes, profile) ? multicast_enable_temporarily(gpu)
                                                              : -1;
}

bool search_run(int device, struct search_limits limits, FILE *profile) {
    struct search search = {.device = device};
    tutti_comm *comm = create(&search);
    if (!comm)
        return false;
    read_description(&search, comm);
    const int ordinal = tutti_comm_device(comm);
    allreduce_timer_open(&search.timer, ordinal, limits.largest_bytes, limits.repeats);
    tutti_comm_destroy(comm);
    show("Tuning %s\n", search.heading);
    const int profile_descriptor = check_multicast(&search, ordinal, profile);
    const double gain = tune_tunables(&search);
    if (profile_descriptor >= 0) {
        unsetenv("TUTTI_PROFILE");
        close(profile_descriptor);
    }
    if (job.rank == 0)
        write_section(&search, gain, profile);
    allreduce_timer_close(&search.timer);
    return true;
}
