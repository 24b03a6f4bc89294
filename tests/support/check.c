/* Words a rank's failed check. */
#include "support/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/worker.h"

void check_fail(const char *file, int line, const char *format, ...) {
    char what[1024], text[sizeof(struct report)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    snprintf(text, sizeof text, "%s:%d: %s\n  seed %ju; tutti_last_error: \"%s\"", file, line, what,
             (uintmax_t)options.seed, tutti_last_error());
    worker_fail(text);
}

void check_status(const char *file, int line, const char *call, tutti_status status,
                  tutti_status expected) {
    if (status != expected)
        check_fail(file, line, "%s gave %s, not %s", call, tutti_status_name(status),
                   tutti_status_name(expected));
    if (status != TUTTI_OK && !strchr(tutti_last_error(), ' '))
        check_fail(file, line, "%s failed without a sentence", call);
}

void check_error_says(const char *file, int line, const char *format, ...) {
    char words[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    if (!strstr(tutti_last_error(), words))
        check_fail(file, line, "the error does not say \"%s\"", words);
}
