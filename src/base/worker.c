/* Hands tasks to a thread, and their outcomes back. */
#include "base/worker.h"

#include <sched.h>
#include <stdio.h>

#include "base/futex.h"

/* Tasks in a loop follow each other sooner than a sleeper wakes. */
#define YIELD_TIME (100 * MICROSECOND)
#define NAP_TIME (3600 * SECOND)

/* False if the thread must pause instead of waiting for a task. */
static bool await_turn(struct worker *worker, bool has_task) {
    int64_t start = clock_now();
    for (uint32_t turn; (turn = atomic_load(&worker->turn)) % 2 != has_task;) {
        if (clock_now() - start < YIELD_TIME) {
            sched_yield();
            continue;
        }
        if (has_task && daemon_must_pause(DAEMON_WORKER))
            return false;
        atomic_fetch_add(&worker->sleepers, 1);
        futex_wait(&worker->turn, turn, NAP_TIME);
        atomic_fetch_sub(&worker->sleepers, 1);
    }
    return true;
}

static void pass_turn(struct worker *worker) {
    atomic_fetch_add(&worker->turn, 1);
    if (atomic_load(&worker->sleepers) > 0)
        futex_wake_all(&worker->turn);
}

static bool serve(void *argument) {
    struct worker *worker = argument;
    while (await_turn(worker, true)) {
        if (!worker->task)
            return true;
        worker->status = worker->task(worker->context, worker->index);
        if (worker->status != TUTTI_OK)
            snprintf(worker->reason, sizeof worker->reason, "%s", tutti_last_error());
        pass_turn(worker);
    }
    return false;
}

static void wake(void *worker) {
    futex_wake_all(&((struct worker *)worker)->turn);
}

static const struct daemon_ops worker_ops = {"tutti-rank", DAEMON_WORKER, serve, .wake = wake};

tutti_status worker_open(struct worker *worker) {
    atomic_init(&worker->turn, 0);
    atomic_init(&worker->sleepers, 0);
    return daemon_start(&worker->daemon, &worker_ops, worker);
}

void worker_close(struct worker *worker) {
    worker_begin(worker, NULL, NULL, 0);
    daemon_join(&worker->daemon);
}

void worker_begin(struct worker *worker, worker_task *task, void *context, int index) {
    worker->task = task;
    worker->context = context;
    worker->index = index;
    pass_turn(worker);
}

tutti_status worker_finish(struct worker *worker) {
    await_turn(worker, false);
    return worker->status;
}
