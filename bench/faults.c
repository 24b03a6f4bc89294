/* tutti-faults: how soon each kind of fault is reported, and what an idle communicator costs. */
#include <getopt.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tutti/tutti.h>

#include "clients/common/argument.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"
#include "idle.h"

enum { MAX_RUNS = 99, TIMEOUT_MS = 2000, SETTLING_MS = 20 };

const char tool_name[] = "tutti-faults";

enum fault {
    MISMATCH,
    ABSENT_RANK,
    RECEIVE,
    SPLIT,
    DEATH,
    EARLY_DESTROY,
    ABORT,
    LATENESS,
    STOP,
    IDLE
};

/* The last rank is at fault, while the others wait in a barrier. */
static const struct {
    const char *name;
    tutti_status status;
} faults[] = {
    [MISMATCH] = {"mismatch", TUTTI_ERR_MISMATCH},
    [ABSENT_RANK] = {"mismatch-with-absentee", TUTTI_ERR_MISMATCH},
    [RECEIVE] = {"receive-against-collective", TUTTI_ERR_MISMATCH},
    [SPLIT] = {"split-against-collective", TUTTI_ERR_MISMATCH},
    [DEATH] = {"death", TUTTI_ERR_PEER_LOST},
    [EARLY_DESTROY] = {"departure", TUTTI_ERR_PEER_LOST},
    [ABORT] = {"abort", TUTTI_ERR_ABORTED},
    [LATENESS] = {"late-rank", TUTTI_ERR_TIMEOUT},
    [STOP] = {"stopped-rank", TUTTI_ERR_TIMEOUT},
    [IDLE] = {"idle", TUTTI_OK},
};

/* What the processes of one run share. */
struct run {
    pid_t faulty_process;
    atomic_int finished_ranks;
    enum fault fault;
    int ranks, device;
    bool after_idling;
    double start_ms, results[TUTTI_MAX_NODE_RANKS][IDLE_FIGURES]; /* a fault has only the first */
};

static void require(tutti_status status, tutti_status expected) {
    if (status != expected)
        fail("got %s and not %s: %s", tutti_status_name(status), tutti_status_name(expected),
             tutti_last_error());
}

static void inject_fault(struct run *run, tutti_comm **comm) {
    tutti_comm *child;
    if (faults[run->fault].status != TUTTI_ERR_TIMEOUT)
        sleep_ms(SETTLING_MS + getpid() * 137 % 300); /* anywhere in the watchdogs' period */
    run->faulty_process = getpid();
    run->start_ms = read_ms(CLOCK_MONOTONIC);
    switch (run->fault) {
    case MISMATCH:
    case ABSENT_RANK: tutti_allreduce(*comm, NULL, NULL, 0, TUTTI_F32, TUTTI_SUM, NULL); break;
    case RECEIVE: tutti_recv(*comm, NULL, 0, TUTTI_F32, 0, NULL); break;
    case SPLIT: tutti_comm_split(*comm, 0, 0, NULL, &child); break;
    case DEATH: raise(SIGKILL); break;
    case EARLY_DESTROY: tutti_comm_destroy(*comm); _exit(0);
    case ABORT: tutti_comm_abort(*comm); break;
    case STOP: raise(SIGSTOP); break;
    default: break;
    }
}

static double time_of_failure(struct run *run, tutti_comm *comm, int rank) {
    if (rank == run->ranks - 1)
        inject_fault(run, &comm);
    else if (run->fault != ABSENT_RANK || rank != 1)
        tutti_barrier(comm, NULL);
    tutti_comm_wait(comm);
    while (tutti_comm_status(comm) == TUTTI_OK)
        sleep_ms(1);
    return read_ms(CLOCK_MONOTONIC);
}

static _Noreturn void run_rank(struct run *run) {
    const int rank = job.rank;
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_comm *comm;
    /* Long enough for the ranks to start, unless the timeout is what is timed. */
    config.timeout_ms = faults[run->fault].status == TUTTI_ERR_TIMEOUT ? TIMEOUT_MS : 60000;
    if (run->fault == IDLE)
        require(idle_measure_device(run->device, rank, run->results[rank]), TUTTI_OK);
    require(job.create_comm(run->device, &config, &comm), TUTTI_OK);
    require(tutti_barrier(comm, NULL), TUTTI_OK);
    require(tutti_comm_wait(comm), TUTTI_OK);
    if (run->after_idling || run->fault == IDLE)
        sleep_ms(QUIET_MS);
    job.barrier();
    if (run->fault == IDLE)
        idle_measure_communicator(run->results[rank]);
    else
        run->results[rank][0] = time_of_failure(run, comm, rank);
    require(tutti_comm_status(comm), faults[run->fault].status);
    if (run->fault == IDLE)
        job.barrier();
    tutti_comm_destroy(comm);
    if (++run->finished_ranks == run->ranks - 1 && run->fault == STOP)
        kill(run->faulty_process, SIGCONT);
    _exit(0);
}

