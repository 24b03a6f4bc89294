/* The subcommands of `tutti`. Each gets the arguments from its own name on. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <stdio.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

int exec_main(int argc, char **argv);
int info_main(int argc, char **argv);
int status_main(int argc, char **argv);

static inline void *allocate(size_t count, size_t bytes) {
    void *memory = calloc(count, bytes);
    if (!memory) {
        perror("tutti");
        exit(EXIT_FAILURE);
    }
    return memory;
}

#endif
