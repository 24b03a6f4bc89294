/* Tunes one setting after another. A candidate is a communicator made with its variable set. */
#include "search.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "command.h"
#include "multicast.h"
#include "verdicts.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define PREFIX "TUTTI_"

enum { HOST = 1, SHARED_GPU = 2, OWN_GPUS = 4, GPUS = SHARED_GPU | OWN_GPUS, VALUE_SIZE = 32 };

/* In the order of tuning. Each is a setting that the library marks as tunable. */
static const struct knob {
    const char *variable;
    int memories;
    size_t first, last; /* the sizes that judge it */
    /* What is tried beside the default. A knob without any is a switch point. */
    const char *candidates[MOST_RIVALS];
    /* The switch point of a path that would take the smaller sizes from both rivals. */
    const char *hidden_by;
} knobs[] = {
    /* On a shared GPU, NCCL's own choice of blocks can hang. */
    {"TUTTI_TRANSPORTS", OWN_GPUS, KIB, SIZE_MAX, .candidates = {"cuda_ipc", "nccl"}},
    {"TUTTI_BLOCKS", GPUS, MIB, SIZE_MAX, .candidates = {"8", "16", "24", "32", "48", "64", "128"}},
    {"TUTTI_CHUNK_SIZE", GPUS, 4 * MIB, SIZE_MAX,
     .candidates = {"1 MiB", "2 MiB", "4 MiB", "8 MiB", "16 MiB", "32 MiB"}},
    {"TUTTI_CHUNK_SIZE", HOST, 256 * KIB, SIZE_MAX,
     .candidates = {"32 KiB", "64 KiB", "128 KiB", "256 KiB", "512 KiB", "1 MiB"}},
    {"TUTTI_STAGED_ONE_SHOT_LIMIT", GPUS, 16 * KIB, 8 * MIB, .hidden_by = "TUTTI_ONE_SHOT_LIMIT"},
    {"TUTTI_ONE_SHOT_LIMIT", GPUS, KIB, .last = 2 * MIB},
    {"TUTTI_ONE_SHOT_LIMIT", HOST, 64, .last = 256 * KIB},
};

enum { KNOBS = sizeof knobs / sizeof *knobs };

struct search {
    const struct job *job;
    int device, memory;
    char heading[64], device_name[128];
    struct stopwatch watch;
    char values[KNOBS][VALUE_SIZE]; /* those chosen so far; empty for a default */
};

__attribute__((format(printf, 2, 3))) static void show(const struct search *search,
                                                       const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (search->job->rank == 0)
        vfprintf(stderr, format, arguments);
    va_end(arguments);
}

