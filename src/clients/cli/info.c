/* `tutti info`: makes communicators as a program would, and prints what they say of themselves. */
#include <getopt.h>
#include <stdarg.h>
#include <string.h>

#include "command.h"
#include "devices.h"

static const char usage[] =
    "usage: [mpirun ...] tutti info [--device host|cuda]\n"
    "\n"
    "Prints the devices and the settings, and then the nodes, transports and routes of a\n"
    "communicator on host memory and of one on GPUs. --device makes only one of them.\n"
    "The exit status is 1 if none could be made.\n";

static struct job job;

/* Rank 0 speaks for all. */
__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (job.rank == 0)
        vprintf(format, arguments);
    va_end(arguments);
}

static void print_settings(void) {
    const size_t capacity = tutti_config_describe(NULL, NULL, 0) + 1;
    char *text = allocate(capacity, 1), *rest;
    tutti_config_describe(NULL, text, capacity);
    say("\nSettings%s\n", job.size > 1 ? " of rank 0" : "");
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        say("  %s\n", line);
    free(text);
}

/* Creation opens only the transports that it needs, so another communicator must try the rest. All
   ranks have the same such lines. A config would not do, since a variable overrides it. */
static bool try_if_not_needed(const char *line, int device) {
    char name[32];
    int end = 0;
    if (sscanf(line, "transport %31[^:]: not needed%n", name, &end) != 1 || end == 0)
        return false;
    tutti_comm *comm = NULL;
    char *transports = swap_variable("TUTTI_TRANSPORTS", strdup(name));
    char *log = swap_variable("TUTTI_LOG", strdup("off"));
    const tutti_status status = job.create(device, &comm);
    free(swap_variable("TUTTI_LOG", log));
    free(swap_variable("TUTTI_TRANSPORTS", transports));
    if (status == TUTTI_OK)
        say("  %s, and available\n", line);
    else
        say("  %s, and unavailable: %s\n", line, tutti_last_error());
    tutti_comm_destroy(comm);
    return true;
}

static bool print_communicator(const char *title, int device) {
    tutti_comm *comm = NULL;
    say("\nCommunicator on %s\n", title);
    if (job.create(device, &comm) != TUTTI_OK) {
        say("  cannot be made: %s\n", tutti_last_error());
        return false;
    }
    const size_t capacity = tutti_comm_describe(comm, NULL, 0) + 1;
    char *text = allocate(capacity, 1), *rest;
    tutti_comm_describe(comm, text, capacity);
    tutti_comm_destroy(comm);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (!try_if_not_needed(line, device))
            say("  %s\n", line);
    free(text);
    return true;
}

static int print_info(bool on_host, bool on_gpus) {
    job = job_join();
    if (job.why_no_mpi)
        say("Tutti %s, 1 rank, since %s\n", tutti_version(), job.why_no_mpi);
    else
        say("Tutti %s, %d %s\n", tutti_version(), job.size, job.size == 1 ? "rank" : "ranks");
    devices_print(&job);
    print_settings();
    bool made = on_host && print_communicator("host memory", TUTTI_HOST);
    made |= on_gpus && print_communicator("GPUs", TUTTI_ANY_GPU);
    /* mpirun may end rank 0 as soon as another rank has failed. */
    fflush(stdout);
    job.leave();
    return made ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int refuse(const char *problem, const char *word) {
    fprintf(stderr, "tutti info: %s \"%s\"\n%s", problem, word, usage);
    return EXIT_USAGE;
}

int info_main(int argc, char **argv) {
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool on_host = true, on_gpus = true;
    for (int letter; (letter = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (letter == 'h') {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        if (letter != 'd')
            return refuse(letter == ':' ? "a value must follow" : "there is no option",
                          argv[optind - 1]);
        if (!read_device(optarg, &on_host, &on_gpus))
            return refuse("--device takes host or cuda, not", optarg);
    }
    return optind < argc ? refuse("it takes no argument", argv[optind])
                         : print_info(on_host, on_gpus);
}
