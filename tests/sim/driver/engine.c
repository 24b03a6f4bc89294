/* Orders operations, and runs those that are ready a time slice each, on one thread. */
#include "engine.h"

#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <xmmintrin.h>

#include "call.h"
#include "engine_random.h"
#include "grid.h"
#include "memory.h"
#include "report.h"

enum { YIELDS_BEFORE_SLEEP = 16, SLEEP_NS = 50000, DEFAULT_MXCSR = 0x1f80 };

TAILQ_HEAD(op_list, op);
static struct op_list pending = TAILQ_HEAD_INITIALIZER(pending); /* all unfinished, oldest first */
static struct op_list ready = TAILQ_HEAD_INITIALIZER(ready);
static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;
static pthread_cond_t work_finished = PTHREAD_COND_INITIALIZER;
static uint64_t last_serial;
uint64_t engine_random_state;

struct work work_clone(const struct work *work) {
    struct work clone = *work;
    if (work->payload)
        clone.payload = memcpy(allocate(work->payload_size), work->payload, work->payload_size);
    return clone;
}

void op_release(struct op *op) {
    if (op && --op->references == 0)
        free(op);
}

void op_assign(struct op **holder, struct op *op) {
    if (op)
        op->references++;
    op_release(*holder);
    *holder = op;
}

static void add_dependency(struct op *op, struct op *earlier) {
    if (!earlier || earlier->done)
        return;
    earlier->successors =
        reallocate(earlier->successors, (earlier->successor_count + 1) * sizeof(struct op *));
    earlier->successors[earlier->successor_count++] = op;
    op->unmet++;
}

/* The legacy stream follows all blocking streams of its context, and they follow it. */
static void add_legacy_dependencies(struct op *op) {
    struct op *earlier;
    TAILQ_FOREACH_REVERSE(earlier, &pending, op_list, pending_link) {
        if (earlier->work.context != op->work.context || earlier->order == LEGACY_INDEPENDENT)
            continue;
        if (op->order == LEGACY_ITSELF || earlier->order == LEGACY_ITSELF)
            add_dependency(op, earlier);
        if (earlier->order == LEGACY_ITSELF)
            return;
    }
}

struct op *engine_submit(const struct work *work, enum legacy_order order, struct op *first,
                         struct op *second) {
    struct op *op = allocate(sizeof *op);
    op->work = work_clone(work);
    op->order = order;
    op->serial = ++last_serial;
    op->references = 2; /* the caller's and the engine's */
    add_dependency(op, first);
    add_dependency(op, second);
    if (order != LEGACY_INDEPENDENT)
        add_legacy_dependencies(op);
    TAILQ_INSERT_TAIL(&pending, op, pending_link);
    if (op->unmet == 0) {
        TAILQ_INSERT_TAIL(&ready, op, ready_link);
        pthread_cond_signal(&work_arrived);
    }
    return op;
}

bool engine_has_blocking_work(const struct context *context) {
    const struct op *op;
    TAILQ_FOREACH(op, &pending, pending_link) {
        if (op->work.context == context && op->order != LEGACY_INDEPENDENT)
            return true;
    }
    return false;
}

void engine_wait(struct op *op) {
    struct op *held = NULL;
    op_assign(&held, op);
    while (held && !held->done)
        pthread_cond_wait(&work_finished, &driver_lock);
    op_release(held);
}

static long count_pending(const struct stream *stream) {
    long count = 0;
    for (const struct op *op = TAILQ_FIRST(&pending); op; op = TAILQ_NEXT(op, pending_link))
        count += op->stream == stream;
    return count;
}

void engine_wait_for_room(const struct stream *stream, long depth) {
    while (count_pending(stream) >= depth)
        pthread_cond_wait(&work_finished, &driver_lock);
}

static void wait_for_earlier(const struct context *context, bool running_kernels_only) {
    uint64_t newest = last_serial;
    for (const struct op *op = TAILQ_FIRST(&pending); op && op->serial <= newest;) {
        bool is_running_kernel = op->work.kind == WORK_KERNEL && op->unmet == 0;
        if (op->work.context == context && (is_running_kernel || !running_kernels_only)) {
            pthread_cond_wait(&work_finished, &driver_lock);
            op = TAILQ_FIRST(&pending);
        } else {
            op = TAILQ_NEXT(op, pending_link);
        }
    }
}

