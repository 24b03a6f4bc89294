/* Lines on standard error. */
#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static _Atomic log_level threshold = LOG_WARN;

void log_set_level(log_level level) {
    atomic_store(&threshold, level);
}

void log_line(log_level level, const char *format, ...) {
    if (level > atomic_load(&threshold))
        return;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "tutti[%d] %s: %s\n", (int)getpid(), level == LOG_WARN ? "warning" : "info",
            text);
}