static void run_once(struct run *run) {
    run->start_ms = 0;
    run->finished_ranks = 0;
    if (job_spawn(run->ranks, 1))
        run_rank(run);
    if (job_supervise(run->fault == DEATH ? run->ranks - 1 : -1) != EXIT_SUCCESS)
        exit(EXIT_FAILURE);
}

/* Of the ranks that are not at fault. */
static double worst_of(const struct run *run, int figure) {
    double worst = 0;
    for (int rank = 0; rank < run->ranks - 1; rank++)
        worst = run->results[rank][figure] > worst ? run->results[rank][figure] : worst;
    return worst - run->start_ms -
           (faults[run->fault].status == TUTTI_ERR_TIMEOUT ? TIMEOUT_MS : 0);
}

static void report(struct run *run, int runs) {
    double results[IDLE_FIGURES][MAX_RUNS];
    bool is_idle = run->fault == IDLE;
    int figures = is_idle ? IDLE_FIGURES : 1;
    for (int i = 0; i < runs; i++) {
        run_once(run);
        for (int figure = 0; figure < figures; figure++)
            results[figure][i] = worst_of(run, figure);
    }
    for (int figure = 0; figure < figures; figure++) {
        const double middle = median(results[figure], runs);
        printf("%-28s %9.3f %9.3f  %s\n", is_idle ? idle_names[figure] : faults[run->fault].name,
               middle, results[figure][runs - 1],
               is_idle                                          ? "% of a core"
               : faults[run->fault].status == TUTTI_ERR_TIMEOUT ? "ms after the timeout"
                                                                : "ms");
    }
    if (fflush(stdout) || ferror(stdout))
        fail("cannot write the results");
}

static _Noreturn void exit_with_usage(int status) {
    FILE *out = status ? stderr : stdout;
    fputs(
        "Usage: tutti-faults [-n RANKS] [-r RUNS] [-g] [-i] [FAULT...]\n"
        "Times each FAULT, or all, until the last of the other ranks has its error. It forks 3 to\n"
        "256 ranks (4), up to 99 times (5), with -g on GPUs. Do not kill or stop ranks under MPS.\n"
        "With -i the communicator is first left idle, so that its threads wake less often.\n"
        "Faults:",
        out);
    for (int fault = 0; fault <= IDLE; fault++)
        fprintf(out, "%s%s", fault % 4 ? " " : "\n  ", faults[fault].name);
    fputs("\n", out);
    exit(status);
}

static int parse_count(int min, int max) {
    int count;
    if (!argument_integer(optarg, min, max, &count))
        exit_with_usage(EXIT_USAGE);
    return count;
}

static unsigned parse_faults(char **names) {
    unsigned chosen = 0;
    for (; *names; names++) {
        int fault = 0;
        while (fault <= IDLE && strcmp(*names, faults[fault].name) != 0)
            fault++;
        if (fault > IDLE)
            exit_with_usage(2);
        chosen |= 1U << fault;
    }
    return chosen ? chosen : ~0U;
}

int main(int argc, char **argv) {
    struct run *run =
        mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int runs = 5;
    if (run == MAP_FAILED)
        fail("mmap: %m");
    *run = (struct run){.ranks = 4, .device = TUTTI_HOST};
    static const struct option words[] = {{"help", .val = 'h'}, {"version", .val = 'V'}, {0}};
    for (int flag; (flag = getopt_long(argc, argv, "n:r:gih", words, NULL)) != -1;) {
        switch (flag) {
        case 'n': run->ranks = parse_count(3, TUTTI_MAX_NODE_RANKS); break;
        case 'r': runs = parse_count(1, MAX_RUNS); break;
        case 'g': run->device = TUTTI_ANY_GPU; break;
        case 'i': run->after_idling = true; break;
        case 'V': printf("tutti-faults %s\n", tutti_version()); return 0;
        default: exit_with_usage(flag == 'h' ? 0 : 2);
        }
    }
    unsigned chosen = parse_faults(argv + optind);
    if (job_has_siblings())
        refuse("it starts its own ranks: use it without mpirun or srun");
    setenv("TUTTI_LOG", "off", false);
    unsetenv("TUTTI_TIMEOUT_MS");
    printf("%-28s %9s %9s\n", "# fault", "median", "worst");
    fflush(stdout);
    for (run->fault = 0; run->fault <= IDLE; run->fault++)
        if (chosen >> run->fault & 1)
            report(run, runs);
    return 0;
}
