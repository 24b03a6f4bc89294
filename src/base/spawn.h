/* Starts a thread that leaves signals to the program. The drop-in compiles this too. */
#ifndef BASE_SPAWN_H
#define BASE_SPAWN_H

#include <pthread.h>
#include <signal.h>

#include "base/numbers.h"

/* As pthread_create. Signals are blocked in the thread, so that the program's handlers do not run
   there. Those of its own faults stay open: blocked, they would kill the process without its
   handler. */
static inline int thread_spawn(pthread_t *thread, void *(*run)(void *), void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, callers;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    int result = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return result;
}

#endif
