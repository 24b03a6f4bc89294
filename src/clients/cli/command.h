/* The subcommands of `tutti`. Each gets the arguments from its own name on. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tutti/tutti.h>

#include "clients/common/argument.h"
#include "clients/common/fail.h"

int exec_main(int argc, char **argv);
int info_main(int argc, char **argv);
int status_main(int argc, char **argv);
int tune_main(int argc, char **argv);

/* Reads the value of --device. */
static inline bool read_device(const char *value, bool *on_host, bool *on_gpus) {
    *on_host = argument_is(value, "host") || argument_is(value, "cpu");
    *on_gpus = argument_is(value, "cuda") || argument_is(value, "gpu");
    return *on_host || *on_gpus;
}

/* As require_tutti, but it first ends the line of progress on stderr. */
static inline void require(tutti_status status) {
    if (status != TUTTI_OK)
        fputc('\n', stderr);
    require_tutti(status);
}

/* Prints a subcommand's usage after the problem, and returns the exit status. */
static inline int reject(const char *command, const char *usage, const char *problem,
                         const char *word) {
    fprintf(stderr, "tutti %s: %s \"%s\"\n%s", command, problem, word, usage);
    return EXIT_USAGE;
}

/* Frees `value`, and gives the old one for the caller to free. NULL stands for unset. */
static inline char *swap_variable(const char *name, char *value) {
    const char *old = getenv(name);
    char *copy = old ? strdup(old) : NULL;
    if (value)
        setenv(name, value, true);
    else
        unsetenv(name);
    free(value);
    return copy;
}

#endif
