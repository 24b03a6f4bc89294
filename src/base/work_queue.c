/* Runs work queues, and waits for them. */
#include "base/work_queue.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/daemon.h"
#include "base/error.h"
#include "base/fiber.h"
#include "base/fork.h"
#include "base/futex.h"

/* An abort wakes nobody, so a wait that it must end looks this often. */
#define POLL_PERIOD (20 * MILLISECOND)
#define MAX_SLEEP (3600 * SECOND)

enum queue_state { OPEN, PARKED, CLOSED };

/* Never freed, and its counts never restart: the pool's next queue takes it over. That is what
   keeps points valid. */
struct work_queue {
    struct work *_Atomic newest; /* a stack of the work that the thread has not seen yet */
    _Atomic uint64_t added, finished;
    _Atomic uint32_t is_asleep; /* the thread's futex */
    _Atomic uint32_t wakeups,
        waiters; /* the futex of those who wait for a point, and their count */
    _Atomic bool is_closing;
    struct work *oldest; /* the thread's own list */

    const struct work_pool *pool;
    struct daemon_ops ops;
    struct daemon daemon;
    _Atomic enum queue_state state;
    struct work_queue *next;
};

static struct work_queue *_Atomic queues;
static _Thread_local struct work_queue *running_here;

static void forget_queues(void) {
    queues = NULL;
}
ON_FORK(forget_queues)

/* False once the pool's spin time is over. */
static bool spin_once(const struct work_pool *pool, int64_t start) {
    if (clock_now() - start >= pool->spin_time)
        return false;
    sched_yield();
    return true;
}

static bool has_news(const struct work_queue *queue) {
    return queue->newest || queue->is_closing || daemon_must_pause(DAEMON_WORKER);
}

/* False if there is none, since the queue is closing or its thread must pause. */
static bool take_new_work(struct work_queue *queue) {
    for (int64_t start = clock_now(); !has_news(queue);) {
        if (spin_once(queue->pool, start))
            continue;
        queue->is_asleep = true;
        if (!has_news(queue))
            futex_wait(&queue->is_asleep, true, MAX_SLEEP);
        queue->is_asleep = false;
    }
    for (struct work *work = atomic_exchange(&queue->newest, NULL), *older; work; work = older) {
        older = work->next;
        work->next = queue->oldest;
        queue->oldest = work;
    }
    return queue->oldest;
}

static bool queue_main(void *argument) {
    struct work_queue *queue = running_here = argument;
    while (queue->oldest || take_new_work(queue)) {
        struct work *next = queue->oldest->next;
        if (!queue->oldest->run(queue->oldest))
            return false;
        queue->oldest = next;
        queue->finished++;
        if (queue->waiters > 0) {
            queue->wakeups++;
            futex_wake_all(&queue->wakeups);
        }
    }
    return queue->is_closing && !queue->newest;
}

static void wake(void *argument) {
    struct work_queue *queue = argument;
    if (queue->is_asleep && atomic_exchange(&queue->is_asleep, false))
        futex_wake_all(&queue->is_asleep);
}

static struct work_queue *claim(const struct work_pool *pool, enum queue_state state) {
    for (struct work_queue *queue = queues; queue; queue = queue->next)
        if (queue->pool == pool &&
            atomic_compare_exchange_strong(&queue->state, &(enum queue_state){state}, OPEN))
            return queue;
    return NULL;
}

static struct work_queue *new_queue(const struct work_pool *pool) {
    struct work_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return NULL;
    *queue =
        (struct work_queue){.pool = pool,
                            .ops = {pool->thread_name, DAEMON_WORKER, queue_main, .wake = wake},
                            .state = OPEN,
                            .next = queues};
    while (!atomic_compare_exchange_weak(&queues, &queue->next, queue))
        continue;
    return queue;
}

tutti_status work_queue_open(const struct work_pool *pool, struct work_queue **opened) {
    if ((*opened = claim(pool, PARKED)))
        return TUTTI_OK;
    struct work_queue *queue = claim(pool, CLOSED);
    if (!queue && !(queue = new_queue(pool)))
        return error_from_errno("allocate a work queue");
    queue->is_closing = false;
    tutti_status status = daemon_start(&queue->daemon, &queue->ops, queue);
    if (status == TUTTI_OK)
        *opened = queue;
    else
        queue->state = CLOSED;
    return status;
}

void work_queue_close(struct work_queue *queue) {
    queue->is_closing = true;
    wake(queue);
    daemon_join(&queue->daemon);
    queue->state = CLOSED;
}

void work_queue_park(struct work_queue *queue) {
    queue->state = PARKED;
}

/* It counts first, so that the count covers all work that has a place in the queue. */
void work_queue_add(struct work_queue *queue, struct work *work) {
    queue->added++;
    work->next = queue->newest;
    while (!atomic_compare_exchange_weak(&queue->newest, &work->next, work))
        continue;
    wake(queue);
}

struct work_point work_queue_end(struct work_queue *queue) {
    return (struct work_point){queue, queue->added};
}

bool work_point_is_reached(struct work_point point) {
    return !point.queue || point.queue->finished >= point.count;
}

static bool is_set(const uint64_t *aborted) {
    return aborted && __atomic_load_n(aborted, __ATOMIC_ACQUIRE);
}

static void sleep_once(struct work_point point, int64_t longest) {
    struct work_queue *queue = point.queue;
    queue->waiters++;
    uint32_t wakeups = queue->wakeups;
    if (!work_point_is_reached(point))
        futex_wait(&queue->wakeups, wakeups, longest);
    queue->waiters--;
}

tutti_status work_point_await(struct work_point point, const uint64_t *aborted) {
    if (work_point_is_reached(point))
        return TUTTI_OK;
    if (point.queue == running_here)
        return FAIL(TUTTI_ERR_USAGE, "a function on a host stream cannot wait for that stream");
    for (int64_t start = clock_now(); !work_point_is_reached(point) && !is_set(aborted);)
        if (!spin_once(point.queue->pool, start))
            sleep_once(point, fiber_yield(start, aborted ? POLL_PERIOD : MAX_SLEEP));
    return is_set(aborted) ? TUTTI_ERR_ABORTED : TUTTI_OK;
}

tutti_status work_pool_await(const struct work_pool *pool) {
    tutti_status status = TUTTI_OK;
    for (struct work_queue *queue = queues; queue && status == TUTTI_OK; queue = queue->next)
        if (queue->pool == pool)
            status = work_point_await(work_queue_end(queue), NULL);
    return status;
}

void work_pool_trim(const struct work_pool *pool) {
    for (struct work_queue *queue; (queue = claim(pool, PARKED));)
        work_queue_close(queue);
}
