/* `tutti status`: what running jobs are doing, and who holds them up. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include <tutti/tutti.h>

#include "command.h"

static const char usage[] =
    "usage: tutti status [--watch] [--json | --prometheus] [PID...]\n"
    "\n"
    "Shows your jobs that have ranks on this node, or those of PID, a rank or its launcher: who\n"
    "holds each up, and what every rank is doing, on other nodes too. For a rank it also shows "
    "each\n"
    "of its communicators. No process is disturbed, and any may be stopped or stuck.\n"
    "\n"
    "  --watch       show them again every second\n"
    "  --json        for scripts: a line for each PID\n"
    "  --prometheus  the totals of this node's ranks, for a node exporter's text collector\n";

struct request {
    tutti_job_format format;
    bool watches;
    int *pids, count; /* a lone 0 stands for all jobs */
};

/* The text may grow from one look to the next. */
static bool show(int pid, tutti_job_format format) {
    for (size_t capacity = 1 << 16, length;; capacity = 2 * length) {
        char *text = allocate(capacity, 1);
        tutti_status status = tutti_job_describe(pid, format, text, capacity, &length);
        if (status != TUTTI_OK)
            fprintf(stderr, "tutti status: %s\n", tutti_last_error());
        else if (length < capacity)
            fputs(text, stdout);
        free(text);
        if (status != TUTTI_OK || length < capacity)
            return status == TUTTI_OK;
    }
}

static int run(const struct request *request) {
    const bool is_text = request->format == TUTTI_JOB_TEXT;
    for (bool are_seen = true;; sleep(1)) {
        if (request->watches && is_text && isatty(STDOUT_FILENO))
            fputs("\033[H\033[2J", stdout);
        for (int i = 0; i < request->count; i++) {
            fputs(i > 0 && is_text ? "\n" : "", stdout);
            are_seen &= show(request->pids[i], request->format);
        }
        if (!request->watches || !are_seen || fflush(stdout) != 0)
            return are_seen ? EXIT_SUCCESS : EXIT_FAILURE;
    }
}

/* The exit status, or -1 to go on. */
static int parse(int argc, char **argv, struct request *request) {
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        const bool is_json = strcmp(word, "--json") == 0;
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        if (is_json || strcmp(word, "--prometheus") == 0) {
            if (request->format != TUTTI_JOB_TEXT)
                return reject("status", usage, "choose one format, without", word);
            request->format = is_json ? TUTTI_JOB_JSON : TUTTI_JOB_PROMETHEUS;
        } else if (strcmp(word, "--watch") == 0) {
            request->watches = true;
        } else if (!argument_integer(word, 1, INT_MAX, &request->pids[request->count++])) {
            fprintf(stderr, "tutti status: \"%s\" is not an option, or the number of a process\n%s",
                    word, usage);
            return EXIT_USAGE;
        }
    }
    if (request->format == TUTTI_JOB_PROMETHEUS && request->count > 1)
        return reject("status", usage, "give one process, or none, with", "--prometheus");
    request->count += request->count == 0;
    return -1;
}

int status_main(int argc, char **argv) {
    struct request request = {TUTTI_JOB_TEXT, .pids = allocate((size_t)argc, sizeof(int))};
    int outcome = parse(argc, argv, &request);
    if (outcome < 0)
        outcome = run(&request);
    free(request.pids);
    return outcome;
}
