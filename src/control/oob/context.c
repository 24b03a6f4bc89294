/* The control thread and its event loop. */
#include "control/oob/context.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/daemon.h"
#include "base/descriptors.h"
#include "base/entropy.h"
#include "base/fork.h"
#include "base/futex.h"
#include "base/numbers.h"

#define LONGEST_SLEEP (300 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Held while the thread starts or stops. */
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_own_thread;

static struct context {
    struct daemon thread;
    uint64_t process; /* tells it apart from all other contexts */
    _Atomic bool is_running, has_paused;
    struct job *jobs;
    LIST_HEAD(, handler) handlers;
    struct handler *polling; /* without the lock */
    _Atomic uint32_t events; /* context_wait sleeps on it */
    int64_t wakes_at;
    int waiters, epoll;
    struct process_state own;
} context;

LOCK_ACROSS_FORK(lock)

static void close_sockets(void) {
    connections_close();
    node_sockets_close();
    descriptor_close(&context.epoll);
}

static void forget_in_child(void) {
    context = (struct context){0};
    pthread_mutex_init(&starting, NULL);
}
ON_FORK(forget_in_child)

void context_lock(void) {
    pthread_mutex_lock(&lock);
}

void context_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void context_wait(int64_t span) {
    uint32_t events = atomic_load(&context.events);
    context.waiters++;
    context_unlock();
    futex_wait(&context.events, events, span);
    context_lock();
    context.waiters--;
}

/* Only the thread that holds a robust lock may release it, so this thread does both. A peer may
   hold it for a moment, and then it is taken in a later round. */
static void update_jobs(bool runs) {
    for (struct job *job = context.jobs; job; job = (struct job *)job->key.next) {
        bool must_hold = runs && job->references > 0;
        if (job->own)
            atomic_store(&job->own->is_woken, false);
        if (!job->own || must_hold == (atomic_load(&job->own->pid) != 0) ||
            (must_hold && pthread_mutex_trylock(&job->own->life) != 0))
            continue;
        atomic_store(&job->own->pid, must_hold ? getpid() : 0);
        if (!must_hold)
            pthread_mutex_unlock(&job->own->life);
    }
    context.is_running = runs;
}

/* Periods end at multiples of their length, so that handlers share a wake-up. Gives the next. */
static int64_t poll_handlers(void) {
    int64_t now = clock_monotonic(), next = now + LONGEST_SLEEP;
    for (struct handler *each = NULL; (each = context_find(0, 0, each));) {
        uint32_t news = atomic_load(each->news);
        if (now >= each->due || news != each->seen_news) {
            each->seen_news = news;
            each->due = INT64_MAX;
            context.polling = each;
            context_unlock();
            int64_t period = each->poll(each);
            context_lock();
            context.polling = NULL;
            each->due = time_clamp(each->due, 0, (now / period + 1) * period);
        }
        next = time_clamp(each->due, 0, next);
    }
    return next;
}

static bool run(void *unused) {
    is_own_thread = true;
    context_lock();
    while (context.jobs && !daemon_must_pause(DAEMON_SERVICE)) {
        update_jobs(true);
        context.wakes_at = poll_handlers();
        size_t sleep = (size_t)time_clamp(context.wakes_at - clock_monotonic(), 0, LONGEST_SLEEP);
        struct epoll_event events[64];
        atomic_fetch_add(&context.events, 1);
        if (context.waiters > 0)
            futex_wake_all(&context.events);
        context_unlock();
        epoll_wait(context.epoll, events, COUNT_OF(events), (int)divide_up(sleep, MILLISECOND));
        context_lock();
        node_sockets_drain();
        connections_progress((struct key *)context.jobs);
    }
    update_jobs(false);
    context.has_paused = context.jobs != NULL;
    context_unlock();
    return !context.has_paused;
}

static void wake(void *unused) {
    process_wake(NULL);
}

/* After a pause, the process must not exit before its peers can see that again. */
static void await_start(void *unused) {
    for (int64_t start = clock_now(); context.has_paused && !context.is_running;)
        clock_back_off(start);
}

