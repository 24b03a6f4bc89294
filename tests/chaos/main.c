/* The chaos test. Each run kills, stops or mismatches a random rank at a random moment, and often
   another during the recovery. A third of the runs also grow. No run may hang, give a wrong
   success, found two successors or leave anything behind. The seed fixes the script, though not the
   timing. */
#include <errno.h>
#include <ftw.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "chaos/chaos.h"
#include "support/clock.h"
#include "support/cluster.h"
#include "support/launcher.h"
#include "support/process.h"

enum { EXIT_SKIPPED = 77 };

static const char usage[] =
    "usage: %s [OPTION...]\n"
    "  --device host|cuda|sim  host memory (default), a real GPU, or the simulated driver\n"
    "  --runs N                (default 20)\n"
    "  --seed N                of the first run; the others count on from it (default 1)\n"
    "  --jobs N                runs at once (default 4)\n"
    "  --timeout SECONDS       after which a run counts as hung (default 120)\n"
    "Inside tests/nodes/cluster, the ranks are on its nodes.\n";

static struct totals { atomic_int killed, stopped, recovered, grown, not_grown; } * totals;

struct run {
    struct script script;
    struct results *results;
    pid_t processes[MOST_RANKS]; /* 0 once it has ended */
    int64_t stopped_at[MOST_RANKS];
    bool was_killed[MOST_RANKS];
    const char *problem;
};

static void *map_shared(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static bool is_to_be_killed(const struct script *script, int index) {
    return (script->faults[0].kind == KILL && script->faults[0].victim == index) ||
           (script->faults[1].kind == KILL && script->faults[1].victim == index);
}

static void poll_rank(struct run *run, int index) {
    int status;
    if (!run->processes[index] || waitpid(run->processes[index], &status, WNOHANG | WUNTRACED) <= 0)
        return;
    if (WIFSTOPPED(status)) {
        run->stopped_at[index] = clock_ms();
        totals->stopped++;
        return;
    }
    run->processes[index] = 0;
    run->was_killed[index] = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    totals->killed += run->was_killed[index];
    if (status != 0 && !(run->was_killed[index] && is_to_be_killed(&run->script, index)))
        run->problem = "a rank crashed, or failed a check";
}

/* False once all have ended. */
static bool poll_ranks(struct run *run) {
    int living = 0, running = 0, founders = 0;
    for (int index = 0; index < run->script.size; index++) {
        poll_rank(run, index);
        living += run->processes[index] != 0;
        founders += run->processes[index] && index < run->script.founders;
        running +=
            run->processes[index] && !run->stopped_at[index] && !run->results->ranks[index].is_idle;
    }
    run->results->founders_have_ended = founders == 0;
    for (int index = 0; index < run->script.size; index++) {
        const int pause_ms = run->script.pause_ms;
        if (run->processes[index] && run->stopped_at[index] &&
            (running == 0 || (pause_ms >= 0 && clock_ms() > run->stopped_at[index] + pause_ms))) {
            kill(run->processes[index], SIGCONT);
            run->stopped_at[index] = 0;
        }
    }
    return living > 0;
}

/* Why a rank cannot take part, or NULL. The others would wait for it at the start. */
static const char *obstacle_to(const struct run *run) {
    for (int index = 0; index < run->script.size; index++)
        if (!run->processes[index] && run->results->ranks[index].outcome == NO_GPU)
            return run->results->ranks[index].error;
    return NULL;
}

static void watch_ranks(struct run *run) {
    /* Well before a long timeout, which must not be what ends its wait. */
    const int64_t deadline_ms = clock_ms() + options.timeout_s * INT64_C(500);
    while (poll_ranks(run) && !run->problem && !obstacle_to(run)) {
        if (clock_ms() > deadline_ms)
            run->problem = "it hangs";
        clock_sleep_ms(2);
    }
    for (int index = 0; index < run->script.size; index++)
        if (run->processes[index]) {
            kill(run->processes[index], SIGKILL);
            waitpid(run->processes[index], NULL, 0);
        }
}

/* Whether `later` may have come from `earlier`, by shrinks and the grow. */
static bool may_follow(const struct script *script, struct seen_comm earlier,
                       struct seen_comm later) {
    const unsigned new_ranks = earlier.has_grown ? 0 : ~0U << script->founders;
    return later.has_grown >= earlier.has_grown && !(later.ranks & ~(earlier.ranks | new_ranks));
}

/* Only across nodes can the loss of an old rank make the others differ on the outcome. */
static const char *check_grow(const struct run *run) {
    const struct script *script = &run->script;
    const unsigned grown_from = run->results->grown_from;
    const bool spares_founders = !script_strikes_a_founder(script) && !script->has_short_timeout;
    for (int index = 0; index < script->founders; index++) {
        const struct rank_result *result = &run->results->ranks[index];
        if (grown_from >> index & 1 && result->has_failed_to_grow &&
            (cluster_ranks() == 0 || !script_strikes_a_founder(script)))
            return "a grow succeeded on some ranks only";
        if (!grown_from && spares_founders && result->recoveries > 0)
            return "a new rank broke the old communicator";
    }
    return NULL;
}

/* A rank that was on its way to a shrink with a list may be dropped by that list instead. */
static const char *check_results(const struct run *run) {
    const struct results *results = run->results;
    const int comms = results->comm_count < MOST_COMMS ? results->comm_count : MOST_COMMS;
    int lists = 0, left_out = 0;
    for (int a = 0; a < comms; a++)
        for (int b = 0; b < a; b++)
            if (!may_follow(&run->script, results->comms[a], results->comms[b]) &&
                !may_follow(&run->script, results->comms[b], results->comms[a]))
                return "two successors both worked";
    for (int step = 0; step < run->script.steps; step++)
        lists += run->script.step[step].action == SHRINK && run->script.step[step].detail % 2;
    for (int index = 0; index < run->script.size; index++)
        left_out += results->ranks[index].outcome == LEFT_OUT;
    if (!run->script.has_short_timeout && left_out > lists)
        return "a survivor was left out";
    if (waitpid(-1, NULL, WNOHANG) >= 0 || errno != ECHILD)
        return "a process was left behind";
    return check_grow(run);
}

static int run_one(uint64_t seed) {
    struct run run = {script_from(seed), .results = map_shared(sizeof *run.results)};
    pthread_barrierattr_t shared;
    bool has_recovered = false;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_barrier_init(&run.results->start, &shared, (unsigned)run.script.size) == 0);
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    if (options.platform == PLATFORM_SIM)
        launcher_start_simulated_node();
    options.seed = seed;
    for (int index = 0; index < run.script.size; index++)
        if ((run.processes[index] = fork_child()) == 0)
            run_worker(&run.script, run.results, index);
    watch_ranks(&run);
    const char *obstacle = obstacle_to(&run);
    if (obstacle && options.platform == PLATFORM_CUDA) {
        printf("skipped, since %s\n", obstacle);
        return EXIT_SKIPPED;
    }
    if (obstacle)
        run.problem = "there is no simulated GPU";
    for (const struct rank_result *result = run.results->ranks;
         result < run.results->ranks + MOST_RANKS; result++)
        has_recovered |= result->outcome == FINISHED && result->recoveries > 0;
    totals->recovered += has_recovered;
    totals->grown += run.results->grown_from != 0;
    totals->not_grown += run.results->invitation_count > 0 && !run.results->grown_from;
    if (!run.problem && !(run.problem = check_results(&run)))
        return EXIT_SUCCESS;
    printf("FAILED, since %s\n", run.problem);
    script_print(&run.script, run.results);
    return EXIT_FAILURE;
}

