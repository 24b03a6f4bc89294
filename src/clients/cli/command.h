/* The subcommands of `tutti`. Each gets the arguments from its own name on. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <tutti/tutti.h>

enum { EXIT_USAGE = 2 };

int exec_main(int argc, char **argv);
int info_main(int argc, char **argv);
int status_main(int argc, char **argv);
int tune_main(int argc, char **argv);

/* Reads the value of --device. */
static inline bool read_device(const char *value, bool *on_host, bool *on_gpus) {
    *on_host = strcasecmp(value, "host") == 0 || strcasecmp(value, "cpu") == 0;
    *on_gpus = strcasecmp(value, "cuda") == 0 || strcasecmp(value, "gpu") == 0;
    return *on_host || *on_gpus;
}

/* Ends the process unless the status is TUTTI_OK. Whoever started the ranks ends the others. */
static inline void require(tutti_status status) {
    if (status == TUTTI_OK)
        return;
    fprintf(stderr, "\ntutti: %s\n", tutti_last_error());
    exit(EXIT_FAILURE);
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

static inline void *allocate(size_t count, size_t bytes) {
    void *memory = calloc(count, bytes);
    if (!memory) {
        perror("tutti");
        exit(EXIT_FAILURE);
    }
    return memory;
}

#endif
