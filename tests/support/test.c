/* Turns tables of tests into cmocka cases. This process never opens the CUDA driver. */
#include "support/test.h"

#include <errno.h>
#include <fnmatch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

#include "support/clock.h"
#include "support/cluster.h"
#include "support/launcher.h"
#include "support/random.h"

enum { EXIT_SKIPPED = 77 }; /* as Meson reads it */
enum { MAX_CASES = 1024, SLOW_MS = 1000, DEADLINE_IN_TIMEOUTS = 5, LONG_DEADLINE_IN_TIMEOUTS = 30 };

static struct test_case {
    char name[160];
    struct command command;
} cases[MAX_CASES];
static struct CMUnitTest tests[MAX_CASES];
static size_t case_count;

static int passes, failures;
static bool no_gpu;

static bool same_settings(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool can_keep_comm(const struct command *last, const struct command *next) {
    return last && last->size == next->size &&
           !((last->test->flags | next->test->flags) & (NO_COMM | OWN_COMM)) &&
           !last->test->nodes && !next->test->nodes &&
           same_settings(last->test->settings, next->test->settings);
}

static bool is_long(const struct test *test) {
    return test->flags & (options.platform == PLATFORM_SIM ? LONG | LONG_ON_SIM : LONG);
}

static enum outcome run_command(struct command *command) {
    static const struct command *last;
    const unsigned flags = command->test->flags;
    const int deadline_s =
        options.timeout_s *
        (flags & (LONG | LONG_ON_SIM) ? LONG_DEADLINE_IN_TIMEOUTS : DEADLINE_IN_TIMEOUTS);
    bool clean = !(flags & OWN_PROCESSES) || launcher_stop();

    command->keep_comm = can_keep_comm(last, command);
    enum outcome outcome = launcher_run(command, deadline_s);
    last = command;
    if (outcome == OUTCOME_NO_GPU || flags & OWN_PROCESSES)
        clean &= launcher_stop();
    return clean ? outcome : OUTCOME_FAILED;
}

/* qemu-user has none. */
static bool has_robust_futexes(void) {
    void *head;
    size_t bytes;
    return syscall(SYS_get_robust_list, 0, &head, &bytes) == 0 || errno != ENOSYS;
}

static const char *reason_to_skip(const struct test *test) {
    if (strstr(test->name, "SIGKILL") && !has_robust_futexes())
        return "without robust futexes, a dead rank shows only as a timeout";
    if (mpi_launcher && test->flags & NOT_UNDER_MPI)
        return "it changes what MPI itself runs on";
    if (options.on_nccl && test->flags & BEYOND_NCCL)
        return "NCCL waits for a peer at their first call, and runs one call at a time";
    if (options.staged && test->flags & (BEYOND_NCCL | CAPTURES))
        return "on the calling thread, staged calls block and cannot be captured";
    if (test->flags & DIRECT_ONLY && (mpi_launcher || getenv("TUTTI_PLUGINS")))
        return "with a plug-in or MPI, a send to oneself and its receive must share a group";
    if (no_gpu)
        return "there is no GPU";
    if (failures >= options.max_failures)
        return "too many failures";
    return is_long(test) && !options.long_run ? "it needs --long" : NULL;
}

static void run_case(void **state) {
    struct test_case *current = *state;
    const char *reason = reason_to_skip(current->command.test);
    if (reason)
        print_message("skipped: %s\n", reason);
    const int64_t start_ms = clock_ms();
    enum outcome outcome = reason ? OUTCOME_SKIPPED : run_command(&current->command);
    /* The sanitizers and the simulated driver report leaks through the exit status. */
    if (current == &cases[case_count - 1] && !launcher_stop())
        outcome = OUTCOME_FAILED;

    if (clock_ms() - start_ms > SLOW_MS)
        print_message("%.1f s: %s\n", (double)(clock_ms() - start_ms) / 1000, current->name);

    passes += outcome == OUTCOME_PASSED;
    no_gpu |= outcome == OUTCOME_NO_GPU;
    if (outcome == OUTCOME_FAILED) {
        failures++;
        fail_msg("repeat it with --seed %ju --only \"%s\"", (uintmax_t)options.seed, current->name);
    } else if (outcome != OUTCOME_PASSED) {
        skip();
    }
}

static bool applies(const struct test *test) {
    static const unsigned excluded[] = {[PLATFORM_HOST] = GPU_ONLY | SIM_ONLY,
                                        [PLATFORM_CUDA] = HOST_ONLY | SIM_ONLY,
                                        [PLATFORM_SIM] = HOST_ONLY};
    if ((test->applies && !test->applies()) ||
        (test->nodes && cluster_ranks() < (int)strlen(TWELVE_NODES)))
        return false;
    return !(test->flags & excluded[options.platform]) && (!options.light || test->flags & LIGHT);
}

/* A case's seed does not depend on which other cases run. */
static uint64_t seed_for(const char *name) {
    uint64_t seed = options.seed;
    for (; *name; name++)
        seed = random_derive(seed, (unsigned char)*name);
    return seed;
}

static void add_case(const struct test *test, int size) {
    assert_true(case_count < MAX_CASES);
    struct test_case *current = &cases[case_count];
    snprintf(current->name, sizeof current->name, "%s, %d rank%s", test->name, size,
             size == 1 ? "" : "s");
    if (!applies(test) || fnmatch(options.only, current->name, FNM_EXTMATCH) != 0)
        return;
    current->command = (struct command){.test = test,
                                        .options_address = (uintptr_t)&options,
                                        .size = size,
                                        .seed = seed_for(current->name)};
    tests[case_count++] =
        (struct CMUnitTest){.name = current->name, .test_func = run_case, .initial_state = current};
}

static int random_size(const struct test *test) {
    int largest = 1;
    for (int i = 0; i < options.size_count; i++)
        largest = options.sizes[i] > largest ? options.sizes[i] : largest;
    return largest == 1 ? 1 : 2 + (int)(seed_for(test->name) % (uint64_t)(largest - 1));
}

static void add_sized_cases(const struct test *const *tables, unsigned own_processes) {
    for (const struct test *const *table = tables; *table; table++)
        for (const struct test *test = *table; test->name; test++)
            if (test->ranks != EACH_SIZE && (test->flags & OWN_PROCESSES) == own_processes)
                add_case(test, test->ranks == RANDOM_SIZE ? random_size(test) : test->ranks);
}

static void add_cases(const struct test *const *tables) {
    for (int i = 0; i < options.size_count; i++)
        for (const struct test *const *table = tables; *table; table++)
            for (const struct test *test = *table; test->name; test++)
                if (test->ranks == EACH_SIZE)
                    add_case(test, options.sizes[i]);
    /* Those that end the processes go last, so that the others can keep them. */
    add_sized_cases(tables, 0);
    add_sized_cases(tables, OWN_PROCESSES);
}

int tests_main(const char *name, const struct test *const *tables, int argc, char **argv) {
    if (!options_parse(argc, argv))
        return 2;
    if (mpi_launcher)
        mpi_launcher->serve();
    add_cases(tables);
    if (case_count == 0) {
        fprintf(stderr, "%s: no test matches\n", argv[0]);
        return EXIT_SKIPPED;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    launcher_init();
    if (_cmocka_run_group_tests(name, tests, case_count, NULL, NULL) != 0)
        return 1;
    return passes > 0 ? 0 : EXIT_SKIPPED;
}