static const struct daemon_ops ops = {"tutti-control", DAEMON_SERVICE, run, wake, await_start};

bool context_is_own_thread(void) {
    return is_own_thread;
}

void context_flush(void) {
    context_lock();
    for (uint32_t start = context.events; context.is_running && context.events - start < 2;) {
        process_wake(NULL);
        context_wait(INTERRUPT_PERIOD);
    }
    context_unlock();
}

static tutti_status open_sockets(void) {
    descriptors_reserve_standard();
    context.epoll = descriptor_close_on_fork(epoll_create1(EPOLL_CLOEXEC));
    connections_open(context.epoll);
    tutti_status status = node_sockets_open(&context.own, context.epoll);
    return status == TUTTI_OK ? entropy_fill(&context.process, sizeof context.process) : status;
}

tutti_status job_open(const struct job_id *id, struct job **opened) {
    struct job *job = malloc(sizeof *job);
    if (!job)
        return error_from_errno("allocate a job");
    pthread_mutex_lock(&starting);
    context_lock();
    bool is_first = !context.jobs;
    tutti_status status = is_first ? open_sockets() : TUTTI_OK;
    *job = (struct job){id_key(id, FOR_LINKS, 0), .references = 1};
    job->key.listener = context.process;
    job->key.next = (struct key *)context.jobs;
    *opened = context.jobs = job;
    context_unlock();
    if (is_first && (status || (status = daemon_start(&context.thread, &ops, NULL)) != TUTTI_OK)) {
        *opened = context.jobs = NULL;
        close_sockets();
        free(job);
    }
    pthread_mutex_unlock(&starting);
    return status;
}

struct job *job_retain(struct job *job) {
    context_lock();
    job->references++;
    context_unlock();
    return job;
}

/* With the lock. */
static void await_life_lock(const struct job *job, bool is_held) {
    while (job->own && (atomic_load(&job->own->pid) != 0) != is_held) {
        process_wake(NULL);
        context_wait(INTERRUPT_PERIOD);
    }
}

void job_attach(struct job *job, void *mapping, size_t bytes, struct process_state *processes,
                int own) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&processes[own].life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    processes[own].wake = context.own.wake;
    processes[own].inbox = context.own.inbox;
    context_lock();
    *job = (struct job){job->key, job->references, processes, &processes[own], mapping, bytes};
    await_life_lock(job, true);
    context_unlock();
}

void job_release(struct job *job) {
    context_lock();
    bool is_last = job && --job->references == 0;
    if (is_last)
        await_life_lock(job, false);
    context_unlock();
    if (!is_last)
        return;
    pthread_mutex_lock(&starting);
    context_lock();
    struct key head = {.next = (struct key *)context.jobs}, *before = &head;
    while (before->next != &job->key)
        before = before->next;
    before->next = job->key.next;
    context.jobs = (struct job *)head.next;
    context_unlock();
    if (!head.next) {
        process_wake(NULL);
        daemon_join(&context.thread);
        close_sockets();
    }
    pthread_mutex_unlock(&starting);
    if (job->mapping)
        munmap(job->mapping, job->mapped_bytes);
    free(job);
}

/* A wake-up would slow a split down, so the loop gets none if it comes round soon enough. */
void context_add(struct handler *handler) {
    context_lock();
    if (context.wakes_at > clock_monotonic() + ROUND_PERIOD)
        process_wake(NULL);
    LIST_INSERT_HEAD(&context.handlers, handler, others);
    context_unlock();
}

void context_remove(struct handler *handler) {
    context_lock();
    while (context.polling == handler)
        context_wait(MILLISECOND);
    LIST_REMOVE(handler, others);
    for (size_t i = 0; i < COUNT_OF(handler->inbox); i++)
        if (handler->inbox[i].subject)
            close(handler->inbox[i].descriptor);
    context_unlock();
}

struct handler *context_find(uint64_t tag, int rank, struct handler *previous) {
    struct handler *each = previous ? LIST_NEXT(previous, others) : LIST_FIRST(&context.handlers);
    while (each && tag && (each->tag != tag || each->rank != rank))
        each = LIST_NEXT(each, others);
    return each;
}
