/* The library's own threads. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

#include "base/error.h"
#include "base/numbers.h"

/* Signals are blocked in it, so that the caller's handlers do not run there. Those of the thread's
   own faults stay open: blocked, they would kill the process without its handler. */
static inline tutti_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, callers;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    int result = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    errno = result;
    if (result == EAGAIN)
        return FAIL(TUTTI_ERR_SYSTEM, "could not start a thread: %m; check the limits on processes "
                                      "(ulimit -u, pids.max) and on address space (ulimit -v)");
    return result == 0 ? TUTTI_OK : error_from_errno("start a thread");
}

#endif
