/* tutti_process_describe, on this test's own processes. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "observe/suite.h"
#include "support/random.h"

#define CHECK_SHOWS(words) CHECK_THAT(strstr(shown, words), "no \"%s\" in:\n%s", words, shown)

enum { PATIENCE_MS = 30000, LOOK_MS = 10 };

static char shown[1 << 16];

int pid_of(const struct rank *rank, int index) {
    int pids[TUTTI_MAX_NODE_RANKS];
    rank_allgather(rank, &(int){getpid()}, pids, sizeof(int));
    return pids[index];
}

const char *await_status(int pid, const char *words) {
    for (int waited = 0; waited < PATIENCE_MS; waited += LOOK_MS) {
        CHECK_OK(tutti_process_describe(pid, shown, sizeof shown, NULL));
        if (strstr(shown, words))
            break;
        clock_sleep_ms(LOOK_MS);
    }
    CHECK_SHOWS(words);
    return shown;
}

static int count_shown(const char *words) {
    int count = 0;
    for (const char *at = shown; (at = strstr(at, words)); at++)
        count++;
    return count;
}

static void a_late_rank(struct rank *rank) {
    const struct call first = {ALLREDUCE, 384, .type = TUTTI_F32};
    const struct call awaited = {ALLGATHER, 5, .type = TUTTI_U8};
    const int pid = pid_of(rank, 0);
    batch_run(rank, &first, 1);
    batch_run(rank, &first, 1);
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &awaited, 1);
    rank_barrier(rank);
    if (rank->index == 1) {
        await_status(pid, " s for rank 1 in call 3, allgather(5 x u8)\n");
        CHECK(count_shown("last made call 2, allreduce(384 x f32, sum)\n") == 1);
        CHECK(count_shown("total allreduce: 2 calls, 3.0 KiB\n") == 2);
        if (rank->device == TUTTI_HOST)
            CHECK_SHOWS(") is in call 3, allgather(5 x u8)\n    has waited ");
    }
    batch_issue_all(batch, rank->stream);
    batch_finish(batch);
}

static void a_stopped_rank(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    int value = 0;
    if (rank->index == 0) {
        CHECK_OK(tutti_recv(rank->comm, &value, 1, TUTTI_I32, 1, NULL));
        return;
    }
    await_status(pid, " s for rank 1 in recv(1 x i32, peer 1)\n");
    CHECK(kill(pid, SIGSTOP) == 0);
    await_status(pid, "stopped; last heard from ");
    CHECK(kill(pid, SIGCONT) == 0);
    CHECK_SHOWS("is in recv(1 x i32, peer 1)\n");
    CHECK_SHOWS("had then waited ");
    CHECK_SHOWS("has made no call\n");
    CHECK_OK(tutti_send(rank->comm, &value, 1, TUTTI_I32, 0, NULL));
}

static void a_life_from_start_to_end(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    tutti_comm *comm;
    config.name = "red\x1b[31m";
    if (rank->index == 1)
        await_status(pid, "\"red?[31m\" of 2 ranks\n  rank 0 (process ");
    CHECK_OK(tutti_comm_create(&id, rank->index, 2, TUTTI_HOST, &config, &comm));
    if (rank->index == 1) {
        CHECK_SHOWS("is creating it");
        tutti_comm_abort(comm);
        await_status(pid, "failed with TUTTI_ERR_ABORTED: ");
    }
    rank_barrier(rank);
    if (rank->index == 1) {
        await_status(getpid(), "has destroyed the communicator");
        await_status(pid, "no communicator");
    }
    tutti_comm_destroy(comm);
}

/* Gives the last, or -1. */
static int find_status_pages(int *count) {
    DIR *folder = opendir("/proc/self/fd");
    int last = -1;
    CHECK(folder);
    *count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
            strstr(target, "tutti-status") && ++*count)
            last = (int)strtol(entry->d_name, NULL, 10);
    }
    closedir(folder);
    return last;
}

