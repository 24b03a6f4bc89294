/* A thread does the writing, since it may block, and has SIGPIPE blocked. O_NONBLOCK would change
   the stream for all who share it, and another process may take the room that poll has found. */
#include "base/stderr.h"

#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/daemon.h"
#include "base/fork.h"
#include "base/thread.h"

/* From the writer's last progress: if there is no room, and if there seems to be. */
#define SHORT_PATIENCE (100 * MILLISECOND)
#define LONG_PATIENCE SECOND

enum { QUEUE_BYTES = 32 << 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
LOCK_ACROSS_FORK(lock)

/* Lines that do not fit are dropped. The writer reads the first without the lock. */
static char queue[QUEUE_BYTES];
static size_t queued;
static bool has_writer;
static _Atomic uint64_t bytes_done;
static _Atomic int64_t progress_at;

static void forget_queue(void) {
    queued = 0;
    has_writer = false;
}
ON_FORK(forget_queue)

static bool has_room(void) {
    struct pollfd stream = {STDERR_FILENO, POLLOUT, 0};
    return poll(&stream, 1, 0) > 0 && stream.revents == POLLOUT;
}

/* False if there is none when the process is to end. */
static bool await_room(void) {
    for (struct pollfd stream = {STDERR_FILENO, POLLOUT, 0};;) {
        bool is_ending = daemon_must_pause(DAEMON_WORKER);
        if (poll(&stream, 1, is_ending ? 0 : SHORT_PATIENCE / MILLISECOND) != 0)
            return true;
        if (is_ending)
            return false;
    }
}

/* With the lock. A write holds one line, which a pipe keeps apart from those of other processes. */
static void write_first_line(void) {
    const char *end = memchr(queue, '\n', queued);
    size_t bytes = end ? (size_t)(end + 1 - queue) : queued;
    ssize_t written = -1;
    pthread_mutex_unlock(&lock);
    while (await_room() && (written = write(STDERR_FILENO, queue, bytes)) < 0 && errno == EAGAIN)
        continue;
    pthread_mutex_lock(&lock);
    bytes = written > 0 ? (size_t)written : bytes;
    queued -= bytes;
    memmove(queue, queue + bytes, queued);
    progress_at = clock_now();
    bytes_done += bytes;
}

static void *writer_main(void *unused) {
    daemon_task_begin("tutti-log");
    pthread_mutex_lock(&lock);
    while (queued > 0)
        write_first_line();
    has_writer = false;
    pthread_mutex_unlock(&lock);
    daemon_task_end();
    return NULL;
}

/* With the lock. */
static void start_writer(void) {
    struct error earlier = error_save();
    pthread_t thread;
    progress_at = clock_now();
    has_writer = thread_start(&thread, writer_main, NULL) == TUTTI_OK;
    error_restore(&earlier);
    if (has_writer) {
        pthread_detach(thread);
        return;
    }
    /* The line may well say that the process is out of threads. */
    if (has_room())
        (void)!write(STDERR_FILENO, queue, queued);
    bytes_done += queued;
    queued = 0;
}

void stderr_write(const char *line) {
    size_t bytes = strlen(line);
    pthread_mutex_lock(&lock);
    if (bytes <= QUEUE_BYTES - queued) {
        memcpy(queue + queued, line, bytes); /* NOLINT(bugprone-not-null-terminated-result) */
        queued += bytes;
    }
    uint64_t end = bytes_done + queued;
    if (!has_writer)
        start_writer();
    pthread_mutex_unlock(&lock);
    /* The program may exit next. */
    for (int64_t start = clock_now() - MILLISECOND;
         bytes_done < end &&
         clock_now() - progress_at < (has_room() ? LONG_PATIENCE : SHORT_PATIENCE);)
        clock_back_off(start);
}
