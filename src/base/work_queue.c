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

/* A call that is not waited for this promptly has been delayed by up to a period of polling. So
   many calls must then pass before the next try that this averages less than a wake-up. */
#define PROMPT_WAIT (20 * MICROSECOND)
#define CALL_POLL_PERIOD (250 * MICROSECOND)
enum { CALLS_WITHOUT_POLLING = 256 };

enum queue_state { OPEN, PARKED, CLOSED };
enum lock_state { UNLOCKED, UNLOCKED_WITH_WORK, LOCKED };
enum sleep_state { AWAKE, POLLING, ASLEEP };

/* Never freed, and its counts never restart: the pool's next queue takes it over. That is what
   keeps points valid. */
struct work_queue {
    struct work *_Atomic newest; /* a stack of the work that no runner has seen yet */
    _Atomic uint64_t added, finished;
    _Atomic uint32_t sleep; /* the thread's futex: an enum sleep_state */
    _Atomic uint32_t wakeups,
        waiters; /* the futex of those who wait for a point, and their count */
    _Atomic bool is_closing;
    _Atomic enum lock_state lock; /* held by the thread that runs the work */
    struct work *oldest;          /* that thread's list */

    /* What decides whether the thread polls. A race here costs only time. */
    _Atomic bool has_new_calls, was_awaited;
    _Atomic int64_t added_at; /* of the oldest on the stack */
    uint64_t polls_from;      /* a value of `added` */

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

static void wake(void *argument) {
    struct work_queue *queue = argument;
    if (queue->sleep != AWAKE && atomic_exchange(&queue->sleep, AWAKE) != AWAKE)
        futex_wake_all(&queue->sleep);
}

static bool try_lock(struct work_queue *queue) {
    return atomic_exchange(&queue->lock, LOCKED) != LOCKED;
}

static void unlock(struct work_queue *queue) {
    queue->lock = queue->oldest ? UNLOCKED_WITH_WORK : UNLOCKED;
}

/* With the lock. NULL if there is none. */
static struct work *oldest_work(struct work_queue *queue) {
    if (queue->oldest || !queue->newest)
        return queue->oldest;
    for (struct work *work = atomic_exchange(&queue->newest, NULL), *older; work; work = older) {
        older = work->next;
        work->next = queue->oldest;
        queue->oldest = work;
    }
    return queue->oldest;
}

/* With the lock. False if the work has paused. */
static bool run_oldest(struct work_queue *queue) {
    struct work *next = queue->oldest->next;
    if (!queue->oldest->run(queue->oldest))
        return false;
    queue->oldest = next;
    queue->finished++;
    if (queue->waiters > 0) {
        queue->wakeups++;
        futex_wake_all(&queue->wakeups);
    }
    return true;
}

/* Whether the queue's thread has something to do. Whoever unlocks the queue asks again. */
static bool needs_thread(const struct work_queue *queue) {
    const enum lock_state lock = queue->lock;
    return lock == UNLOCKED_WITH_WORK || (lock == UNLOCKED && (queue->newest || queue->is_closing ||
                                                               daemon_must_pause(DAEMON_WORKER)));
}

/* Whether calls were both added and waited for since the thread last asked. */
static bool should_poll(struct work_queue *queue) {
    const bool has_calls = atomic_exchange(&queue->has_new_calls, false);
    return atomic_exchange(&queue->was_awaited, false) && has_calls &&
           queue->added >= queue->polls_from;
}

/* Whether the caller of the newest calls, for which nobody woke the thread, is about to wait. */
static bool expects_waiter(struct work_queue *queue) {
    if (clock_monotonic() - queue->added_at < PROMPT_WAIT)
        return true;
    queue->polls_from = queue->added + CALLS_WITHOUT_POLLING;
    return false;
}

static void sleep_as(struct work_queue *queue, enum sleep_state state) {
    queue->sleep = state;
    if (!needs_thread(queue))
        do
            futex_wait(&queue->sleep, state, state == POLLING ? CALL_POLL_PERIOD : MAX_SLEEP);
        while (queue->sleep == POLLING && needs_thread(queue) && expects_waiter(queue));
    queue->sleep = AWAKE;
}

static void await_need(struct work_queue *queue) {
    for (int64_t start = clock_now(); !needs_thread(queue);)
        if (!spin_once(queue->pool, start))
            sleep_as(queue, should_poll(queue) ? POLLING : ASLEEP);
}

static bool queue_main(void *argument) {
    struct work_queue *queue = running_here = argument;
    for (;;) {
        await_need(queue);
        if (!try_lock(queue))
            continue;
        /* Read first, since work that was added before either must still run. */
        const bool is_closing = queue->is_closing;
        const bool must_pause = daemon_must_pause(DAEMON_WORKER);
        bool has_paused = false;
        while (!has_paused && oldest_work(queue))
            has_paused = !run_oldest(queue);
        unlock(queue);
        if (has_paused || is_closing || must_pause)
            return is_closing && !has_paused;
    }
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
    const bool is_call = work->aborted;
    queue->added++;
    work->next = queue->newest;
    if (is_call && !work->next) {
        atomic_store_explicit(&queue->has_new_calls, true, memory_order_relaxed);
        atomic_store_explicit(&queue->added_at, clock_monotonic(), memory_order_relaxed);
    }
    while (!atomic_compare_exchange_weak(&queue->newest, &work->next, work))
        continue;
    if (!is_call || queue->sleep != POLLING)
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

static void sleep_until(struct work_point point, const uint64_t *aborted) {
    for (int64_t start = clock_now(); !work_point_is_reached(point) && !is_set(aborted);)
        if (!spin_once(point.queue->pool, start))
            sleep_once(point, fiber_yield(start, aborted ? POLL_PERIOD : MAX_SLEEP));
}

static bool may_run(const struct work *work, const uint64_t *aborted) {
    return work && work->aborted && (!aborted || aborted == work->aborted);
}

/* Runs the calls before the point that are next in turn, and leaves the rest to the thread. */
static void run_calls(struct work_point point, const uint64_t *aborted) {
    struct work_queue *queue = point.queue;
    if (!queue->pool->has_calls || !try_lock(queue))
        return;
    while (!work_point_is_reached(point) && may_run(oldest_work(queue), aborted))
        run_oldest(queue);
    unlock(queue);
    if (needs_thread(queue))
        wake(queue);
}

tutti_status work_point_await(struct work_point point, const uint64_t *aborted) {
    if (point.queue && point.queue->pool->has_calls)
        atomic_store_explicit(&point.queue->was_awaited, true, memory_order_relaxed);
    if (work_point_is_reached(point))
        return TUTTI_OK;
    if (point.queue == running_here)
        return FAIL(TUTTI_ERR_USAGE, "a function on a host stream cannot wait for that stream");
    run_calls(point, aborted);
    if (!work_point_is_reached(point))
        sleep_until(point, aborted);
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
