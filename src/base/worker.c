/* Hands tasks to a thread, and their outcomes back. */
#include "base/worker.h"

#include <sched.h>
#include <stdio.h>

#include "base/daemon.h"
#include "base/futex.h"
#include "base/thread.h"

/* Tasks in a loop follow each other sooner than a sleeper wakes. */
#define YIELD_TIME (100 * MICROSECOND)
#define NAP_TIME (3600 * SECOND)

static void await_turn(struct worker *worker, bool has_task) {
    int64_t start = clock_now();
    for (uint32_t turn; (turn = atomic_load(&worker->turn)) % 2 != has_task;) {
        if (clock_now() - start < YIELD_TIME) {
            sched_yield();
            continue;
        }
        atomic_fetch_add(&worker->sleepers, 1);
        futex_wait(&worker->turn, turn, NAP_TIME);
        atomic_fetch_sub(&worker->sleepers, 1);
    }
}

static void pass_turn(struct worker *worker) {
    atomic_fetch_add(&worker->turn, 1);
    if (atomic_load(&worker->sleepers) > 0)
        futex_wake_all(&worker->turn);
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    daemon_begin("tutti-rank");
    for (await_turn(worker, true); worker->task; await_turn(worker, true)) {
        worker->status = worker->task(worker->context, worker->index);
        if (worker->status != TUTTI_OK)
            snprintf(worker->reason, sizeof worker->reason, "%s", tutti_last_error());
        pass_turn(worker);
    }
    daemon_end();
    return NULL;
}

tutti_status worker_open(struct worker *worker) {
    atomic_init(&worker->turn, 0);
    atomic_init(&worker->sleepers, 0);
    return thread_start(&worker->thread, serve, worker);
}

void worker_close(struct worker *worker) {
    worker_begin(worker, NULL, NULL, 0);
    pthread_join(worker->thread, NULL);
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
