/* `tutti info`: makes communicators as a program would, and prints what they say of themselves. */
#include <getopt.h>
#include <string.h>

#include "command.h"
#include "devices.h"

#ifdef HAVE_MPI
#define WHY_NO_MPI "this process was not started by mpirun"
#else
#define WHY_NO_MPI "this build has no MPI"
#endif

static const char usage[] =
    "usage: [mpirun ...] tutti info [--device host|cuda]\n"
    "\n"
    "Prints the devices and the settings, and then the nodes, transports and routes of a\n"
    "communicator on host memory and of one on GPUs. --device makes only one of them.\n"
    "The exit status is 1 if none could be made.\n";

static void print_settings(void) {
    const size_t capacity = tutti_config_describe(NULL, NULL, 0) + 1;
    char *text = allocate(capacity, 1), *rest;
    tutti_config_describe(NULL, text, capacity);
    job_print("\nSettings%s\n", job.size > 1 ? " of rank 0" : "");
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        job_print("  %s\n", line);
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
    const tutti_status status = job.create_comm(device, NULL, &comm);
    free(swap_variable("TUTTI_LOG", log));
    free(swap_variable("TUTTI_TRANSPORTS", transports));
    if (status == TUTTI_OK)
        job_print("  %s, and available\n", line);
    else
        job_print("  %s, and unavailable: %s\n", line, tutti_last_error());
    tutti_comm_destroy(comm);
    return true;
}

static bool print_communicator(const char *title, int device) {
    tutti_comm *comm = NULL;
    job_print("\nCommunicator on %s\n", title);
    if (job.create_comm(device, NULL, &comm) != TUTTI_OK) {
        job_print("  cannot be made: %s\n", tutti_last_error());
        return false;
    }
    const size_t capacity = tutti_comm_describe(comm, NULL, 0) + 1;
    char *text = allocate(capacity, 1), *rest;
    tutti_comm_describe(comm, text, capacity);
    tutti_comm_destroy(comm);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (!try_if_not_needed(line, device))
            job_print("  %s\n", line);
    free(text);
    return true;
}

static int print_info(bool on_host, bool on_gpus) {
    if (!job_join_launcher()) {
        job_require_alone();
        job_fork(1, 1);
        job_print("Tutti %s, 1 rank, since " WHY_NO_MPI "\n", tutti_version());
    } else {
        job_print("Tutti %s, %d %s\n", tutti_version(), job.size, job.size == 1 ? "rank" : "ranks");
    }
    devices_print();
    print_settings();
    bool made = on_host && print_communicator("host memory", TUTTI_HOST);
    made |= on_gpus && print_communicator("GPUs", TUTTI_ANY_GPU);
    /* mpirun may end rank 0 as soon as another rank has failed. */
    fflush(stdout);
    job_finish();
    return made ? EXIT_SUCCESS : EXIT_FAILURE;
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
            return reject("info", usage,
                          letter == ':' ? "a value must follow" : "there is no option",
                          argv[optind - 1]);
        if (!read_device(optarg, &on_host, &on_gpus))
            return reject("info", usage, "--device takes host or cuda, not", optarg);
    }
    return optind < argc ? reject("info", usage, "it takes no argument", argv[optind])
                         : print_info(on_host, on_gpus);
}
