/* Finds, watches and forks processes. */
#include "support/process.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/cluster.h"
#include "support/gpu.h"
#include "support/worker.h"

char process_state(pid_t pid) {
    char path[48], state = 0;
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", (int)pid, (int)pid);
    FILE *file = fopen(path, "re");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state;
}

void process_await_stop(pid_t pid) {
    while (process_state(pid) != 'T')
        clock_sleep_ms(1);
}

pid_t process_of(const struct rank *rank, int index) {
    pid_t own = getpid(), all[TUTTI_MAX_NODE_RANKS];
    rank_allgather(rank, &own, all, sizeof own);
    return all[index];
}

bool process_may_signal(void) {
    const bool is_under_mps = options.platform != PLATFORM_HOST && gpu_is_under_mps();
    if (mpi_launcher)
        worker_skip("mpirun would end the other ranks too");
    else if (is_under_mps)
        worker_skip("a client must not be stopped or killed under MPS");
    return !mpi_launcher && !is_under_mps;
}

pid_t fork_child(void) {
    fflush(NULL);
    const pid_t child = fork();
    CHECK(child > 0 || (child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0));
    return child;
}

void await_child(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_THAT(status == 0, "the child ended with status 0x%x", status);
}
