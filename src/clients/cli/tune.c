/* `tutti tune`: its options, and the profile that it adds to. */
#include <errno.h>
#include <getopt.h>
#include <string.h>
#include <sys/stat.h>

#include "append.h"
#include "base/numbers.h"
#include "command.h"
#include "search.h"

static const char usage[] =
    "usage: mpirun -np N tutti tune [OPTION...]\n"
    "       tutti tune --ranks N [OPTION...]\n"
    "\n"
    "Measures switch points, chunk sizes and block counts for that many ranks, and adds them to a\n"
    "profile, which TUTTI_PROFILE=FILE then loads. Behind NVSwitch it also checks the results of\n"
    "transport multicast, and the profile turns that on for these GPUs if they are right.\n"
    "\n"
    "  --ranks N           start N processes, without mpirun\n"
    "  --device host|cuda  tune only this memory (both, if there is a GPU)\n"
    "  --output FILE       the profile (tutti.profile)\n"
    "  --largest SIZE      the largest call, in K, M or G (64M)\n"
    "  --repeat N          take the median of N timings (5)\n";

struct request {
    int ranks;
    bool on_host, on_gpus;
    const char *path;
    struct search_limits limits;
};

/* The library reads the file, so that nothing is ever added to one that is no profile. */
static bool is_profile(const char *path) {
    setenv("TUTTI_PROFILE", path, true);
    const size_t capacity = tutti_config_describe(NULL, NULL, 0) + 1;
    char *text = allocate(capacity, 1);
    tutti_config_describe(NULL, text, capacity);
    unsetenv("TUTTI_PROFILE");
    const char *refusal = strstr(text, "\nrefused: ");
    if (refusal)
        fprintf(stderr, "tutti tune: cannot add to %s: %s", path, refusal + strlen("\nrefused: "));
    free(text);
    return !refusal;
}

static FILE *open_profile(const char *path) {
    struct stat file;
    const bool is_new = stat(path, &file) != 0 || file.st_size == 0;
    if (!is_new && !is_profile(path))
        return NULL;
    FILE *profile = append_open(path);
    if (profile && (!is_new || fputs("tutti-profile 1\n", profile) >= 0) && fflush(profile) == 0)
        return profile;
    fprintf(stderr, "tutti tune: cannot write %s: %s\n", path, strerror(errno));
    if (profile)
        fclose(profile);
    return NULL;
}

static bool has_gpu(void) {
    int count;
    bool found = job.rank == 0 && tutti_device_count(&count) == TUTTI_OK;
    job_broadcast(&found, sizeof found);
    return found;
}

static bool tune_memory(int device, struct search_limits limits, FILE *profile) {
    const bool is_tuned = search_run(device, limits, profile);
    if (!is_tuned && job.rank == 0)
        fprintf(stderr, "tutti tune: cannot tune %s: %s\n",
                device == TUTTI_HOST ? "host memory" : "GPUs", tutti_last_error());
    if (profile)
        fflush(profile);
    return is_tuned;
}

static bool close_profile(FILE *profile, const char *path, bool has_results) {
    if (fclose(profile) != 0) {
        fprintf(stderr, "tutti tune: cannot write %s: %s\n", path, strerror(errno));
        return false;
    }
    char *full_path = realpath(path, NULL);
    if (has_results)
        printf("export TUTTI_PROFILE='%s'\n", full_path ? full_path : path);
    free(full_path);
    return true;
}

static int tune(const struct request *request) {
    FILE *profile = job.rank == 0 ? open_profile(request->path) : NULL;
    bool is_open = profile != NULL;
    job_broadcast(&is_open, sizeof is_open);
    if (!is_open)
        return EXIT_FAILURE;
    const bool on_gpus = request->on_gpus && (!request->on_host || has_gpu());
    int tuned = request->on_host && tune_memory(TUTTI_HOST, request->limits, profile);
    tuned += on_gpus && tune_memory(TUTTI_ANY_GPU, request->limits, profile);
    const bool is_saved = !profile || close_profile(profile, request->path, tuned > 0);
    return is_saved && tuned == request->on_host + on_gpus ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(const struct request *request) {
    unsetenv("TUTTI_PROFILE"); /* the search starts from the defaults */
    const bool is_launched = job_join_launcher();
    if (!is_launched && !request->ranks)
        job_require_alone();
    if (!is_launched)
        job_fork(request->ranks ? request->ranks : 1, 1);
    int status = EXIT_USAGE;
    if (job.size > 1 && !(request->ranks && is_launched))
        status = tune(request);
    else if (job.rank == 0)
        fprintf(stderr, "tutti tune: start 2 or more ranks, with either mpirun or --ranks\n%s",
                usage);
    fflush(stdout);
    job_finish();
    return status;
}

static bool read_largest(const char *text, size_t *bytes) {
    if (!argument_size(text, bytes) || *bytes < KIB || *bytes > 1024 * MIB)
        return false;
    *bytes = round_down(*bytes, KIB);
    return true;
}

/* What the option takes, if it is not this value. */
static const char *read_option(struct request *request, int letter, const char *value) {
    switch (letter) {
    case 'o': request->path = value; return NULL;
    case 'n':
        return argument_integer(value, 2, TUTTI_MAX_NODE_RANKS, &request->ranks)
                   ? NULL
                   : "--ranks takes 2 to 64, not";
    case 'r':
        return argument_integer(value, 1, 1000, &request->limits.repeats)
                   ? NULL
                   : "--repeat takes 1 to 1000, not";
    case 'l':
        return read_largest(value, &request->limits.largest_bytes)
                   ? NULL
                   : "--largest takes 1K to 1G, not";
    default:
        return read_device(value, &request->on_host, &request->on_gpus)
                   ? NULL
                   : "--device takes host or cuda, not";
    }
}

int tune_main(int argc, char **argv) {
    static const struct option known[] = {{"ranks", required_argument, NULL, 'n'},
                                          {"device", required_argument, NULL, 'd'},
                                          {"output", required_argument, NULL, 'o'},
                                          {"largest", required_argument, NULL, 'l'},
                                          {"repeat", required_argument, NULL, 'r'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct request request = {0, true, true, "tutti.profile", {64 << 20, 5}};
    for (int letter; (letter = getopt_long(argc, argv, ":ho:", known, NULL)) != -1;) {
        if (letter == 'h') {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        if (letter == ':' || letter == '?')
            return reject("tune", usage,
                          letter == ':' ? "a value must follow" : "there is no option",
                          argv[optind - 1]);
        const char *problem = read_option(&request, letter, optarg);
        if (problem)
            return reject("tune", usage, problem, optarg);
    }
    return optind < argc ? reject("tune", usage, "it takes no argument", argv[optind])
                         : run(&request);
}
