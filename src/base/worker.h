/* A worker runs one task at a time for another thread, and gives its result back. */
#ifndef BASE_WORKER_H
#define BASE_WORKER_H

#include "base/error.h"
#include "base/work_queue.h"

typedef tutti_status worker_task(void *context, int index);

struct worker {
    struct work work; /* first, so that the work finds the rest */
    struct work_queue *queue;
    worker_task *task;
    void *context;
    int index;
    struct error result;
};

/* worker_close or worker_park follows a success, while it has no task. The second keeps the thread
   for the next worker_open, or until workers_trim. */
tutti_status worker_open(struct worker *worker);
void worker_close(struct worker *worker);
void worker_park(struct worker *worker);
void workers_trim(void);

void worker_begin(struct worker *worker, worker_task *task, void *context, int index);

/* Waits for the task, and gives its result. */
const struct error *worker_finish(struct worker *worker);

#endif
