/* Writes that say whether they arrived. */
#include "clients/common/file.h"

#include <errno.h>
#include <unistd.h>

int file_write(int descriptor, const char *text, size_t bytes) {
    for (ssize_t written; bytes > 0; text += written, bytes -= (size_t)written)
        if ((written = write(descriptor, text, bytes)) < 0)
            return errno;
    /* NFS finds a full disk only when a descriptor is closed. */
    const int copy = dup(descriptor);
    return copy >= 0 && close(copy) ? errno : 0;
}

int file_append(int descriptor, const char *text, size_t bytes) {
    const off_t end = lseek(descriptor, 0, SEEK_END);
    const int error = file_write(descriptor, text, bytes);
    if (error && end >= 0 && ftruncate(descriptor, end) && errno != EINVAL)
        return errno;
    return error;
}
