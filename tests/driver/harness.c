/* Opens the driver, forks the cases, and judges how they end. */
#include "harness.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "../sim/cusim.h"

enum { DEADLINE_SECONDS = 30, MAX_CASES = 64 };

struct driver cu;
static int wrong_checks;

static void print_check(bool right, int line, const char *what, const char *expected,
                        const char *actual) {
    printf("%s line %d: %s: expected %s, got %s\n", right ? "ok   " : "WRONG", line, what, expected,
           actual);
    wrong_checks += !right;
}

static const char *result_name(CUresult result) {
    const char *name = NULL;
    cu.cuGetErrorName(result, &name);
    return name ? name : "a result without a name";
}

void check_result(int line, const char *what, CUresult expected, CUresult actual) {
    print_check(actual == expected, line, what, result_name(expected), result_name(actual));
}

void check_failure(int line, const char *what, CUresult actual) {
    print_check(actual != CUDA_SUCCESS, line, what, "an error", result_name(actual));
}

void check_value(int line, const char *what, long long expected, long long actual) {
    char texts[2][32];
    snprintf(texts[0], sizeof texts[0], "%lld", expected);
    snprintf(texts[1], sizeof texts[1], "%lld", actual);
    print_check(actual == expected, line, what, texts[0], texts[1]);
}

static void *fetch(const char *name) {
    void *function = dlsym(cu.library, name);
    if (!function) {
        printf("libcuda.so.1 has no %s\n", name);
        exit(EXIT_FAILURE);
    }
    return function;
}

static void open_driver(void) {
    cu.library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!cu.library) {
        printf("skipped: %s\n", dlerror());
        exit(HARNESS_SKIPPED);
    }
#define QUOTE(symbol) #symbol
#define FETCH(name) cu.name = (__typeof__(cu.name))fetch(QUOTE(name));
    HARNESS_FUNCTIONS(FETCH)
}

pid_t peer_start(void (*body)(void)) {
    pid_t peer = fork();
    if (peer != 0)
        return peer;
    /* cmocka's handlers would carry on with the next case inside this process. */
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        signal(faults[i], SIG_DFL);
    alarm(DEADLINE_SECONDS);
    wrong_checks = 0;
    body();
    exit(wrong_checks > 0);
}

/* The exit status, or minus the signal. */
static int wait_for(pid_t process) {
    int status;
    if (process < 0 || waitpid(process, &status, 0) < 0)
        return EXIT_FAILURE;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void peer_join(pid_t peer) {
    EQUAL(0, wait_for(peer));
}

static const struct test_case *current_case;
static int error_log;

static void run_current_case(void) {
    static char settings[256];
    snprintf(settings, sizeof settings, "%s", current_case->settings ? current_case->settings : "");
    for (char *setting = strtok(settings, " "); setting; setting = strtok(NULL, " "))
        putenv(setting);
    dup2(error_log, STDERR_FILENO);
    open_driver();
    current_case->run();
}

static void run_and_check_case(void **state) {
    current_case = *state;
    error_log = memfd_create("errors", 0);
    int status = wait_for(peer_start(run_current_case));
    static char errors[1 << 14];
    ssize_t length = pread(error_log, errors, sizeof errors - 1, 0);
    errors[length > 0 ? length : 0] = '\0';
    close(error_log);
    fputs(errors, stdout);
    if (status == HARNESS_SKIPPED)
        skip();
    assert_int_equal(status, current_case->dies_with ? CUSIM_EXIT_STATUS : 0);
    if (current_case->dies_with)
        assert_non_null(strstr(errors, current_case->dies_with));
}

static void probe(void) {
    open_driver();
    CUresult result = cu.cuInit(0);
    if (result != CUDA_SUCCESS) {
        printf("skipped: there is no usable GPU (cuInit returns %d)\n", (int)result);
        exit(HARNESS_SKIPPED);
    }
}

int harness_main(const struct test_case *const *lists) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    int status = wait_for(peer_start(probe));
    if (status != 0)
        return status == HARNESS_SKIPPED ? HARNESS_SKIPPED : EXIT_FAILURE;
    struct CMUnitTest tests[MAX_CASES];
    size_t count = 0;
    for (size_t i = 0; lists[i]; i++) {
        for (const struct test_case *next = lists[i]; next->run; next++) {
            if (count == MAX_CASES)
                abort();
            tests[count++] =
                (struct CMUnitTest){next->name, run_and_check_case, NULL, NULL, (void *)next};
        }
    }
    return _cmocka_run_group_tests("driver", tests, count, NULL, NULL) != 0;
}
