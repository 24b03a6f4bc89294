/* Counts what 50 communicators of the same ranks add to a process, and times making one. */
#include "communicators.h"

#include <dirent.h>
#include <unistd.h>

#include "../thread_list.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"
#include "report.h"
#include "timeout.h"

/* Threads start, take their names and end a little after the call that caused it. */
enum { COUNT = 50, SETTLING_US = 50000 };

struct usage {
    int tutti_threads, threads, descriptors;
};

static struct usage read_usage(void) {
    job.barrier();
    usleep(SETTLING_US);
    struct thread_list threads = thread_list_read();
    struct usage usage = {threads.of_tutti, threads.all, 0};
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        fail("cannot list /proc/self/fd: %m");
    while (readdir(descriptors))
        usage.descriptors++;
    closedir(descriptors);
    job.barrier();
    return usage;
}

static void print_gain(const char *how, const char *which, struct usage from, struct usage to) {
    double tutti_threads = job_reduce(to.tutti_threads - from.tutti_threads, JOB_MAX);
    double threads = job_reduce(to.threads - from.threads, JOB_MAX);
    double descriptors = job_reduce(to.descriptors - from.descriptors, JOB_MAX);
    job_print("%8s  %6s  %15.0f  %11.0f  %11.0f\n", how, which, tutti_threads, threads,
              descriptors);
}

/* Splits `parent`, or creates a communicator if that is NULL. */
static tutti_comm *make(tutti_comm *parent) {
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_comm *comm;
    config.max_blocks = options.blocks;
    timeout_start("tutti", "");
    require_tutti(parent ? tutti_comm_split(parent, 0, job.rank, &config, &comm)
                         : job.create_comm(device.identity.ordinal, &config, &comm));
    return comm;
}

/* Each one runs a barrier, so that what it makes at its first call counts too. */
static void count_gains(tutti_comm *parent) {
    const char *how = parent ? "split" : "create";
    tutti_comm *comms[COUNT];
    struct usage after[1 + COUNT] = {read_usage()};
    for (int made = 1; made <= COUNT; made++) {
        tutti_comm *comm = comms[made - 1] = make(parent);
        require_tutti(tutti_barrier(comm, device.stream));
        require_tutti(tutti_comm_wait(comm));
        if (made <= 2 || made >= COUNT - 1)
            after[made] = read_usage();
    }
    print_gain(how, "1st", after[0], after[1]);
    print_gain(how, "2nd", after[1], after[2]);
    print_gain(how, "50th", after[COUNT - 1], after[COUNT]);
    print_gain(how, "all", after[0], after[COUNT]);
    for (int i = COUNT - 1; i >= 0; i--)
        tutti_comm_destroy(comms[i]);
}

static double time_in_us(tutti_comm *parent) {
    for (int i = 0; i < options.warmup_iterations; i++)
        tutti_comm_destroy(make(parent));
    int64_t start = job_start_together();
    for (int i = 0; i < options.iterations; i++)
        tutti_comm_destroy(make(parent));
    return job_reduce((double)(clock_ns() - start) / 1e3 / options.iterations, JOB_MAX);
}

void communicators_run(void) {
    report_title("communicators");
    job_print("# What a process gains with each of %d communicators; the most on any rank\n",
              COUNT);
    job_print("# %6s  %6s  %15s  %11s  %11s\n", "by", "which", "Tutti's threads", "all threads",
              "descriptors");
    count_gains(NULL);
    tutti_comm *parent = make(NULL);
    count_gains(parent);
    tutti_comm_destroy(parent);

    job_print("# Making and destroying one, the mean of %d; a row for each repeat, in us\n",
              options.iterations);
    job_print("# %12s  %21s  %12s\n", "create alone", "create beside another", "split");
    for (int repeat = 0; repeat < options.repeats; repeat++) {
        double alone = time_in_us(NULL);
        parent = make(NULL);
        double beside = time_in_us(NULL), split = time_in_us(parent);
        tutti_comm_destroy(parent);
        job_print("%14.1f  %21.1f  %12.1f\n", alone, beside, split);
    }
}
