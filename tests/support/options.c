/* Parses the command line of a program made of tests. */
#include "support/options.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tutti/comm.h>

struct options options = {
    .sizes = {3},
    .size_count = 1,
    .seed = 1,
    .random_calls = 200,
    .timeout_s = 60,
    .max_failures = INT_MAX,
    .only = "*",
};

static const char usage[] =
    "usage: %s [OPTION...]\n"
    "  --device host|cuda|sim  host memory (default), a real GPU, or the simulated driver\n"
    "  --memory KIND           of the calls: plain (default), owned, registered or mixed\n"
    "  --ranks N,N,...         rank counts for tests that take any (default 3)\n"
    "  --seed N                of all sizes, offsets and inputs (default 1)\n"
    "  --calls N               in each random program (default 200)\n"
    "  --only PATTERN          run the tests whose names match this shell pattern, or @(A|B)\n"
    "  --light                 run the few tests that suit ranks which take turns on a GPU\n"
    "  --long                  also run those that take minutes or gigabytes\n"
    "  --any-order             check float sums and products to the error bound of any order\n"
    "  --any-rounding          the same, where each step may also round to a short type\n"
    "  --nccl                  as --any-rounding, and skip the tests that NCCL cannot pass\n"
    "  --staged                skip the tests that staging on the calling thread cannot pass\n"
    "  --nccl-hosts N          make NCCL take the ranks for N hosts, on any nodes\n"
    "  --timeout SECONDS       of a wait for a peer; a test gets five times that (default 60)\n"
    "  --max-failures N        skip the remaining tests after this many failures\n";

static bool parse_seed(const char *text, uint64_t *seed) {
    char *end;
    errno = 0;
    *seed = strtoull(text, &end, 0);
    return errno == 0 && end != text && *end == '\0';
}

static bool parse_count(const char *text, int most, int *count) {
    uint64_t value;
    if (!parse_seed(text, &value) || value < 1 || value > (uint64_t)most)
        return false;
    *count = (int)value;
    return true;
}

static bool parse_sizes(const char *typed) {
    char copy[256], *list = copy;
    snprintf(copy, sizeof copy, "%s", typed);
    options.size_count = 0;
    for (const char *item; (item = strsep(&list, ","));)
        if (options.size_count == OPTIONS_MAX_SIZES ||
            !parse_count(item, TUTTI_MAX_NODE_RANKS, &options.sizes[options.size_count++]))
            return false;
    return true;
}

bool options_parse_platform(const char *name) {
    static const char *const names[] = {"host", "cuda", "sim"};
    for (options.platform = PLATFORM_HOST; options.platform <= PLATFORM_SIM; options.platform++)
        if (strcmp(name, names[options.platform]) == 0)
            return true;
    return false;
}

static bool parse_buffer_mode(const char *name) {
    static const char *const names[] = {"plain", "owned", "registered", "mixed"};
    for (options.buffer_mode = BUFFERS_PLAIN; options.buffer_mode <= BUFFERS_MIXED;
         options.buffer_mode++)
        if (strcmp(name, names[options.buffer_mode]) == 0)
            return true;
    return false;
}

static bool parse_option(int letter, char *value) {
    switch (letter) {
    case 'd': return options_parse_platform(value);
    case 'M': return parse_buffer_mode(value);
    case 'r': return parse_sizes(value);
    case 's': return parse_seed(value, &options.seed);
    case 'c': return parse_count(value, INT_MAX, &options.random_calls);
    case 't': return parse_count(value, 3600, &options.timeout_s);
    case 'm': return parse_count(value, INT_MAX, &options.max_failures);
    case 'o': options.only = value; return true;
    case 'O': options.arithmetic = ANY_ORDER; return true;
    case 'H': return parse_count(value, TUTTI_MAX_NODE_RANKS, &options.nccl_hosts);
    case 'N': options.on_nccl = true; /* fall through */
    case 'R': options.arithmetic = ANY_ROUNDING; return true;
    case 'S': options.staged = true; return true;
    case 'l': options.light = true; return true;
    case 'L': options.long_run = true; return true;
    default: return false;
    }
}

bool options_parse(int argc, char **argv) {
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},  {"ranks", required_argument, NULL, 'r'},
        {"seed", required_argument, NULL, 's'},    {"calls", required_argument, NULL, 'c'},
        {"timeout", required_argument, NULL, 't'}, {"max-failures", required_argument, NULL, 'm'},
        {"only", required_argument, NULL, 'o'},    {"light", no_argument, NULL, 'l'},
        {"any-order", no_argument, NULL, 'O'},     {"any-rounding", no_argument, NULL, 'R'},
        {"nccl", no_argument, NULL, 'N'},          {"nccl-hosts", required_argument, NULL, 'H'},
        {"memory", required_argument, NULL, 'M'},  {"long", no_argument, NULL, 'L'},
        {"staged", no_argument, NULL, 'S'},        {0},
    };
    bool good = true;
    options.words = argv;
    for (int letter; good && (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
        good = parse_option(letter, optarg);
    if (good && optind == argc)
        return true;
    fprintf(stderr, usage, argv[0]);
    return false;
}
