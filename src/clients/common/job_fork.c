/* A job of forked processes, which talk through shared memory. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/shm_group.h"

static struct shm_group *group;
static int process;                          /* in a child: its number */
static pid_t children[TUTTI_MAX_NODE_RANKS]; /* in the parent: those still running */
static int running;

static void barrier(void) {
    shm_group_barrier(group);
}

static void allgather(const void *mine, void *all, size_t bytes) {
    shm_group_allgather(group, process, mine, all, bytes);
}

static void finish(void) {
    shm_group_destroy(group);
}

static void join(int rank, int size) {
    process = rank;
    job = (struct job){rank, size, barrier, allgather, job_create_from_id, .finish = finish};
}

bool job_spawn(int processes, int ranks_each) {
    const pid_t parent = getpid();
    group = shm_group_create(processes, processes * ranks_each);
    signal(SIGCHLD, SIG_DFL); /* inherited as ignored, it would discard the exit statuses */
    for (running = 0; running < processes; running++) {
        children[running] = fork();
        if (children[running] < 0)
            fail("cannot start rank %d: %m", running);
        if (children[running] > 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
        join(running, processes);
        return true;
    }
    shm_group_destroy(group);
    return false;
}

static int exit_status_of(int rank, int wait_status, int expected_death) {
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    if (rank == expected_death && WTERMSIG(wait_status) == SIGKILL)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s: rank %d: %s\n", tool_name, rank, strsignal(WTERMSIG(wait_status)));
    return EXIT_FAILURE;
}

int job_supervise(int expected_death) {
    const int processes = running;
    int result = EXIT_SUCCESS;
    while (running > 0 && result == EXIT_SUCCESS) {
        int status;
        pid_t ended = wait(&status);
        if (ended < 0)
            fail("wait: %m");
        for (int rank = 0; rank < processes; rank++) {
            if (children[rank] != ended)
                continue;
            children[rank] = 0;
            running--;
            result = exit_status_of(rank, status, expected_death);
        }
    }
    for (int rank = 0; rank < processes; rank++)
        if (children[rank])
            kill(children[rank], SIGKILL);
    for (int rank = 0; rank < processes; rank++)
        if (children[rank])
            waitpid(children[rank], NULL, 0);
    return result;
}

void job_fork(int processes, int ranks_each) {
    if (processes == 1) {
        group = shm_group_create(1, ranks_each);
        join(0, 1);
    } else if (!job_spawn(processes, ranks_each)) {
        exit(job_supervise(-1));
    }
}
