/* Status names, and the thread's last error. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[ERROR_TEXT_SIZE];
static _Thread_local int last_rank = NO_RANK;

void tutti_private_error(const char *format, ...) {
    char text[ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
    last_rank = NO_RANK;
}

struct text error_text(void) {
    last_rank = NO_RANK;
    return text_over(last_error, sizeof last_error);
}

const char *tutti_last_error(void) {
    return last_error;
}

struct error error_of(tutti_status status) {
    struct error error = {status, status == TUTTI_OK ? NO_RANK : last_rank, ""};
    if (status != TUTTI_OK)
        memcpy(error.text, last_error, strlen(last_error));
    return error;
}

struct error error_of_rank(int rank, tutti_status status) {
    if (status != TUTTI_OK && last_rank == NO_RANK) {
        tutti_private_error("rank %d: %s", rank, last_error);
        last_rank = rank;
    }
    return error_of(status);
}

/* It may come from another process, so its text need not end. */
tutti_status error_raise(const struct error *error) {
    if (error->status != TUTTI_OK) {
        tutti_private_error("%.*s", ERROR_TEXT_SIZE - 1, error->text);
        last_rank = error->rank;
    }
    return error->status;
}

struct error error_save(void) {
    return error_of(TUTTI_IN_PROGRESS);
}

void error_restore(const struct error *saved) {
    error_raise(saved);
}

bool tutti_status_is_fatal(tutti_status status) {
    return status >= TUTTI_ERR_MISMATCH;
}

const char *tutti_status_name(tutti_status status) {
#define NAME(status)                                                                               \
    case status: return #status
    switch (status) {
        NAME(TUTTI_OK);
        NAME(TUTTI_IN_PROGRESS);
        NAME(TUTTI_ERR_ARGUMENT);
        NAME(TUTTI_ERR_LENGTH);
        NAME(TUTTI_ERR_RANK);
        NAME(TUTTI_ERR_EMPTY_WORLD);
        NAME(TUTTI_ERR_DEVICE_MISMATCH);
        NAME(TUTTI_ERR_FOREIGN_BUFFER);
        NAME(TUTTI_ERR_NO_DEVICE);
        NAME(TUTTI_ERR_NO_MEMORY);
        NAME(TUTTI_ERR_UNSUPPORTED);
        NAME(TUTTI_ERR_USAGE);
        NAME(TUTTI_ERR_MISMATCH);
        NAME(TUTTI_ERR_PEER_LOST);
        NAME(TUTTI_ERR_TIMEOUT);
        NAME(TUTTI_ERR_ABORTED);
        NAME(TUTTI_ERR_SYSTEM);
        NAME(TUTTI_ERR_BACKEND);
    }
    return "unknown status";
}
