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
#include "control/net/packet.h"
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

static tutti_status take_one(void *socket) {
    char byte;
    recv(*(int *)socket, &byte, 1, MSG_DONTWAIT);
    return TUTTI_OK;
}

static int pass_too_many_descriptors(void) {
    int ends[2], sent = 0;
    const int passed = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0 || !limit(RLIMIT_NOFILE, FEW_FILES))
        return SKIPPED;
    while (packet_send(ends[0], 1, "", 0, passed, (struct deadline){0}) == TUTTI_OK)
        if (++sent > 2 * FEW_FILES)
            return SKIPPED;
    if (sent == 0)
        return SKIPPED;
    const struct deadline patient = {clock_now() + 60 * SECOND, {take_one, &ends[1]}};
    return says("ulimit -n") || packet_send(ends[0], 1, "", 0, passed, patient) ? FAILED : PASSED;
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

/* The link wraps recvmsg, to give the 0 that Linux gives if the peer sends and closes during it. */
static bool misses_message;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
ssize_t __real_recvmsg(int socket, struct msghdr *message, int flags);
ssize_t __wrap_recvmsg(int socket, struct msghdr *message, int flags);
ssize_t __wrap_recvmsg(int socket, struct msghdr *message, int flags) {
    if (!misses_message)
        return __real_recvmsg(socket, message, flags);
    misses_message = false;
    message->msg_controllen = 0;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void a_peers_last_message_is_read(void **state) {
    const struct deadline now = {0};
    int ends[2], value = 7, passed = -1;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    assert_int_equal(packet_send(ends[1], 0, &value, sizeof value, STDOUT_FILENO, now), TUTTI_OK);
    close(ends[1]);
    value = 0;
    misses_message = true;
    assert_int_equal(packet_receive(ends[0], 1, &value, sizeof value, &passed, now), TUTTI_OK);
    assert_int_equal(value, 7);
    assert_int_equal(close(passed), 0);
    assert_int_equal(packet_receive(ends[0], 1, &value, sizeof value, NULL, now),
                     TUTTI_ERR_PEER_LOST);
    close(ends[0]);
}

static void a_send_finds_the_reason_of_a_peer_that_has_gone(void **state) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    packet_send_failure(ends[1], FAIL(TUTTI_ERR_NO_MEMORY, "its reason"));
    close(ends[1]);
    assert_int_equal(packet_send(ends[0], 1, "", 0, -1, (struct deadline){0}), TUTTI_ERR_NO_MEMORY);
    close(ends[0]);
}

int test_system(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_threads_own_fault_reaches_the_callers_handler),
        cmocka_unit_test(a_send_outlasts_too_many_descriptors_in_flight),
        cmocka_unit_test(a_limit_that_is_reached_is_named),
        cmocka_unit_test(a_peers_last_message_is_read),
        cmocka_unit_test(a_send_finds_the_reason_of_a_peer_that_has_gone),
    };
    return cmocka_run_group_tests_name("system", tests, NULL, NULL);
}
