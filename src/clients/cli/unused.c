/* Waits for a command's first use of Tutti, or for its end. */
#include "unused.h"

#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define VARIABLE "TUTTI_EXEC_SOCKET"

/* An abstract socket, to which libtutti sends a datagram: see base/first_use.h. */
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int uses = -1;

static _Noreturn void watch(const char *command, int process) {
    /* Others may wait for the command to close any of these. */
    dup2(uses, STDIN_FILENO);
    dup2(process, STDOUT_FILENO);
    syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
    struct pollfd use_and_end[] = {{STDIN_FILENO, POLLIN, 0}, {STDOUT_FILENO, POLLIN, 0}};
    if (poll(use_and_end, 2, -1) > 0 && poll(use_and_end, 1, 0) == 0)
        dprintf(STDERR_FILENO, "tutti exec: \"%s\" ended without having used Tutti on this node\n",
                command);
    _exit(EXIT_SUCCESS);
}

/* It is no child of the command, which may wait for all its children. */
static void start_watching(const char *command, int process) {
    const pid_t child = fork();
    if (child == 0) {
        if (fork() == 0)
            watch(command, process);
        _exit(EXIT_SUCCESS);
    }
    if (child > 0)
        waitpid(child, NULL, 0);
}

void unused_watch(const char *command) {
    uint64_t number;
    char *name = address.sun_path + 1;
    /* An outer `tutti exec` is watching already, and nothing outlives a container's process 1. */
    if (getenv(VARIABLE) || getpid() == 1 || getrandom(&number, sizeof number, 0) < 0)
        return;
    snprintf(name, sizeof address.sun_path - 1, "tutti-exec-%" PRIx64, number);
    uses = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const int process = (int)syscall(SYS_pidfd_open, getpid(), 0); /* it closes on exec too */
    if (uses >= 0 && process >= 0 && bind(uses, (struct sockaddr *)&address, sizeof address) == 0 &&
        setenv(VARIABLE, name, true) == 0)
        start_watching(command, process);
}

void unused_cancel(void) {
    sendto(uses, "", 1, MSG_DONTWAIT, (struct sockaddr *)&address, sizeof address);
}
