/* A forked child has its parent's memory, but none of its threads, and none of its ranks. */
#ifndef BASE_FORK_H
#define BASE_FORK_H

#include <pthread.h>
#include <stddef.h>

/* Follows the name of a handle that a child was refused. */
#define INHERITED "belongs to the process that forked this one; a child must make its own"

/* These stand at file scope. The first calls `in_child` in each child, on its one thread. */
#define ON_FORK(in_child)                                                                          \
    __attribute__((constructor)) static void call_##in_child(void) {                               \
        pthread_atfork(NULL, NULL, in_child);                                                      \
    }

/* So that a child finds the lock free, and what it guards whole. No other such lock may be taken
   while it is held. */
#define LOCK_ACROSS_FORK(mutex)                                                                    \
    static void lock_before_fork(void) {                                                           \
        pthread_mutex_lock(&(mutex));                                                              \
    }                                                                                              \
    static void unlock_after_fork(void) {                                                          \
        pthread_mutex_unlock(&(mutex));                                                            \
    }                                                                                              \
    __attribute__((constructor)) static void lock_across_fork(void) {                              \
        pthread_atfork(lock_before_fork, unlock_after_fork, unlock_after_fork);                    \
    }

#endif
