/* Runs daemons, and pauses them when the program has no thread left. */
#include "base/daemon.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"

#define PERIOD (100 * MILLISECOND)
/* A daemon that is busy for longer may be waiting for one that has paused. */
#define PAUSING_TIME (300 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
LOCK_ACROSS_FORK(lock)

/* The loader is the thread that loaded the library, or forked. While it lives, nothing polls. */
static pthread_key_t loader_key;
static struct census {
    LIST_HEAD(, daemon) daemons;
    nlink_t tasks;
    bool has_loader_ended, is_polling;
    sigset_t loaders_mask;
} census;

static _Atomic int pausing_tier; /* the last that must, or 0 */

bool daemon_must_pause(enum daemon_tier tier) {
    return pausing_tier >= (int)tier;
}

/* False if it must go on: the pause is over, or a thread is joining it. */
static bool end_thread(struct daemon *daemon, bool has_finished) {
    pthread_mutex_lock(&lock);
    bool pauses = daemon->is_paused =
        !has_finished && !daemon->is_awaited && daemon_must_pause(daemon->ops->tier);
    if (pauses)
        pthread_detach(pthread_self());
    if (has_finished)
        LIST_REMOVE(daemon, others);
    pthread_mutex_unlock(&lock);
    return pauses || has_finished;
}

static void *daemon_main(void *argument) {
    struct daemon *daemon = argument;
    pthread_setname_np(pthread_self(), daemon->ops->name);
    while (!end_thread(daemon, daemon->ops->run(daemon->argument)))
        continue;
    return NULL;
}

/* With the lock. */
static void resume(struct daemon *daemon) {
    if (!daemon->is_paused || thread_start(&daemon->thread, daemon_main, daemon) != TUTTI_OK)
        return;
    daemon->is_paused = false;
    if (daemon->ops->await_start)
        daemon->ops->await_start(daemon->argument);
}

static void resume_all(void) {
    pthread_mutex_lock(&lock);
    pausing_tier = 0;
    for (struct daemon *each = LIST_FIRST(&census.daemons); each; each = LIST_NEXT(each, others))
        resume(each);
    pthread_mutex_unlock(&lock);
}

/* Wakes the daemons up to `tier`. True if the process has no threads but those of the rest.

   The first link goes with the main thread. The folder has two links, and one for each thread,
   among which the ended main thread still counts, as does this one. */
static bool are_all_gone(int tier) {
    struct stat folder;
    pthread_mutex_lock(&lock);
    nlink_t links = 2 + 2 + (tier == 0 ? census.tasks : 0);
    for (struct daemon *each = LIST_FIRST(&census.daemons); each; each = LIST_NEXT(each, others))
        if ((int)each->ops->tier > tier)
            links += !each->is_paused;
        else if (each->ops->wake)
            each->ops->wake(each->argument);
    bool are_gone = readlink("/proc/self/exe", &(char){0}, 1) < 0 && errno == ENOENT &&
                    stat("/proc/self/task", &folder) == 0 && folder.st_nlink == links;
    pthread_mutex_unlock(&lock);
    return are_gone;
}

static bool pause_tier(enum daemon_tier tier) {
    pausing_tier = (int)tier;
    for (int64_t start = clock_now(); !are_all_gone((int)tier); clock_back_off(start))
        if (clock_now() - start > PAUSING_TIME)
            return false;
    return true;
}

static void *sleep_until_exit(void *unused) {
    while (pause() < 0)
        continue;
    return NULL;
}

/* The C library's count of threads is 0 by now. If it fell to 0 again, as when a handler destroys a
   communicator, a second exit would cut the handlers short. */
static void resume_for_handlers(void) {
    pthread_t thread;
    thread_start(&thread, sleep_until_exit, NULL);
    resume_all();
}

static bool keeps_polling(void) {
    pthread_mutex_lock(&lock);
    bool is_needed = census.is_polling = census.tasks > 0 || !LIST_EMPTY(&census.daemons);
    pthread_mutex_unlock(&lock);
    return is_needed;
}

/* It is the last thread, so the exit handlers run on it, the latest first. */
static void *poll_threads(void *unused) {
    const struct timespec period = clock_span(PERIOD);
    pthread_setname_np(pthread_self(), "tutti-exit");
    for (; keeps_polling(); nanosleep(&period, NULL)) {
        if (!are_all_gone(0))
            continue;
        /* No other thread takes signals now, and a host stream may have long work left. */
        pthread_sigmask(SIG_SETMASK, &census.loaders_mask, NULL);
        if (pause_tier(DAEMON_WORKER) && pause_tier(DAEMON_SERVICE) &&
            atexit(resume_for_handlers) == 0)
            break;
        resume_all();
    }
    return NULL;
}

/* With the lock. */
static void poll_if_needed(void) {
    pthread_t thread;
    if (!census.has_loader_ended || census.is_polling ||
        (census.tasks == 0 && LIST_EMPTY(&census.daemons)))
        return;
    census.is_polling = thread_start(&thread, poll_threads, NULL) == TUTTI_OK;
    if (census.is_polling)
        pthread_detach(thread);
}

tutti_status daemon_start(struct daemon *daemon, const struct daemon_ops *ops, void *argument) {
    *daemon = (struct daemon){.ops = ops, .argument = argument};
    pthread_mutex_lock(&lock);
    tutti_status status = thread_start(&daemon->thread, daemon_main, daemon);
    if (status == TUTTI_OK) {
        LIST_INSERT_HEAD(&census.daemons, daemon, others);
        poll_if_needed();
    }
    pthread_mutex_unlock(&lock);
    if (status == TUTTI_OK && ops->await_start)
        ops->await_start(argument);
    return status;
}

static bool claim_thread(struct daemon *daemon) {
    pthread_mutex_lock(&lock);
    daemon->is_awaited = true;
    resume(daemon);
    bool has_thread = !daemon->is_paused;
    pthread_mutex_unlock(&lock);
    return has_thread;
}

void daemon_join(struct daemon *daemon) {
    for (int64_t start = clock_now(); !claim_thread(daemon);)
        clock_back_off(start);
    pthread_join(daemon->thread, NULL);
}

void daemon_task_begin(const char *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_mutex_lock(&lock);
    census.tasks++;
    poll_if_needed();
    pthread_mutex_unlock(&lock);
}

void daemon_task_end(void) {
    pthread_mutex_lock(&lock);
    census.tasks--;
    pthread_mutex_unlock(&lock);
}

static void note_end_of_loader(void *unused) {
    pthread_mutex_lock(&lock);
    census.has_loader_ended = true;
    pthread_sigmask(SIG_SETMASK, NULL, &census.loaders_mask);
    poll_if_needed();
    pthread_mutex_unlock(&lock);
}

static void become_loader(void) {
    census = (struct census){0};
    pausing_tier = 0;
    pthread_setspecific(loader_key, &census);
}

__attribute__((constructor)) static void watch_loader(void) {
    if (pthread_key_create(&loader_key, note_end_of_loader) != 0)
        return;
    become_loader();
    pthread_atfork(NULL, NULL, become_loader);
}
