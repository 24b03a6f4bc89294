/* The library's own threads. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

#include "base/error.h"

/* Signals are blocked in it, so that the caller's handlers never run there. */
static inline tutti_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int result = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    errno = result;
    return result == 0 ? TUTTI_OK : error_from_errno("start a thread");
}

#endif
