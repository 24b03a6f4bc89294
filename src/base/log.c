/* Lines on standard error, or for the caller's callback. */
#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/stderr.h"

static _Atomic log_level threshold = LOG_WARN;

/* Held while the callback runs, so that one which has been replaced is known to have ended. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic tutti_log_callback current;
static void *current_context;
static _Thread_local bool is_in_callback;

void log_set_level(log_level level) {
    atomic_store(&threshold, level);
}

/* The thread that held it is not in the child. */
static void renew_lock(void) {
    if (!is_in_callback)
        pthread_mutex_init(&lock, NULL);
}
ON_FORK(renew_lock)

tutti_status tutti_log_set_callback(tutti_log_callback callback, void *context) {
    if (is_in_callback)
        return FAIL(TUTTI_ERR_USAGE, "tutti_log_set_callback was called from the log's callback");
    pthread_mutex_lock(&lock);
    current_context = context;
    atomic_store(&current, callback);
    pthread_mutex_unlock(&lock);
    return TUTTI_OK;
}

static bool call_back(log_level level, const char *text) {
    if (is_in_callback || !atomic_load(&current))
        return false;
    struct error earlier = error_save();
    pthread_mutex_lock(&lock);
    tutti_log_callback callback = atomic_load(&current);
    is_in_callback = true;
    if (callback)
        callback(current_context, (tutti_log_level)level, text);
    is_in_callback = false;
    pthread_mutex_unlock(&lock);
    error_restore(&earlier);
    return callback;
}

void log_line(log_level level, const char *format, ...) {
    if (level > atomic_load(&threshold))
        return;
    char text[1024];
    int earlier_errno = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!call_back(level, text)) {
        char line[sizeof text + 32];
        snprintf(line, sizeof line, "tutti[%d] %s: %s\n", (int)getpid(),
                 level == LOG_WARN ? "warning" : "info", text);
        stderr_write(line);
    }
    errno = earlier_errno;
}