static void spell_key(const struct knob *knob, char key[VALUE_SIZE]) {
    snprintf(key, VALUE_SIZE, "%s", knob->variable + strlen(PREFIX));
    for (char *letter = key; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
}

static void spell_size(size_t bytes, char value[VALUE_SIZE]) {
    const size_t unit = bytes >= MIB && bytes % MIB == 0   ? MIB
                        : bytes >= KIB && bytes % KIB == 0 ? KIB
                                                           : 1;
    snprintf(value, VALUE_SIZE, "%zu %s", bytes / unit,
             unit == MIB   ? "MiB"
             : unit == KIB ? "KiB"
                           : "B");
}

/* With the values chosen so far. NULL if the ranks cannot have such a communicator. */
static tutti_comm *create(const struct search *search) {
    tutti_comm *comm = NULL;
    for (int i = 0; i < KNOBS; i++)
        if (search->values[i][0])
            setenv(knobs[i].variable, search->values[i], true);
    search->job->create(search->device, &comm);
    for (int i = 0; i < KNOBS; i++)
        if (search->values[i][0])
            unsetenv(knobs[i].variable);
    return comm;
}

/* Destroys the communicators. Sizes rise by `factor`, and each gets a dot. */
static void run_race(struct search *search, tutti_comm **comms, size_t first, size_t last,
                     size_t factor, struct race *race) {
    last = last < search->watch.bytes ? last : search->watch.bytes;
    for (int i = 0; i < race->rivals; i++)
        if (!comms[i])
            require(TUTTI_ERR_UNSUPPORTED);
    for (size_t bytes = first; bytes <= last && race->sizes < MOST_SIZES; bytes *= factor) {
        race->bytes[race->sizes] = bytes;
        stopwatch_race(&search->watch, comms, race->rivals, bytes, race->seconds[race->sizes++]);
        show(search, ".");
    }
    for (int i = 0; i < race->rivals; i++)
        tutti_comm_destroy(comms[i]);
}

static void choose_candidate(struct search *search, const struct knob *knob, char *value) {
    tutti_comm *comms[MOST_RIVALS] = {create(search)};
    const char *names[MOST_RIVALS] = {""};
    struct race race = {.rivals = 1};
    for (const char *const *name = knob->candidates; *name; name++) {
        snprintf(value, VALUE_SIZE, "%s", *name);
        names[race.rivals] = *name;
        comms[race.rivals] = create(search);
        race.rivals += comms[race.rivals] != NULL;
    }
    run_race(search, comms, knob->first, knob->last, 4, &race);
    snprintf(value, VALUE_SIZE, "%s", names[race_winner(&race)]);
}

/* A variable that the user has set would override the profile, so it stays as it is. */
static bool is_free(const struct search *search, const char *variable) {
    const char *value = getenv(variable);
    bool is_unset = !value || !*value;
    search->job->broadcast(&is_unset, sizeof is_unset);
    return is_unset;
}

static void choose_switch_point(struct search *search, const struct knob *knob, char *value) {
    tutti_comm *comms[2];
    struct race race = {.rivals = 2};
    const bool uncovers = knob->hidden_by && is_free(search, knob->hidden_by);
    if (uncovers)
        setenv(knob->hidden_by, "0", true);
    for (int i = 0; i < race.rivals; i++) {
        spell_size(i == 0 ? 0 : knob->last, value);
        comms[i] = create(search);
    }
    if (uncovers)
        unsetenv(knob->hidden_by);
    run_race(search, comms, knob->first, knob->last, 2, &race);
    const size_t limit = race_switch_point(&race);
    spell_size(limit, value);
    if (limit == search->watch.bytes && limit < knob->last)
        value[0] = 0; /* the point lies beyond the sizes that were timed */
}

/* How many times as fast all the chosen values are as none of them. */
static double confirm(struct search *search) {
    const struct search untuned = {.job = search->job, .device = search->device};
    tutti_comm *comms[] = {create(&untuned), NULL};
    struct race race = {.rivals = 2};
    comms[1] = create(search);
    run_race(search, comms, search->memory == HOST ? 64 : KIB, SIZE_MAX, 2, &race);
    return race_gain(&race, 1);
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

static double tune_knobs(struct search *search) {
    int steps = 1, step = 0;
    for (int i = 0; i < KNOBS; i++)
        steps += (knobs[i].memories & search->memory) != 0;
    for (int i = 0; i < KNOBS; i++) {
        char key[VALUE_SIZE], *value = search->values[i];
        if (!(knobs[i].memories & search->memory))
            continue;
        spell_key(&knobs[i], key);
        show(search, "  %d/%d %s ", ++step, steps, key);
        if (!is_free(search, knobs[i].variable)) {
            show(search, "is left to %s\n", knobs[i].variable);
            continue;
        }
        if (knobs[i].first > search->watch.bytes) {
            show(search, "needs a larger --largest\n");
            continue;
        }
        (knobs[i].candidates[0] ? choose_candidate : choose_switch_point)(search, &knobs[i], value);
        show(search, " %s\n", value[0] ? value : "the default");
    }
    show(search, "  %d/%d all of these ", steps, steps);
    const double gain = confirm(search);
    show(search, " %.2f times as fast as the defaults%s\n", gain,
         gain > 1 ? "" : ", so those stay");
    return gain;
}

static void write_section(const struct search *search, double gain, FILE *profile) {
    char date[32] = "", largest[VALUE_SIZE], key[VALUE_SIZE];
    struct tm local;
    if (localtime_r(&(time_t){time(NULL)}, &local))
        strftime(date, sizeof date, "%F", &local);
    spell_size(search->watch.bytes, largest);
    fprintf(profile, "\n%s\n# Tutti %s on %s, %s, up to %s: %.2f times as fast as the defaults%s\n",
            search->heading, tutti_version(), search->device_name, date, largest, gain,
            gain > 1 ? "" : ", so these are off");
    for (int i = 0; i < KNOBS; i++) {
        spell_key(&knobs[i], key);
        if (search->values[i][0])
            fprintf(profile, "%s%s = %s\n", gain > 1 ? "" : "# ", key, search->values[i]);
    }
}

/* Multicast serves only on one node. Gives what multicast_allow_for_now does, or -1. */
static int check_multicast(const struct search *search, int gpu, FILE *profile) {
    static const char *const variables[] = {"TUTTI_TRANSPORTS", "TUTTI_MULTICAST_OBJECTS"};
    const struct job *job = search->job;
    if (search->memory != OWN_GPUS || strstr(search->heading, "nodes") ||
        !multicast_is_offered(job, gpu))
        return -1;
    show(search, "  checking multicast ");
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        if (!is_free(search, variables[i])) {
            show(search, "is left out, since %s is set\n", variables[i]);
            return -1;
        }
    return multicast_check(job, gpu, search->watch.bytes, profile) ? multicast_allow_for_now(gpu)
                                                                   : -1;
}

bool search_run(const struct job *job, int device, struct effort effort, FILE *profile) {
    struct search search = {.job = job, .device = device};
    tutti_comm *comm = create(&search);
    if (!comm)
        return false;
    read_description(&search, comm);
    const int ordinal = tutti_comm_device(comm);
    stopwatch_open(&search.watch, job, ordinal, effort.largest_bytes, effort.repeats);
    tutti_comm_destroy(comm);
    show(&search, "Tuning %s\n", search.heading);
    const int allowance = check_multicast(&search, ordinal, profile);
    const double gain = tune_knobs(&search);
    if (allowance >= 0) {
        unsetenv("TUTTI_PROFILE");
        close(allowance);
    }
    if (job->rank == 0)
        write_section(&search, gain, profile);
    stopwatch_close(&search.watch);
    return true;
}
