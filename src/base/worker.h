/* A thread that runs one task at a time for another, and sleeps in between. */
#ifndef BASE_WORKER_H
#define BASE_WORKER_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/daemon.h"
#include "base/error.h"

typedef tutti_status worker_task(void *context, int index);

struct worker {
    _Atomic uint32_t turn; /* odd while it has a task */
    _Atomic uint32_t sleepers;
    worker_task *task;
    void *context;
    int index;
    tutti_status status;
    struct daemon daemon;
    char reason[ERROR_TEXT_SIZE];
};

/* worker_close follows a success, while it has no task. */
tutti_status worker_open(struct worker *worker);
void worker_close(struct worker *worker);

void worker_begin(struct worker *worker, worker_task *task, void *context, int index);

/* Waits for the task. If it failed, `reason` holds its last error. */
tutti_status worker_finish(struct worker *worker);

#endif
