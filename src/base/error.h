/* The calling thread's last error. An error is described where it is first seen. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <errno.h>

#include <tutti/status.h>

#include "base/text.h"

enum { ERROR_TEXT_SIZE = 512 };

/* Needs a `status` variable and a `done` label. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        status = (call);                                                                           \
        if (status != TUTTI_OK)                                                                    \
            goto done;                                                                             \
    } while (0)

/* The arguments may include tutti_last_error() itself. Exported for libtutti-mpi alone. */
TUTTI_API __attribute__((cold, format(printf, 1, 2))) void tutti_private_error(const char *format,
                                                                               ...);

/* Records a sentence and gives `status`. A macro, so that analysers see which status it gives. */
#define FAIL(status, ...) (tutti_private_error(__VA_ARGS__), (status))

/* Empties the last error, for a sentence that is written in parts. */
struct text error_text(void);

/* The failure in errno, of the action `what`. */
static inline tutti_status error_from_errno(const char *what) {
    tutti_status status =
        errno == ENOMEM || errno == ENOSPC ? TUTTI_ERR_NO_MEMORY : TUTTI_ERR_SYSTEM;
    return FAIL(status, "could not %s: %m%s", what,
                errno == EMFILE ? "; raise the limit on open files (ulimit -n)" : "");
}

/* Whether one rank's process is the cause: it has run out of memory, descriptors or threads. */
static inline bool status_is_shortage(tutti_status status) {
    return status == TUTTI_ERR_NO_MEMORY || status == TUTTI_ERR_SYSTEM;
}

/* An error as a value, to keep it, or to hand it to another thread or rank. Zeroed, it is none. */
struct error {
    tutti_status status;
    int rank; /* whose own failure it is, or NO_RANK */
    char text[ERROR_TEXT_SIZE];
};

enum { NO_RANK = -1 };

/* `status`, with this thread's last error unless that is TUTTI_OK. */
struct error error_of(tutti_status status);
/* The same, as a failure of `rank`, which its text then names. One that has a rank keeps it. */
struct error error_of_rank(int rank, tutti_status status);
/* For an error that goes to other ranks: a shortage becomes that of `rank`. */
static inline struct error error_to_send(int rank, tutti_status status) {
    return status_is_shortage(status) ? error_of_rank(rank, status) : error_of(status);
}

/* Makes it this thread's last error, unless it is none. Gives its status. */
tutti_status error_raise(const struct error *error);

/* Round work whose own failures must not replace the last error. */
struct error error_save(void);
void error_restore(const struct error *saved);

#endif
