/* Workers, each on a work queue. */
#include "base/worker.h"

#include "base/clock.h"

/* Tasks in a loop follow each other sooner than a sleeper wakes. */
static const struct work_pool workers = {"tutti-rank", .spin_time = 100 * MICROSECOND};

static bool run_task(struct work *work) {
    struct worker *worker = (struct worker *)work;
    tutti_status status = worker->task(worker->context, worker->index);
    /* A success that follows a success leaves these cache lines with their reader. */
    if (status != TUTTI_OK || worker->result.status != TUTTI_OK)
        worker->result = error_of(status);
    return true;
}

tutti_status worker_open(struct worker *worker) {
    worker->work.run = run_task;
    worker->result.status = TUTTI_OK;
    return work_queue_open(&workers, &worker->queue);
}

void worker_close(struct worker *worker) {
    work_queue_close(worker->queue);
}

void worker_park(struct worker *worker) {
    work_queue_park(worker->queue);
}

void workers_trim(void) {
    work_pool_trim(&workers);
}

void worker_begin(struct worker *worker, worker_task *task, void *context, int index) {
    worker->task = task;
    worker->context = context;
    worker->index = index;
    work_queue_add(worker->queue, &worker->work);
}

const struct error *worker_finish(struct worker *worker) {
    work_point_await(work_queue_end(worker->queue), NULL);
    return &worker->result;
}
