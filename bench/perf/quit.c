/* Refusals, failures and the deadline of -T. */
#include "quit.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "team.h"

enum { HOOK_SECONDS = 5, DEADLINE_POLL_US = 100000 };

static void (*_Atomic failure_hook)(void);
static _Atomic int64_t deadline_ns; /* 0: none */
static const char *_Atomic tested_name, *_Atomic tested_setting;

void refuse(const char *format, ...) {
    if (team.rank == 0) {
        va_list arguments;
        va_start(arguments, format);
        fputs("tutti-perf: ", stderr);
        vfprintf(stderr, format, arguments);
        fputc('\n', stderr);
        va_end(arguments);
    }
    team_leave();
    exit(EXIT_USAGE);
}

void fail(const char *format, ...) {
    /* Never unlocked: the hook makes other threads fail too, and only the first has the reason. */
    static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&first);

    char reason[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "tutti-perf: rank %d: %s\n", team.rank, reason);

    void (*hook)(void) = failure_hook;
    if (hook) {
        alarm(HOOK_SECONDS);
        hook();
    }
    _exit(EXIT_FAILURE);
}

void on_failure(void (*hook)(void)) {
    failure_hook = hook;
}

static void *watch_deadline(void *rank) {
    team.rank = (int)(intptr_t)rank;
    for (;;) {
        usleep(DEADLINE_POLL_US);
        int64_t deadline = deadline_ns;
        if (deadline && clock_ns() > deadline)
            fail("a test of %s%s%s took longer than --timeout allows", tested_name,
                 *tested_setting ? " with " : "", tested_setting);
    }
    return NULL;
}

void set_deadline(int seconds, const char *name, const char *setting) {
    static atomic_bool watching;
    tested_name = name;
    tested_setting = setting;
    deadline_ns = seconds ? clock_ns() + (int64_t)seconds * NS_PER_SECOND : 0;
    if (!seconds || atomic_exchange(&watching, true))
        return;
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch_deadline, (void *)(intptr_t)team.rank))
        fail("cannot start the thread that --timeout needs");
    pthread_detach(thread);
}

void lift_deadline(void) {
    deadline_ns = 0;
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        fail("out of memory");
    return memory;
}
