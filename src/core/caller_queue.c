/* A queue of requests to one thread. */
#include "core/caller_queue.h"

#include <stdbool.h>

struct request {
    void (*work)(void *);
    void *argument;
    bool done;
    struct request *next;
};

static _Thread_local struct caller_queue *own_caller_queue;

void caller_queue_enter(struct caller_queue *caller_queue) {
    own_caller_queue = caller_queue;
}

void caller_queue_leave(void) {
    struct caller_queue *caller_queue = own_caller_queue;
    if (!caller_queue)
        return;
    own_caller_queue = NULL;
    pthread_mutex_lock(&caller_queue->lock);
    caller_queue->clients--;
    pthread_cond_broadcast(&caller_queue->changed);
    pthread_mutex_unlock(&caller_queue->lock);
}

void caller_queue_run(void (*work)(void *), void *argument) {
    struct caller_queue *caller_queue = own_caller_queue;
    if (!caller_queue) {
        work(argument);
        return;
    }
    struct request request = {work, argument, false, NULL}, **link = &caller_queue->first;
    pthread_mutex_lock(&caller_queue->lock);
    while (*link)
        link = &(*link)->next;
    *link = &request;
    pthread_cond_broadcast(&caller_queue->changed);
    while (!request.done)
        pthread_cond_wait(&caller_queue->changed, &caller_queue->lock);
    pthread_mutex_unlock(&caller_queue->lock);
}

void caller_queue_serve(struct caller_queue *caller_queue, int clients) {
    pthread_mutex_lock(&caller_queue->lock);
    for (caller_queue->clients += clients; caller_queue->clients > 0;) {
        struct request *request = caller_queue->first;
        if (!request) {
            pthread_cond_wait(&caller_queue->changed, &caller_queue->lock);
            continue;
        }
        caller_queue->first = request->next;
        request->work(request->argument);
        request->done = true;
        pthread_cond_broadcast(&caller_queue->changed);
    }
    pthread_mutex_unlock(&caller_queue->lock);
}
