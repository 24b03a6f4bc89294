/* A team of forked processes that meet in shared memory. */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"
#include "quit.h"
#include "team.h"

/* Longer than a sleeping rank takes to wake, so that nobody sleeps in the second of two barriers.
 */
enum { SPIN_NS = 500000 };

static struct meeting {
    _Alignas(64) atomic_uint arrived;
    atomic_uint sleepers;
    _Alignas(64) atomic_uint generation;
    _Alignas(64) char messages[TUTTI_MAX_NODE_RANKS][TEAM_MESSAGE_BYTES];
} * meeting;

static bool core_for_each_rank;

static void barrier(void) {
    unsigned generation = meeting->generation;
    if (++meeting->arrived == (unsigned)team.size) {
        meeting->arrived = 0;
        meeting->generation++;
        if (meeting->sleepers)
            syscall(SYS_futex, &meeting->generation, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
        return;
    }
    int64_t spin_until = core_for_each_rank ? clock_ns() + SPIN_NS : 0;
    while (meeting->generation == generation) {
        if (clock_ns() < spin_until)
            continue;
        meeting->sleepers++;
        syscall(SYS_futex, &meeting->generation, FUTEX_WAIT, generation, NULL, NULL, 0);
        meeting->sleepers--;
    }
}

static void allgather(const void *mine, void *all, size_t bytes) {
    memcpy(meeting->messages[team.rank], mine, bytes);
    barrier();
    for (int rank = 0; rank < team.size; rank++)
        memcpy((char *)all + rank * bytes, meeting->messages[rank], bytes);
    barrier();
}

static tutti_status create_comm(int device, tutti_comm **comm) {
    tutti_id id = {0};
    if (team.rank == 0 && tutti_id_create(&id) != TUTTI_OK)
        fail("%s", tutti_last_error());
    team_share(&id, sizeof id);
    return tutti_comm_create(&id, team.rank, team.size, device, NULL, comm);
}

static void leave(void) {
    munmap(meeting, sizeof *meeting);
}

/* Waits for the children until one fails, and then ends the rest. Returns the job's exit status. */
static int supervise(pid_t *children, int ranks) {
    int result = EXIT_SUCCESS;
    for (int running = ranks; running > 0 && result == EXIT_SUCCESS;) {
        int status;
        pid_t ended = wait(&status);
        if (ended < 0)
            fail("wait: %s", strerror(errno));
        for (int rank = 0; rank < ranks; rank++) {
            if (children[rank] != ended)
                continue;
            children[rank] = 0;
            running--;
            result = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
            if (WIFSIGNALED(status))
                fprintf(stderr, "tutti-perf: rank %d: %s\n", rank, strsignal(WTERMSIG(status)));
        }
    }
    for (int rank = 0; rank < ranks; rank++)
        if (children[rank])
            kill(children[rank], SIGKILL);
    for (int rank = 0; rank < ranks; rank++)
        if (children[rank])
            waitpid(children[rank], NULL, 0);
    return result;
}

/* Returns its rank in each child. The parent only supervises. */
static int fork_ranks(int ranks) {
    pid_t children[TUTTI_MAX_NODE_RANKS];
    pid_t parent = getpid();
    signal(SIGCHLD, SIG_DFL); /* inherited as ignored, it would discard the exit statuses */
    for (int rank = 0; rank < ranks; rank++) {
        children[rank] = fork();
        if (children[rank] < 0)
            fail("cannot start rank %d: %s", rank, strerror(errno));
        if (children[rank] > 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
        return rank;
    }
    exit(supervise(children, ranks));
}

void team_fork(int ranks) {
    meeting =
        mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (meeting == MAP_FAILED)
        fail("mmap: %s", strerror(errno));
    cpu_set_t cores;
    core_for_each_rank = !sched_getaffinity(0, sizeof cores, &cores) && CPU_COUNT(&cores) >= ranks;

    int rank = ranks > 1 ? fork_ranks(ranks) : 0;
    team = (struct team){rank, ranks, barrier, allgather, create_comm, leave};
}
