/* Daemons: the library's threads, which must not keep the process alive.

   A process whose main thread has called pthread_exit ends with its last thread. So once only
   daemons are left they pause, which ends their threads, and the C library ends the process. They
   go on with new threads before the program's exit handlers run, since those may make any call. */
#ifndef BASE_DAEMON_H
#define BASE_DAEMON_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#include <tutti/status.h>

/* Those that do the program's work pause first, since that work needs the others. */
enum daemon_tier { DAEMON_WORKER = 1, DAEMON_SERVICE };

struct daemon_ops {
    const char *name;
    enum daemon_tier tier;
    /* Gives true at its end, or false for a pause, after which it is called again. */
    bool (*run)(void *argument);
    /* These may be NULL. The first makes it ask daemon_must_pause. The second waits until `run` has
       done what must not be cut short by an exit. */
    void (*wake)(void *argument);
    void (*await_start)(void *argument);
};

struct daemon {
    const struct daemon_ops *ops;
    void *argument;
    pthread_t thread;
    bool is_paused, is_awaited;
    LIST_ENTRY(daemon) others;
};

/* daemon_join follows a success. */
tutti_status daemon_start(struct daemon *daemon, const struct daemon_ops *ops, void *argument);
void daemon_join(struct daemon *daemon);

bool daemon_must_pause(enum daemon_tier tier);

/* A thread with one task calls these first and last. It gives up when workers must pause. */
void daemon_task_begin(const char *name);
void daemon_task_end(void);

#endif
