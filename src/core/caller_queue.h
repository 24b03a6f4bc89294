/* Lets the threads that run a group's calls have work done on the thread that ended the group,
   which may be the only one that a transport allows. */
#ifndef CORE_CALLER_QUEUE_H
#define CORE_CALLER_QUEUE_H

#include <pthread.h>

struct caller_queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct request *first;
    int clients;
};

#define CALLER_QUEUE_INIT                                                                          \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0 }

/* On a client's thread, around its work. NULL makes it no client. */
void caller_queue_enter(struct caller_queue *caller_queue);
void caller_queue_leave(void);

/* Runs the work on the caller_queue's thread if this one is a client, or else here, and waits for
 * it. */
void caller_queue_run(void (*work)(void *), void *argument);

/* Serves until that many clients have left. */
void caller_queue_serve(struct caller_queue *caller_queue, int clients);

#endif
