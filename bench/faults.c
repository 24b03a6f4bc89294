/* tutti-faults: how soon each kind of fault is reported, and what an idle communicator costs. */
#include <getopt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tutti/tutti.h>

#include "idle.h"

enum { MOST_RANKS = 64, MOST_RUNS = 99, TIMEOUT_MS = 2000, SETTLING_MS = 20 };

enum fault { MISMATCH, ABSENTEE, RECEIVE, SPLIT, DEATH, DEPARTURE, ABORT, LATENESS, STOP, IDLE };

/* The last rank is at fault, while the others wait in a barrier. */
static const struct {
    const char *name;
    tutti_status status;
} faults[] = {
    [MISMATCH] = {"mismatch", TUTTI_ERR_MISMATCH},
    [ABSENTEE] = {"mismatch-with-absentee", TUTTI_ERR_MISMATCH},
    [RECEIVE] = {"receive-against-collective", TUTTI_ERR_MISMATCH},
    [SPLIT] = {"split-against-collective", TUTTI_ERR_MISMATCH},
    [DEATH] = {"death", TUTTI_ERR_PEER_LOST},
    [DEPARTURE] = {"departure", TUTTI_ERR_PEER_LOST},
    [ABORT] = {"abort", TUTTI_ERR_ABORTED},
    [LATENESS] = {"late-rank", TUTTI_ERR_TIMEOUT},
    [STOP] = {"stopped-rank", TUTTI_ERR_TIMEOUT},
    [IDLE] = {"idle", TUTTI_OK},
};

/* What the processes of one run share. */
struct run {
    pthread_barrier_t start;
    tutti_id id;
    enum fault fault;
    int ranks, device;
    bool after_idling;
    double began, results[MOST_RANKS][IDLE_FIGURES]; /* a fault has only the first */
};

static void require(tutti_status status, tutti_status expected) {
    if (status == expected)
        return;
    fprintf(stderr, "tutti-faults: got %s and not %s: %s\n", tutti_status_name(status),
            tutti_status_name(expected), tutti_last_error());
    _exit(1);
}

static void commit_fault(struct run *run, tutti_comm **comm) {
    tutti_comm *child;
    if (faults[run->fault].status != TUTTI_ERR_TIMEOUT)
        sleep_ms(SETTLING_MS + getpid() * 137 % 300); /* anywhere in the watchdogs' period */
    run->began = read_ms(CLOCK_MONOTONIC);
    switch (run->fault) {
    case MISMATCH:
    case ABSENTEE: tutti_allreduce(*comm, NULL, NULL, 0, TUTTI_F32, TUTTI_SUM, NULL); break;
    case RECEIVE: tutti_recv(*comm, NULL, 0, TUTTI_F32, 0, NULL); break;
    case SPLIT: tutti_comm_split(*comm, 0, 0, NULL, &child); break;
    case DEATH: raise(SIGKILL); break;
    case DEPARTURE: tutti_comm_destroy(*comm); _exit(0);
    case ABORT: tutti_comm_abort(*comm); break;
    case STOP: raise(SIGSTOP); break;
    default: break;
    }
}

static double time_of_failure(struct run *run, tutti_comm *comm, int rank) {
    if (rank == run->ranks - 1)
        commit_fault(run, &comm);
    else if (run->fault != ABSENTEE || rank != 1)
        tutti_barrier(comm, NULL);
    tutti_comm_wait(comm);
    while (tutti_comm_status(comm) == TUTTI_OK)
        sleep_ms(1);
    return read_ms(CLOCK_MONOTONIC);
}

static _Noreturn void be_rank(struct run *run, int rank) {
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_comm *comm;
    /* Long enough for the ranks to start, unless the timeout is what is timed. */
    config.timeout_ms = faults[run->fault].status == TUTTI_ERR_TIMEOUT ? TIMEOUT_MS : 60000;
    if (run->fault == IDLE)
        require(idle_measure_device(run->device, rank, run->results[rank]), TUTTI_OK);
    require(tutti_comm_create(&run->id, rank, run->ranks, run->device, &config, &comm), TUTTI_OK);
    require(tutti_barrier(comm, NULL), TUTTI_OK);
    require(tutti_comm_wait(comm), TUTTI_OK);
    if (run->after_idling || run->fault == IDLE)
        sleep_ms(DOZING_MS);
    pthread_barrier_wait(&run->start);
    if (run->fault == IDLE)
        idle_measure_communicator(run->results[rank]);
    else
        run->results[rank][0] = time_of_failure(run, comm, rank);
    require(tutti_comm_status(comm), faults[run->fault].status);
    if (run->fault == IDLE)
        pthread_barrier_wait(&run->start);
    tutti_comm_destroy(comm);
    _exit(0);
}

