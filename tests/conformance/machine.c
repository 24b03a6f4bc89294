/* Machines that are short of something: cores, /dev/shm, or a shared network namespace. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "conformance/suite.h"
#include "support/worker.h"

static bool write_id_map(const char *path, unsigned id) {
    FILE *file = fopen(path, "w");
    if (!file)
        return false;
    fprintf(file, "%u %u 1\n", id, id);
    return fclose(file) == 0;
}

/* Without privileges it takes a user namespace too, in which the process keeps its user id.
   Mounts are made private, so that what the test mounts is seen by this process alone. */
static bool enter_namespaces(int kinds) {
    const unsigned user = geteuid();
    if (unshare(kinds | CLONE_NEWNS) != 0 && (unshare(kinds | CLONE_NEWNS | CLONE_NEWUSER) != 0 ||
                                              !write_id_map("/proc/self/uid_map", user)))
        return false;
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

static bool skip_unless(const struct rank *rank, bool permitted) {
    const bool skipped = rank_any(rank, !permitted);
    if (skipped)
        worker_skip("this user may not make namespaces");
    return skipped;
}

static void with_another_dev_shm(struct rank *rank) {
    const unsigned long *mount_flags = rank->data;
    if (skip_unless(rank, enter_namespaces(0) &&
                              mount("tmpfs", "/dev/shm", "tmpfs", *mount_flags, "size=1m") == 0))
        return;
    rank_join(rank);
    batch_run(rank, &(struct call){ALLREDUCE, 2 << 20, .type = TUTTI_F32}, 1);
    batch_run_sample(rank);
}

/* The host names are equal, but no descriptor can pass. Host memory then needs MPI or a plug-in. */
static void separate_namespaces(struct rank *rank) {
    if (skip_unless(rank, rank->index != 1 || enter_namespaces(CLONE_NEWNET)))
        return;
    const tutti_bootstrap bootstrap = rank_bootstrap(rank);
    const tutti_config config = rank_config();
    CHECK_STATUS(tutti_comm_create_bootstrap(&bootstrap, rank->device, &config, &rank->comm),
                 TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("on 2 nodes");
    CHECK_ERROR_SAYS("create the communicator with tutti_comm_create_mpi");
}

static cpu_set_t confine_to_two_cores(void) {
    cpu_set_t cores;
    CHECK(sched_getaffinity(0, sizeof cores, &cores) == 0);
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 2; core--)
        CPU_CLR(core, &cores);
    CHECK(sched_setaffinity(0, sizeof cores, &cores) == 0);
    return cores;
}

static void *busy_loop(void *stop) {
    while (!atomic_load((atomic_bool *)stop))
        ;
    return NULL;
}

/* Ranks are descheduled at any point of a call here. The speed is the benchmark's business. */
static void two_cores_and_two_busy_loops(struct rank *rank) {
    const cpu_set_t cores = confine_to_two_cores();
    const bool busy = rank->index < 2;
    atomic_bool stop = false;
    pthread_t thread = 0;
    cpu_set_t afterwards;

    rank_join(rank);
    CHECK(!busy || pthread_create(&thread, NULL, busy_loop, &stop) == 0);
    batch_finish(batch_create_random(rank, memory_plain(rank->device), 200, 64 << 10));
    atomic_store(&stop, true);
    CHECK(!busy || pthread_join(thread, NULL) == 0);
    CHECK(sched_getaffinity(0, sizeof afterwards, &afterwards) == 0);
    CHECK(CPU_EQUAL(&cores, &afterwards));
}

enum { CHANGES_ITS_PROCESS = HOST_ONLY | NO_COMM | OWN_PROCESSES | NOT_UNDER_MPI };

static const unsigned long writable = 0, read_only = MS_RDONLY;

const struct test machine_tests[] = {
    {"/dev/shm of 1 MB", with_another_dev_shm, 3, CHANGES_ITS_PROCESS, .data = &writable},
    {"/dev/shm read-only", with_another_dev_shm, 3, CHANGES_ITS_PROCESS, .data = &read_only},
    {"separate namespaces are separate nodes", separate_namespaces, 3, CHANGES_ITS_PROCESS,
     .settings = "TUTTI_PLUGINS= TUTTI_TRANSPORTS="},
    {"two cores and two busy loops", two_cores_and_two_busy_loops, 8, .flags = CHANGES_ITS_PROCESS},
    {0},
};
