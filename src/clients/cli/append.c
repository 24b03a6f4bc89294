/* A stream that takes back a write that was cut short. */
#include "append.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "clients/common/fail.h"
#include "clients/common/file.h"

struct appender {
    int descriptor;
    int error;
};

static ssize_t write_whole(void *cookie, const char *text, size_t bytes) {
    struct appender *file = cookie;
    if (!file->error)
        file->error = file_append(file->descriptor, text, bytes);
    errno = file->error;
    return file->error ? 0 : (ssize_t)bytes;
}

static int close_file(void *cookie) {
    struct appender *file = cookie;
    const int error = close(file->descriptor) && !file->error ? errno : file->error;
    free(file);
    errno = error;
    return error ? EOF : 0;
}

FILE *append_open(const char *path) {
    static char buffer[64 << 10];
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return NULL;
    struct appender *file = allocate(1, sizeof *file);
    file->descriptor = descriptor;
    FILE *stream =
        fopencookie(file, "a", (cookie_io_functions_t){.write = write_whole, .close = close_file});
    if (!stream)
        fail("out of memory");
    setvbuf(stream, buffer, _IOFBF, sizeof buffer);
    return stream;
}
