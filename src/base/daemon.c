/* Ends a process in which only daemon threads are left. */
#include "base/daemon.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"

#define PERIOD (100 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
LOCK_ACROSS_FORK(lock)

/* The loader is the thread that loaded the library, or forked. While it lives, nothing polls. */
static pthread_key_t loader_key;
static struct census {
    nlink_t daemons;
    bool has_loader_ended, is_polling;
} census;

/* The first link goes with the main thread. The folder has two links, and one for each thread,
   among which the ended main thread still counts, as does this one. */
static bool are_only_daemons_left(void) {
    struct stat tasks;
    return readlink("/proc/self/exe", &(char){0}, 1) < 0 && errno == ENOENT &&
           stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 2 + 2 + census.daemons;
}

/* It is no daemon's work, since the program's exit handlers may destroy its communicators. */
static void *poll_threads(void *unused) {
    const struct timespec pause = clock_span(PERIOD);
    pthread_setname_np(pthread_self(), "tutti-exit");
    for (;; nanosleep(&pause, NULL)) {
        pthread_mutex_lock(&lock);
        bool is_needed = census.is_polling = census.daemons > 0;
        bool has_program_ended = is_needed && are_only_daemons_left();
        pthread_mutex_unlock(&lock);
        if (has_program_ended)
            exit(EXIT_SUCCESS);
        if (!is_needed)
            return NULL;
    }
}

/* With the lock. */
static void poll_if_needed(void) {
    pthread_t thread;
    if (!census.has_loader_ended || census.daemons == 0 || census.is_polling)
        return;
    census.is_polling = thread_start(&thread, poll_threads, NULL) == TUTTI_OK;
    if (census.is_polling)
        pthread_detach(thread);
}

void daemon_begin(const char *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_mutex_lock(&lock);
    census.daemons++;
    poll_if_needed();
    pthread_mutex_unlock(&lock);
}

void daemon_end(void) {
    pthread_mutex_lock(&lock);
    census.daemons--;
    pthread_mutex_unlock(&lock);
}

static void note_end_of_loader(void *unused) {
    pthread_mutex_lock(&lock);
    census.has_loader_ended = true;
    poll_if_needed();
    pthread_mutex_unlock(&lock);
}

static void become_loader(void) {
    census = (struct census){0};
    pthread_setspecific(loader_key, &census);
}

__attribute__((constructor)) static void watch_loader(void) {
    if (pthread_key_create(&loader_key, note_end_of_loader) != 0)
        return;
    become_loader();
    pthread_atfork(NULL, NULL, become_loader);
}
