/* Counts what 50 communicators of the same ranks add to a process, and times making one. */
#include "communicators.h"

#include <dirent.h>
#include <unistd.h>

#include "../thread_list.h"
#include "clock.h"
#include "quit.h"
#include "report.h"
#include "team.h"

/* Threads start, take their names and end a little after the call that caused it. */
enum { COMMUNICATORS = 50, SETTLING_US = 50000 };

struct usage {
    int tutti_threads, threads, descriptors;
};

static struct usage read_usage(void) {
    team.barrier();
    usleep(SETTLING_US);
    struct thread_list threads = thread_list_read();
    struct usage usage = {threads.of_tutti, threads.all, 0};
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        fail("cannot list /proc/self/fd: %m");
    while (readdir(descriptors))
        usage.descriptors++;
    closedir(descriptors);
    team.barrier();
    return usage;
}

static void print_gain(const char *how, const char *which, struct usage from, struct usage to) {
    double tutti_threads = team_combine(to.tutti_threads - from.tutti_threads, GREATEST);
    double threads = team_combine(to.threads - from.threads, GREATEST);
    double descriptors = team_combine(to.descriptors - from.descriptors, GREATEST);
    report_print("%8s  %6s  %15.0f  %11.0f  %11.0f\n", how, which, tutti_threads, threads,
                 descriptors);
}

/* Splits `parent`, or creates a communicator if that is NULL. */
static tutti_comm *make(tutti_comm *parent) {
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_comm *comm;
    config.max_blocks = options.blocks;
    set_deadline(options.timeout_seconds, "tutti", "");
    require_tutti(parent ? tutti_comm_split(parent, 0, team.rank, &config, &comm)
                         : team.create_comm(device.identity.ordinal, &config, &comm));
    return comm;
}

/* Each one runs a barrier, so that what it makes at its first call counts too. */
static void count_gains(tutti_comm *parent) {
    const char *how = parent ? "split" : "create";
    tutti_comm *comms[COMMUNICATORS];
    struct usage after[1 + COMMUNICATORS] = {read_usage()};
    for (int made = 1; made <= COMMUNICATORS; made++) {
        tutti_comm *comm = comms[made - 1] = make(parent);
        require_tutti(tutti_barrier(comm, device.stream));
        require_tutti(tutti_comm_wait(comm));
        if (made <= 2 || made >= COMMUNICATORS - 1)
            after[made] = read_usage();
    }
    print_gain(how, "1st", after[0], after[1]);
    print_gain(how, "2nd", after[1], after[2]);
    print_gain(how, "50th", after[COMMUNICATORS - 1], after[COMMUNICATORS]);
    print_gain(how, "all", after[0], after[COMMUNICATORS]);
    for (int i = COMMUNICATORS - 1; i >= 0; i--)
        tutti_comm_destroy(comms[i]);
}

static double time_in_us(tutti_comm *parent) {
    for (int i = 0; i < options.warmup_iterations; i++)
        tutti_comm_destroy(make(parent));
    int64_t start = team_start_together();
    for (int i = 0; i < options.iterations; i++)
        tutti_comm_destroy(make(parent));
    return team_combine((double)(clock_ns() - start) / 1e3 / options.iterations, GREATEST);
}

void communicators_run(void) {
    report_title("communicators");
    report_print("# What a process gains with each of %d communicators; the most on any rank\n",
                 COMMUNICATORS);
    report_print("# %6s  %6s  %15s  %11s  %11s\n", "by", "which", "Tutti's threads", "all threads",
                 "descriptors");
    count_gains(NULL);
    tutti_comm *parent = make(NULL);
    count_gains(parent);
    tutti_comm_destroy(parent);

    report_print("# Making and destroying one, the mean of %d; a row for each repeat, in us\n",
                 options.iterations);
    report_print("# %12s  %21s  %12s\n", "create alone", "create beside another", "split");
    for (int repeat = 0; repeat < options.repeats; repeat++) {
        double alone = time_in_us(NULL);
        parent = make(NULL);
        double beside = time_in_us(NULL), split = time_in_us(parent);
        tutti_comm_destroy(parent);
        report_print("%14.1f  %21.1f  %12.1f\n", alone, beside, split);
    }
}