/* The first rank that fails takes the others along, since they may be waiting for it. */
static bool reap(pid_t *pids, int ranks) {
    bool is_good = true;
    for (int left = ranks, status; left > 0; left--) {
        pid_t pid = wait(&status);
        for (int rank = 0; rank < ranks; rank++)
            pids[rank] = pids[rank] == pid ? 0 : pids[rank];
        bool is_victim = pids[ranks - 1] == 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        is_good &= status == 0 || is_victim;
        for (int rank = 0; rank < ranks; rank++)
            if (pids[rank] && (!is_good || left == 2))
                kill(pids[rank], is_good ? SIGCONT : SIGKILL);
    }
    return is_good;
}

static void run_once(struct run *run) {
    pid_t pids[MOST_RANKS];
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&run->start, &shared, (unsigned)run->ranks);
    require(tutti_id_create(&run->id), TUTTI_OK);
    run->began = 0;
    for (int rank = 0; rank < run->ranks; rank++) {
        if ((pids[rank] = fork()) == 0)
            be_rank(run, rank);
        if (pids[rank] < 0) {
            perror("tutti-faults: fork");
            exit(1);
        }
    }
    if (!reap(pids, run->ranks))
        exit(1);
}

/* Of the ranks that are not at fault. */
static double worst_of(const struct run *run, int figure) {
    double worst = 0;
    for (int rank = 0; rank < run->ranks - 1; rank++)
        worst = run->results[rank][figure] > worst ? run->results[rank][figure] : worst;
    return worst - run->began - (faults[run->fault].status == TUTTI_ERR_TIMEOUT ? TIMEOUT_MS : 0);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(struct run *run, int runs) {
    double results[IDLE_FIGURES][MOST_RUNS];
    bool is_idle = run->fault == IDLE;
    int figures = is_idle ? IDLE_FIGURES : 1;
    for (int i = 0; i < runs; i++) {
        run_once(run);
        for (int figure = 0; figure < figures; figure++)
            results[figure][i] = worst_of(run, figure);
    }
    for (int figure = 0; figure < figures; figure++) {
        qsort(results[figure], (size_t)runs, sizeof **results, compare);
        printf("%-28s %9.3f %9.3f  %s\n", is_idle ? idle_names[figure] : faults[run->fault].name,
               results[figure][runs / 2], results[figure][runs - 1],
               is_idle                                          ? "% of a core"
               : faults[run->fault].status == TUTTI_ERR_TIMEOUT ? "ms after the timeout"
                                                                : "ms");
    }
    fflush(stdout);
}

static _Noreturn void quit_with_usage(int status) {
    FILE *out = status ? stderr : stdout;
    fputs(
        "Usage: tutti-faults [-n RANKS] [-r RUNS] [-g] [-i] [FAULT...]\n"
        "Times each FAULT, or all, until the last of the other ranks has its error. It forks 3 to\n"
        "64 ranks (4), up to 99 times (5), with -g on GPUs. Do not kill or stop ranks under MPS.\n"
        "With -i the communicator is first left idle, so that its threads wake less often.\n"
        "Faults:",
        out);
    for (int fault = 0; fault <= IDLE; fault++)
        fprintf(out, "%s%s", fault % 4 ? " " : "\n  ", faults[fault].name);
    fputs("\n", out);
    exit(status);
}

static int parse_count(int least, int most) {
    char *end;
    long count = strtol(optarg, &end, 10);
    if (*end || count < least || count > most)
        quit_with_usage(2);
    return (int)count;
}

static unsigned parse_faults(char **names) {
    unsigned chosen = 0;
    for (; *names; names++) {
        int fault = 0;
        while (fault <= IDLE && strcmp(*names, faults[fault].name) != 0)
            fault++;
        if (fault > IDLE)
            quit_with_usage(2);
        chosen |= 1U << fault;
    }
    return chosen ? chosen : ~0U;
}

int main(int argc, char **argv) {
    struct run *run =
        mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int runs = 5;
    if (run == MAP_FAILED) {
        perror("tutti-faults: mmap");
        return 1;
    }
    *run = (struct run){.ranks = 4, .device = TUTTI_HOST};
    static const struct option words[] = {{"help", .val = 'h'}, {"version", .val = 'V'}, {0}};
    for (int flag; (flag = getopt_long(argc, argv, "n:r:gih", words, NULL)) != -1;) {
        switch (flag) {
        case 'n': run->ranks = parse_count(3, MOST_RANKS); break;
        case 'r': runs = parse_count(1, MOST_RUNS); break;
        case 'g': run->device = TUTTI_ANY_GPU; break;
        case 'i': run->after_idling = true; break;
        case 'V': printf("tutti-faults %s\n", tutti_version()); return 0;
        default: quit_with_usage(flag == 'h' ? 0 : 2);
        }
    }
    unsigned chosen = parse_faults(argv + optind);
    setenv("TUTTI_LOG", "off", false);
    unsetenv("TUTTI_TIMEOUT_MS");
    printf("%-28s %9s %9s\n", "# fault", "median", "worst");
    fflush(stdout);
    for (run->fault = 0; run->fault <= IDLE; run->fault++)
        if (chosen >> run->fault & 1)
            report(run, runs);
    return 0;
}
