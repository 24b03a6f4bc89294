/* Shared host memory that has no name, so nothing is left behind and /dev/shm is not used. */
#ifndef DEVICE_HOST_MEMFD_H
#define DEVICE_HOST_MEMFD_H

#include <stddef.h>

#include <tutti/status.h>

/* Zeroed, and sealed so that no holder can shrink it under the others. */
tutti_status memfd_open(size_t bytes, int *descriptor);
/* The name shows only in /proc. */
tutti_status memfd_open_named(const char *name, size_t bytes, int *descriptor);

/* Maps at *address, or anywhere if that is NULL. */
tutti_status memfd_map(int descriptor, size_t bytes, void **address);

/* A copy-on-write view of the memory. It takes only addresses until memfd_unshare uses it, and
   needs no descriptor then. munmap frees one that was not used. */
tutti_status memfd_map_view(int descriptor, size_t bytes, void **view);

/* Makes the pages that hold `bytes` at `offset` of a shared mapping private, so that no other
   mapping's writes reach them any more. They keep their address and contents, and other threads may
   use them meanwhile. It uses up the view, which has `view_bytes`, even if it fails. */
tutti_status memfd_unshare(char *shared, char *view, size_t view_bytes, size_t offset,
                           size_t bytes);

#endif
