/* Prints why a tool ends, and ends it. */
#include "clients/common/fail.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clients/common/job.h"

enum { HOOK_SECONDS = 5 };

static void (*_Atomic failure_hook)(void);

void refuse(const char *format, ...) {
    if (job_world()->rank == 0) {
        va_list arguments;
        va_start(arguments, format);
        fprintf(stderr, "%s: ", tool_name);
        vfprintf(stderr, format, arguments);
        fputc('\n', stderr);
        va_end(arguments);
    }
    job_finish();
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
    fprintf(stderr, "%s: rank %d: %s\n", tool_name, job_world()->rank, reason);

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

void require_tutti(tutti_status status) {
    if (status != TUTTI_OK)
        fail("%s: %s", tutti_status_name(status), tutti_last_error());
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        fail("out of memory");
    return memory;
}
