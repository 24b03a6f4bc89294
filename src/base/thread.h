/* The library's own threads. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include "base/error.h"
#include "base/spawn.h"

static inline tutti_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    int result = thread_spawn(thread, run, argument);
    errno = result;
    if (result == EAGAIN)
        return FAIL(TUTTI_ERR_SYSTEM, "could not start a thread: %m; check the limits on processes "
                                      "(ulimit -u, pids.max) and on address space (ulimit -v)");
    return result == 0 ? TUTTI_OK : error_from_errno("start a thread");
}

#endif
