/* Appends records to a trace that others append to as well. */
#include "core/observe/trace_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"

/* Times count from the second that follows this, since a viewer's numbers are too short for the
   nanoseconds since 1970. It lies a day back, for the sake of nodes whose clocks are behind. */
#define OPENING                                                                                    \
    "[{\"name\":\"tutti_trace\",\"ph\":\"M\",\"pid\":0,\"tid\":0,\"args\":{\"origin_s\":"
enum { DAY_S = 86400 };

/* SIGKILL can cut a write short, but only between pages. So no line crosses from one to the next.
 */
enum { PAGE_BYTES = 4096 };

#define LOCK_PATIENCE (2 * SECOND)

static int set_lock(const struct trace_file *file, short type) {
    return fcntl(file->descriptor, F_OFD_SETLK, &(struct flock){.l_type = type});
}

/* O_APPEND is not atomic over NFS. It has to do where there are no locks, or their holder is
   stopped. */
static void lock(const struct trace_file *file) {
    for (int64_t start = clock_now(); set_lock(file, F_WRLCK) < 0; clock_back_off(start))
        if ((errno != EAGAIN && errno != EACCES) || clock_now() - start > LOCK_PATIENCE)
            return;
}

static size_t pad(struct trace_file *file, size_t offset) {
    size_t bytes = 0;
    for (const char *line = file->lines, *end = line + file->held, *next; line < end; line = next) {
        next = (const char *)memchr(line, '\n', (size_t)(end - line)) + 1;
        size_t length = (size_t)(next - line), room = PAGE_BYTES - (offset + bytes) % PAGE_BYTES;
        size_t spaces = length > room ? room : 0;
        memset(file->padded + bytes, ' ', spaces);
        memcpy(file->padded + bytes + spaces, line, length);
        bytes += spaces + length;
    }
    return bytes;
}

/* All or nothing, with the lock. */
static bool append(const struct trace_file *file, off_t end, const char *data, size_t bytes) {
    size_t written = 0;
    for (ssize_t more = 1; written < bytes && more > 0; written += more > 0 ? (size_t)more : 0)
        more = write(file->descriptor, data + written, bytes - written);
    int reason = errno;
    if (written > 0 && written < bytes && ftruncate(file->descriptor, end) == 0)
        errno = reason;
    return written == bytes;
}

static tutti_status refuse(const char *path) {
    return FAIL(TUTTI_ERR_ARGUMENT, "TUTTI_TRACE names \"%s\", which cannot be written: %m", path);
}

static tutti_status find_origin(struct trace_file *file, const char *path) {
    char line[128] = {0};
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t now = clock_monotonic();
    ssize_t length = pread(file->descriptor, line, sizeof line - 1, 0);
    if (length == 0)
        snprintf(line, sizeof line, OPENING "%lld}}\n", (long long)wall.tv_sec - DAY_S);
    if (length < 0 || (length == 0 && !append(file, 0, line, strlen(line))))
        return refuse(path);
    long long origin = strtoll(line + strlen(OPENING), NULL, 10);
    if (strncmp(line, OPENING, strlen(OPENING)) != 0 || llabs(origin / 2) > INT32_MAX)
        return FAIL(
            TUTTI_ERR_ARGUMENT,
            "TUTTI_TRACE names \"%s\", which holds something other than a trace of Tutti's; "
            "remove it, or choose another name",
            path);
    file->shift = (wall.tv_sec - origin) * SECOND + wall.tv_nsec - now;
    return TUTTI_OK;
}

tutti_status trace_file_open(struct trace_file *file, const char *path) {
    struct stat facts;
    file->held = 0;
    file->descriptor =
        open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) < 0)
        return refuse(path);
    if (!S_ISREG(facts.st_mode))
        return FAIL(TUTTI_ERR_ARGUMENT, "TUTTI_TRACE names \"%s\", which is no regular file", path);
    lock(file);
    tutti_status status = find_origin(file, path);
    set_lock(file, F_UNLCK);
    return status;
}

void trace_file_close(struct trace_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

void trace_file_flush(struct trace_file *file) {
    if (file->held > 0 && file->descriptor >= 0) {
        lock(file);
        off_t end = lseek(file->descriptor, 0, SEEK_END);
        bool written = end >= 0 && append(file, end, file->padded, pad(file, (size_t)end));
        int reason = errno;
        set_lock(file, F_UNLCK);
        if (!written) {
            trace_file_close(file);
            errno = reason;
            log_line(LOG_WARN, "the trace ends here, since TUTTI_TRACE cannot be written: %m");
        }
    }
    file->held = 0;
}

void trace_file_add(struct trace_file *file, const struct text *record) {
    if (file->held + RECORD_SIZE + 2 > sizeof file->lines)
        trace_file_flush(file);
    file->held += (size_t)sprintf(file->lines + file->held, ",%s\n", record->data);
}
