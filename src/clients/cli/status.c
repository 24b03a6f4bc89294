/* `tutti status`: what a running process's ranks are doing. */
#include <limits.h>
#include <string.h>

#include <tutti/tutti.h>

#include "command.h"

static const char usage[] =
    "usage: tutti status PID...\n"
    "\n"
    "Shows each communicator of your process PID: for each rank on this node its latest call, how\n"
    "long it has waited and for whom, and its totals. The process is not disturbed, and may be\n"
    "stopped or stuck. Ranks on other nodes are not shown. A graph's replay shows only while it\n"
    "waits, and the totals count its calls once.\n";

/* 0 if it is none. */
static int parse_pid(const char *word) {
    int pid;
    return argument_integer(word, 1, INT_MAX, &pid) ? pid : 0;
}

/* The text may grow from one look to the next. */
static bool show(int pid) {
    for (size_t capacity = 1 << 16, length;; capacity = 2 * length) {
        char *text = allocate(capacity, 1);
        bool is_seen = tutti_process_describe(pid, text, capacity, &length) == TUTTI_OK;
        if (!is_seen)
            fprintf(stderr, "tutti status: %s\n", tutti_last_error());
        else if (length < capacity)
            fputs(text, stdout);
        free(text);
        if (!is_seen || length < capacity)
            return is_seen;
    }
}

int status_main(int argc, char **argv) {
    int outcome = EXIT_SUCCESS;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        if (!parse_pid(argv[i])) {
            fprintf(stderr, "tutti status: \"%s\" is not the number of a process\n", argv[i]);
            outcome = EXIT_USAGE;
        }
    }
    if (argc == 1 || outcome == EXIT_USAGE) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    for (int i = 1; i < argc; i++) {
        fputs(i > 1 ? "\n" : "", stdout);
        if (!show(parse_pid(argv[i])))
            outcome = EXIT_FAILURE;
    }
    return outcome;
}
