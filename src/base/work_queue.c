/* Runs work queues, and waits for them. */
#include "base/work_queue.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/daemon.h"
#include "base/error.h"
#include "base/fiber.h"
#include "base/fork.h"

/* An abort wakes nobody, so a wait that it must end looks this often. */
#define POLL_PERIOD (20 * MILLISECOND)

enum queue_state { OPEN, PARKED, CLOSED };

/* Never freed, and its counts never restart: the pool's next queue takes it over. That is what
   keeps points valid. */
struct work_queue {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_finished;
    struct work *first, *last;
    _Atomic uint64_t added, finished;
    _Atomic bool is_closing;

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

/* Takes the lock. A spinning thread that blocked on it would go to sleep after all. */
static void await_work(struct work_queue *queue) {
    int64_t start = clock_now();
    while ((queue->added == queue->finished && !queue->is_closing) ||
           pthread_mutex_trylock(&queue->lock) != 0)
        if (!spin_once(queue->pool, start)) {
            pthread_mutex_lock(&queue->lock);
            break;
        }
    while (!queue->first && !queue->is_closing && !daemon_must_pause(DAEMON_WORKER))
        pthread_cond_wait(&queue->has_work, &queue->lock);
}

/* With the lock, which it drops meanwhile. False if the work has paused. */
static bool run_first(struct work_queue *queue) {
    struct work *work = queue->first;
    queue->first = work->next;
    pthread_mutex_unlock(&queue->lock);
    bool has_finished = work->run(work);
    pthread_mutex_lock(&queue->lock);
    if (has_finished) {
        queue->finished++;
        pthread_cond_broadcast(&queue->has_finished);
    } else {
        queue->last = queue->first ? queue->last : work;
        work->next = queue->first;
        queue->first = work;
    }
    return has_finished;
}

static bool queue_main(void *argument) {
    struct work_queue *queue = running_here = argument;
    for (;;) {
        await_work(queue);
        bool goes_on = queue->first;
        while (goes_on && queue->first)
            goes_on = run_first(queue);
        bool has_ended = queue->is_closing && !queue->first;
        pthread_mutex_unlock(&queue->lock);
        if (has_ended || !goes_on)
            return has_ended;
    }
}

static void wake(void *queue) {
    pthread_cond_signal(&((struct work_queue *)queue)->has_work);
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
        (struct work_queue){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .has_work = PTHREAD_COND_INITIALIZER,
                            .pool = pool,
                            .ops = {pool->thread_name, DAEMON_WORKER, queue_main, .wake = wake},
                            .state = OPEN,
                            .next = queues};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->has_finished, &monotonic);
    pthread_condattr_destroy(&monotonic);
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
    pthread_mutex_lock(&queue->lock);
    queue->is_closing = true;
    pthread_mutex_unlock(&queue->lock);
    wake(queue);
    daemon_join(&queue->daemon);
    queue->state = CLOSED;
}

void work_queue_park(struct work_queue *queue) {
    queue->state = PARKED;
}

struct work_point work_queue_add(struct work_queue *queue, struct work *work) {
    work->next = NULL;
    pthread_mutex_lock(&queue->lock);
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
    struct work_point end = {queue, ++queue->added};
    pthread_mutex_unlock(&queue->lock);
    wake(queue);
    return end;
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
    struct timespec until = clock_span(clock_monotonic() + longest);
    pthread_mutex_lock(&queue->lock);
    if (!work_point_is_reached(point))
        pthread_cond_timedwait(&queue->has_finished, &queue->lock, &until);
    pthread_mutex_unlock(&queue->lock);
}

tutti_status work_point_await(struct work_point point, const uint64_t *aborted) {
    if (work_point_is_reached(point))
        return TUTTI_OK;
    if (point.queue == running_here)
        return FAIL(TUTTI_ERR_USAGE, "a function on a host stream cannot wait for that stream");
    for (int64_t start = clock_now(); !work_point_is_reached(point) && !is_set(aborted);)
        if (!spin_once(point.queue->pool, start))
            sleep_once(point, fiber_yield(start, aborted ? POLL_PERIOD : 3600 * SECOND));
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
