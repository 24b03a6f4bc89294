/* Rules from the Linux manual that ordinary runs do not meet. Each test runs in a process of its
   own, since it changes limits or handlers. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tutti/device.h>

#include "base/clock.h"
#include "base/thread.h"
#include "control/sock/conn.h"
#include "device/host/memfd.h"
#include "unit/suite.h"

enum { PASSED, FAILED, SKIPPED = 77, FEW_FILES = 32, NOBODY = 65534 };

static void run_apart(int (*body)(void)) {
    int status;
    const pid_t child = fork();
    if (child == 0)
        _exit(body());
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
        skip();
    assert_int_equal(status, PASSED);
}

static int says(const char *text) {
    return strstr(tutti_last_error(), text) ? PASSED : FAILED;
}

static void open_page(int signal, siginfo_t *fault, void *context) {
    mprotect(fault->si_addr, 1, PROT_READ | PROT_WRITE);
}

static void touch(void *page) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    *(volatile bool *)page = sigismember(&blocked, SIGINT);
}

/* As a garbage collector's write barrier does. */
static int fault_on_a_host_stream(void) {
    tutti_device *host;
    tutti_stream stream;
    bool *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = open_page, .sa_flags = SA_SIGINFO},
              NULL);
    return tutti_device_open(TUTTI_HOST, &host) || tutti_stream_create(host, &stream) ||
                   tutti_stream_call(host, stream, touch, page) ||
                   tutti_stream_destroy(host, stream) || !*page
               ? FAILED
               : PASSED;
}

static void a_threads_own_fault_reaches_the_callers_handler(void **state) {
    run_apart(fault_on_a_host_stream);
}

/* Root is exempt from the limits. */
static bool limit(int resource, rlim_t most) {
    return (geteuid() != 0 || setuid(NOBODY) == 0) &&
           setrlimit(resource, &(struct rlimit){most, most}) == 0;
}

static void *take_all_soon(void *socket) {
    nanosleep(&(struct timespec){0, 20 * MILLISECOND}, NULL);
    for (char bytes[256]; recv(*(int *)socket, bytes, sizeof bytes, MSG_DONTWAIT) > 0;)
        continue;
    return NULL;
}

static int pass_too_many_descriptors(void) {
    int ends[2], sent = 0;
    pthread_t reader;
    const int passed = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 || !limit(RLIMIT_NOFILE, FEW_FILES))
        return SKIPPED;
    struct conn conn = conn_over(ends[0]);
    while (conn_send(&conn, "", 0, passed, (struct deadline){0}) == TUTTI_OK)
        if (++sent > 2 * FEW_FILES)
            return SKIPPED;
    if (sent == 0 || pthread_create(&reader, NULL, take_all_soon, &ends[1]) != 0)
        return SKIPPED;
    const struct deadline patient = {.at = clock_now() + 60 * SECOND};
    return says("ulimit -n") || conn_send(&conn, "", 0, passed, patient) ? FAILED : PASSED;
}

static void a_send_outlasts_too_many_descriptors_in_flight(void **state) {
    run_apart(pass_too_many_descriptors);
}

static int open_too_many_files(void) {
    int descriptor;
    if (!limit(RLIMIT_NOFILE, 0))
        return SKIPPED;
    return memfd_open(1, &descriptor) == TUTTI_ERR_SYSTEM ? says("ulimit -n") : FAILED;
}

static void *do_nothing(void *argument) {
    return NULL;
}

static int start_too_many_threads(void) {
    pthread_t thread;
    if (!limit(RLIMIT_NPROC, 0) || thread_start(&thread, do_nothing, NULL) == TUTTI_OK)
        return SKIPPED;
    return says("ulimit -u");
}

static void a_limit_that_is_reached_is_named(void **state) {
    run_apart(open_too_many_files);
    run_apart(start_too_many_threads);
}

int test_system(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_threads_own_fault_reaches_the_callers_handler),
        cmocka_unit_test(a_send_outlasts_too_many_descriptors_in_flight),
        cmocka_unit_test(a_limit_that_is_reached_is_named),
    };
    return cmocka_run_group_tests_name("system", tests, NULL, NULL);
}
