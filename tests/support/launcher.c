/* Starts the rank processes, hands them tests, and ends them. */
#include "support/launcher.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/cluster.h"

/* After one rank fails, the others get this long to stop their kernels and say what they saw. */
enum { GRACE_MS = 2000 };

static struct worker {
    pid_t pid; /* under mpirun: that for the first worker, and 0 for the others */
    int socket;
    bool dying; /* it said that it would kill itself */
} workers[TUTTI_MAX_NODE_RANKS];
static int worker_count;

static struct sync_area *sync_area;

/* cmocka's handlers would carry a crashed rank on into the parent's next case. */
static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
static struct sigaction first_handlers[LENGTH(crash_signals)];

void launcher_init(void) {
    for (size_t i = 0; i < LENGTH(crash_signals); i++)
        sigaction(crash_signals[i], NULL, &first_handlers[i]);
}

static _Noreturn void become_worker(pid_t parent, int socket) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    for (size_t i = 0; i < LENGTH(crash_signals); i++)
        sigaction(crash_signals[i], &first_handlers[i], NULL);
    for (int i = 0; i < worker_count; i++)
        close(workers[i].socket);
    if (cluster_ranks() > 0)
        cluster_enter(cluster_node_of(worker_count));
    worker_main(worker_count, socket, sync_area);
}

static void add_worker(void) {
    const pid_t parent = getpid();
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    fflush(NULL);
    const pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        close(ends[0]);
        become_worker(parent, ends[1]);
    }
    close(ends[1]);
    workers[worker_count++] = (struct worker){.pid = pid, .socket = ends[0]};
}

static void launch_workers(int ranks) {
    static int file = -1;
    int sockets[TUTTI_MAX_NODE_RANKS];
    if (file >= 0)
        close(file);
    file = memfd_create("sync_area", MFD_CLOEXEC);
    sync_area = sync_area_map(file);
    CHECK_THAT(cluster_ranks() > 0 && ranks <= TUTTI_MAX_NODE_RANKS,
               "run this inside tests/nodes/cluster, with %d ranks at most", TUTTI_MAX_NODE_RANKS);
    const pid_t mpirun = mpi_launcher->launch(ranks, file, sockets);
    for (worker_count = 0; worker_count < ranks; worker_count++)
        workers[worker_count] =
            (struct worker){.pid = worker_count == 0 ? mpirun : 0, .socket = sockets[worker_count]};
}

/* Waits for a process to end, and kills it at the deadline. True if it ended as it should. */
static bool reap(int index, int64_t deadline_ms, bool quietly) {
    const struct worker *worker = &workers[index];
    int status = 0;
    while (worker->pid && waitpid(worker->pid, &status, WNOHANG) == 0) {
        if (clock_ms() >= deadline_ms) {
            kill(worker->pid, SIGKILL);
            waitpid(worker->pid, NULL, 0);
            fprintf(stderr, "rank %d was still running, and was killed\n", index);
            return false;
        }
        clock_sleep_ms(1);
    }
    if (WIFSIGNALED(status) && !(worker->dying && WTERMSIG(status) == SIGKILL)) {
        fprintf(stderr, "rank %d died: %s\n", index, strsignal(WTERMSIG(status)));
        return false;
    }
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
        if (!quietly)
            fprintf(stderr, "rank %d exited with status %d\n", index, WEXITSTATUS(status));
        return false;
    }
    return true;
}

static bool stop_within(int64_t wait_ms, bool quietly) {
    const int64_t deadline_ms = clock_ms() + wait_ms;
    bool clean = true;
    for (int i = 0; i < worker_count; i++)
        close(workers[i].socket);
    for (int i = 0; i < worker_count; i++)
        clean &= reap(i, deadline_ms, quietly);
    worker_count = 0;
    sync_area_destroy(sync_area);
    sync_area = NULL;
    return clean;
}

bool launcher_stop(void) {
    return stop_within(options.timeout_s * 1000, false);
}

static enum outcome read_report(int index, enum outcome so_far) {
    struct report report;
    if (recv(workers[index].socket, &report, sizeof report, 0) != sizeof report)
        report = (struct report){OUTCOME_FAILED, "it ended without a report"};
    workers[index].dying = report.outcome == OUTCOME_DYING;
    if (report.outcome == OUTCOME_FAILED)
        fprintf(stderr, "rank %d: %s\n", index, report.text);
    else if (report.outcome > so_far)
        printf("skipped: %s\n", report.text);
    return report.outcome > so_far ? report.outcome : so_far;
}

static enum outcome collect_reports(int size, int64_t deadline_ms) {
    struct pollfd awaited[TUTTI_MAX_NODE_RANKS];
    enum outcome outcome = OUTCOME_PASSED;
    for (int i = 0; i < size; i++)
        awaited[i] = (struct pollfd){.fd = workers[i].socket, .events = POLLIN};

    for (int left = size; left > 0;) {
        const int64_t wait_ms = deadline_ms - clock_ms();
        if (wait_ms <= 0 || poll(awaited, (nfds_t)size, (int)wait_ms) <= 0) {
            if (outcome != OUTCOME_FAILED)
                fprintf(stderr, "the test passed its deadline\n");
            return OUTCOME_FAILED;
        }
        for (int i = 0; i < size; i++) {
            if (awaited[i].revents == 0)
                continue;
            outcome = read_report(i, outcome);
            awaited[i].fd = -1;
            left--;
        }
        if (outcome == OUTCOME_FAILED && deadline_ms > clock_ms() + GRACE_MS)
            deadline_ms = clock_ms() + GRACE_MS;
    }
    return outcome;
}

void launcher_start_simulated_node(void) {
    static int file = -1;
    char path[48];
    if (file >= 0)
        close(file);
    file = memfd_create("node", MFD_CLOEXEC);
    if (mpi_launcher)
        snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    else
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    CHECK(file >= 0 && setenv("CUSIM_NODE", path, 1) == 0);
}

enum outcome launcher_run(const struct command *command, int deadline_s) {
    /* mpirun cannot add ranks. */
    if (mpi_launcher && worker_count < command->size && !launcher_stop())
        return OUTCOME_FAILED;
    if (!sync_area) {
        if (options.platform == PLATFORM_SIM)
            launcher_start_simulated_node();
        if (mpi_launcher)
            launch_workers(command->size > cluster_ranks() ? command->size : cluster_ranks());
        else
            sync_area = sync_area_create();
    }
    sync_area_open(sync_area, command->size);
    while (worker_count < command->size)
        add_worker();
    /* If a process has gone, its missing report shows that. */
    for (int i = 0; i < command->size; i++)
        send(workers[i].socket, command, sizeof *command, MSG_NOSIGNAL);

    const enum outcome outcome = collect_reports(command->size, clock_ms() + deadline_s * 1000);
    if (outcome == OUTCOME_FAILED)
        stop_within(GRACE_MS, true);
    for (int i = 0; i < worker_count; i++)
        if (workers[i].dying)
            return launcher_stop() ? outcome : OUTCOME_FAILED;
    return outcome;
}
