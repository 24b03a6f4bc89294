/* The `tutti` command: finds the subcommand. */
#include <string.h>

#include <tutti/tutti.h>

#include "command.h"

const char tool_name[] = "tutti";

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"exec", "run a program with Tutti in place of NCCL and Gloo", exec_main},
    {"info", "print the devices, nodes, settings, transports and routes", info_main},
    {"status", "show running jobs, and who holds them up", status_main},
    {"tune", "measure the best settings for this hardware, and save them as a profile", tune_main},
    {0},
};

static void print_usage(FILE *file) {
    fputs("usage: tutti COMMAND [OPTION...]\n"
          "       tutti --help | --version\n\n",
          file);
    for (const struct command *command = commands; command->name; command++)
        fprintf(file, "  %-8s%s\n", command->name, command->summary);
    fputs("\n`tutti COMMAND --help` lists a command's options.\n", file);
}

static int print_version(void) {
    printf("tutti %s\n", tutti_version());
    return EXIT_SUCCESS;
}

static int run(int argc, char **argv) {
    const char *word = argc > 1 ? argv[1] : "";
    for (const struct command *command = commands; command->name; command++)
        if (strcmp(word, command->name) == 0)
            return argc > 2 && strcmp(argv[2], "--version") == 0 ? print_version()
                                                                 : command->run(argc - 1, argv + 1);
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(word, "--version") == 0)
        return print_version();
    if (argc > 1)
        fprintf(stderr, "tutti: there is no %s \"%s\"\n", *word == '-' ? "option" : "command",
                word);
    print_usage(stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    int status = run(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    perror("tutti: could not write the output");
    return EXIT_FAILURE;
}