void engine_wait_for_context(const struct context *context) {
    wait_for_earlier(context, false);
}

void engine_wait_for_running_kernels(const struct context *context) {
    wait_for_earlier(context, true);
}

static void finish(struct op *op) {
    if (op->work.kind == WORK_ALLOCATE)
        region_grant(op->work.region, op->work.region->access);
    if (op->work.kind == WORK_FREE)
        heap_free(op->work.region);
    op->done = true;
    op->finished_ns = now_ns();
    for (size_t i = 0; i < op->successor_count; i++)
        if (--op->successors[i]->unmet == 0)
            TAILQ_INSERT_TAIL(&ready, op->successors[i], ready_link);
    TAILQ_REMOVE(&ready, op, ready_link);
    TAILQ_REMOVE(&pending, op, pending_link);
    free(op->successors);
    free(op->work.payload);
    op_release(op);
    pthread_cond_broadcast(&work_finished);
}

static void start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument) != 0)
        fatal("cannot start a thread");
    pthread_detach(thread);
}

/* On a thread of its own, since it may block while kernels must go on. */
static void *run_host_function(void *argument) {
    struct op *op = argument;
    in_host_function = true;
    op->work.host.function(op->work.host.argument);
    op->host_function_returned = true;
    return NULL;
}

static void start(struct op *op) {
    op->started = true;
    if (op->work.kind == WORK_KERNEL)
        op->grid = grid_create(&op->work);
    if (op->work.kind == WORK_HOST_FUNCTION)
        start_thread(run_host_function, op);
}

static enum progress step(struct op *op) {
    if (op->work.kind <= WORK_FREE || (!op->started && op->work.context->has_faulted))
        return PROGRESS_DONE;
    if (!op->started) {
        /* A late start exposes a missing event or a missing synchronisation. */
        if (op->start_ns == 0)
            op->start_ns = one_in(8) ? engine_random_stall_end() : 1;
        if (now_ns() < op->start_ns)
            return PROGRESS_NONE;
        start(op);
    }
    if (op->work.kind == WORK_HOST_FUNCTION)
        return op->host_function_returned ? PROGRESS_DONE : PROGRESS_NONE;
    protection_act_as(op->grid ? 1U << op->work.context->device : ALL_DEVICES);
    enum progress progress = op->grid ? grid_step(op->grid) : transfer_step(&op->work);
    protection_act_as(0);
    return progress;
}

/* Gives every ready operation a time slice. Only this thread removes them, so the walk is safe. */
static enum progress run_round(void) {
    enum progress best = PROGRESS_NONE;
    pthread_mutex_lock(&driver_lock);
    while (TAILQ_EMPTY(&ready))
        pthread_cond_wait(&work_arrived, &driver_lock);
    for (struct op *op = TAILQ_FIRST(&ready), *next; op; op = next) {
        pthread_mutex_unlock(&driver_lock);
        enum progress progress = step(op);
        pthread_mutex_lock(&driver_lock);
        next = TAILQ_NEXT(op, ready_link);
        if (progress == PROGRESS_DONE)
            finish(op);
        if (progress > best)
            best = progress;
    }
    pthread_mutex_unlock(&driver_lock);
    return best;
}

static void *run_engine(void *running) {
    prctl(PR_SET_NAME, "cusim");
    prctl(PR_SET_TIMERSLACK, 1000);
    protection_add_signal_stack();
    _mm_setcsr(DEFAULT_MXCSR); /* a GPU ignores the floating-point mode of its host */
    sem_post(running);
    for (unsigned idle_rounds = 0;;) {
        enum progress progress = run_round();
        if (progress >= PROGRESS_MADE)
            idle_rounds = 0;
        else if (progress == PROGRESS_NONE && ++idle_rounds <= YIELDS_BEFORE_SLEEP)
            sched_yield();
        else if (progress == PROGRESS_NONE)
            nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
    }
    return NULL;
}

/* It waits for the thread, since a fork while that starts may copy a lock that ASan holds. */
void engine_start(void) {
    static sem_t running;
    sem_init(&running, 0, 0);
    engine_random_state = (uint64_t)settings.seed;
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    start_thread(run_engine, &running);
    while (sem_wait(&running) != 0)
        continue;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}