static void many_ranks_in_one_process(struct rank *rank) {
    tutti_comm *comms[5];
    size_t length;
    char start[8];
    int descriptors;
    for (size_t i = 0; i < LENGTH(comms); i++)
        CHECK_OK(tutti_comm_create_local((int[]){TUTTI_HOST, TUTTI_HOST}, 2, NULL, &comms[i]));
    await_status(getpid(), "rank 1");
    CHECK(count_shown("\ncommunicator ") == 5 && count_shown("has made no call") == 10);
    CHECK_OK(tutti_process_describe(getpid(), start, sizeof start, &length));
    CHECK(strcmp(start, "process") == 0 && length > 500);
    find_status_pages(&descriptors);
    CHECK(descriptors == 1);
    for (size_t i = 0; i < LENGTH(comms); i++)
        tutti_comm_destroy(comms[i]);
    CHECK(find_status_pages(&descriptors) == -1);
}

/* Only root can become another user; any other tries root's first process. */
static void a_child_and_another_user(struct rank *rank) {
    enum { OTHER_USER = 65534 };
    const int parent = getpid(), child = fork();
    struct stat first;
    int outcome;
    if (child == 0) {
        bool is_right = tutti_process_describe(getpid(), shown, sizeof shown, NULL) == TUTTI_OK &&
                        strstr(shown, "no communicator");
        int stranger = seteuid(OTHER_USER) == 0 && geteuid() != getuid() ? parent : 1;
        if (stranger == parent || (stat("/proc/1", &first) == 0 && first.st_uid != geteuid()))
            is_right &=
                tutti_process_describe(stranger, shown, sizeof shown, NULL) == TUTTI_ERR_USAGE &&
                !shown[0];
        _exit(!is_right);
    }
    CHECK(waitpid(child, &outcome, 0) == child && outcome == 0);
    CHECK_STATUS(tutti_process_describe(child, NULL, 0, NULL), TUTTI_ERR_ARGUMENT);
    await_status(parent, "has made no call");
}

static void check_printable(void) {
    for (const unsigned char *at = (unsigned char *)shown; *at; at++)
        CHECK(*at >= ' ' || *at == '\n');
}

/* A copy of a real status page stands in for it, with its first page damaged in ever more places.
 */
static void a_damaged_status_page(struct rank *rank) {
    enum { HEADER = 24, COPIED = 4096, ROUNDS = 300 };
    unsigned char real[COPIED], damaged[COPIED];
    struct stat facts;
    int count, descriptor = find_status_pages(&count);
    CHECK_OK(tutti_barrier(rank->comm, NULL));
    CHECK(fstat(descriptor, &facts) == 0 && pread(descriptor, real, COPIED, 0) == COPIED);
    rank_leave(rank);
    descriptor = memfd_create("tutti-status", MFD_ALLOW_SEALING);
    CHECK(ftruncate(descriptor, facts.st_size) == 0 &&
          fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    for (int round = 0; round < ROUNDS; round++) {
        memcpy(damaged, real, COPIED);
        for (int i = 0; i < round * 4; i++)
            damaged[HEADER + 64 + random_below(&rank->own_random, COPIED - HEADER - 64)] =
                (unsigned char)random_next(&rank->own_random);
        CHECK(pwrite(descriptor, damaged, COPIED, 0) == COPIED);
        await_status(getpid(), round == 0 ? "total barrier: 1 call, 0 B" : "process");
        check_printable();
        for (tutti_job_format format = 0; format <= TUTTI_JOB_PROMETHEUS; format++) {
            CHECK_OK(tutti_job_describe(getpid(), format, shown, sizeof shown, NULL));
            check_printable();
        }
    }
    CHECK(pwrite(descriptor, "99.0", sizeof "99.0", 0) > 0);
    CHECK_STATUS(tutti_process_describe(getpid(), NULL, 0, NULL), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("version 99.0");
    close(descriptor);
}

const struct test status_tests[] = {
    {"status of a late rank", a_late_rank, 2, .flags = OWN_COMM},
    {"status of a stopped rank", a_stopped_rank, 2, .flags = HOST_ONLY | OWN_PROCESSES},
    {"status from creation to destruction", a_life_from_start_to_end, 2,
     .flags = HOST_ONLY | NO_COMM | OWN_PROCESSES},
    {"status of many ranks in one process", many_ranks_in_one_process, 1,
     .flags = HOST_ONLY | NO_COMM | OWN_PROCESSES},
    {"status of a child, and for another user", a_child_and_another_user, 1,
     .flags = HOST_ONLY | OWN_PROCESSES},
    {"status from a damaged page", a_damaged_status_page, 1, .flags = HOST_ONLY | OWN_PROCESSES},
    {0},
};