static bool parse(int argc, char **argv, int *runs, int *jobs) {
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},  {"runs", required_argument, NULL, 'r'},
        {"seed", required_argument, NULL, 's'},    {"jobs", required_argument, NULL, 'j'},
        {"timeout", required_argument, NULL, 't'}, {0}};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        char *end = optarg;
        const long number = letter == '?' ? 0 : strtol(optarg, &end, 0);
        if (letter == 'd' && options_parse_platform(optarg))
            continue;
        if (letter == '?' || letter == 'd' || *end || number < 1 || number > 1000000000)
            return false;
        if (letter == 's')
            options.seed = (uint64_t)number;
        else
            *(letter == 'r' ? runs : letter == 'j' ? jobs : &options.timeout_s) = (int)number;
    }
    return optind == argc;
}

/* Gives how many runs failed, or -1 if they were skipped. */
static int run_all(int runs, int jobs) {
    int failures = 0;
    for (int started = 0, ended = 0, status; ended < runs;) {
        if (started < runs && started - ended < jobs) {
            if (fork_child() == 0)
                exit(run_one(options.seed + (uint64_t)started));
            started++;
            continue;
        }
        CHECK(wait(&status) > 0);
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
            return -1;
        failures += status != 0;
        ended++;
    }
    return failures;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where) {
    return remove(path);
}

int main(int argc, char **argv) {
    char folder[] = "/tmp/chaos-XXXXXX";
    int runs = 20, jobs = 4;
    options.timeout_s = 120;
    if (!parse(argc, argv, &runs, &jobs)) {
        fprintf(stderr, usage, argv[0]);
        return 2;
    }
    options.timeout_s *= 2;
    totals = map_shared(sizeof *totals);
    setenv("TUTTI_LOG", "off", 0);
    CHECK(mkdtemp(folder) && chdir(folder) == 0 && setenv("TMPDIR", folder, 1) == 0);
    const int leftovers = leftovers_in_folders();
    const int failures = run_all(runs, jobs);
    const int files = leftovers_in_folders() - leftovers;
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    if (failures < 0)
        return EXIT_SKIPPED;
    printf("%d of %d runs failed, and %d files were left. %d ranks were killed and %d stopped; %d "
           "runs finished after a recovery; %d grew, and %d failed to\n",
           failures, runs, files, totals->killed, totals->stopped, totals->recovered, totals->grown,
           totals->not_grown);
    return failures == 0 && files <= 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
