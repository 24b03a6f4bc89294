/* Device memory that tracks its use.

   Each allocation remembers which ranges were read and written on which streams. A copy, an
   acquire or a free waits for the earlier writes that overlap it and, if it writes, for the earlier
   reads too. It waits for nothing else. "Earlier" is the order of the calls.

   Inside a graph capture, tracking covers that capture only: the caller orders a launch of the
   graph against other work. A capture can free only memory that a capture allocated, and at most 16
   captures may be open on one allocation at once.

   A `stream` is one of the memory's device. GPU and pinned memory also take a stream of another
   open GPU, and any memory takes a host stream, except to copy GPU memory. Lengths are in bytes.
   A handle that was freed is refused with TUTTI_ERR_USAGE, as is a view of freed memory. Threads
   may share memory, but must not free a handle that another is using.

   A range out of bounds gives TUTTI_ERR_LENGTH, and memory that the stream or device cannot address
   TUTTI_ERR_DEVICE_MISMATCH. A destroyed CUDA stream or a bad host pointer cannot be detected. */
#ifndef TUTTI_MEMORY_H
#define TUTTI_MEMORY_H

#include <tutti/device.h>

typedef struct tutti_memory tutti_memory;

/* Memory is aligned to 256 bytes, and not zeroed. For 0 bytes there is a handle, whose pointer is
   NULL. After a failure *memory is NULL. */
TUTTI_API tutti_status tutti_memory_allocate(tutti_device *device, size_t bytes,
                                             tutti_memory **memory);

/* From the device's pool, in the order of `stream`. The allocation counts as a write there. */
TUTTI_API tutti_status tutti_memory_allocate_async(tutti_device *device, size_t bytes,
                                                   tutti_stream stream, tutti_memory **memory);

/* Host memory that every GPU copies from and to without holding up the caller. For the host device
   it is plain host memory. */
TUTTI_API tutti_status tutti_memory_allocate_pinned(tutti_device *device, size_t bytes,
                                                    tutti_memory **memory);

/* Tracks memory that stays the caller's, and that `device` can address. Two imports of the same
   bytes know nothing of each other. */
TUTTI_API tutti_status tutti_memory_import(tutti_device *device, void *pointer, size_t bytes,
                                           tutti_memory **memory);

/* A range of memory or of a view. It shares their tracking, and never frees the memory. */
TUTTI_API tutti_status tutti_memory_view(tutti_memory *memory, size_t offset, size_t bytes,
                                         tutti_memory **view);

/* Fills `views` with `parts` equal views, in order. TUTTI_ERR_LENGTH if they cannot be equal. */
TUTTI_API tutti_status tutti_memory_split(tutti_memory *memory, size_t parts, tutti_memory **views);

/* Waits for all pending use, through views too, and frees the memory and the handle. Of an import
   it frees only the handle, and of a view only the handle, without waiting. NULL is fine. CUDA
   waits for the whole GPU when plain or pinned memory is freed, so use the pool in a loop. */
TUTTI_API tutti_status tutti_memory_free(tutti_memory *memory);

/* Returns memory from tutti_memory_allocate_async to its pool, on a stream of its own device and
   after all pending use. Anything else is refused with TUTTI_ERR_USAGE, and stays usable. */
TUTTI_API tutti_status tutti_memory_free_async(tutti_memory *memory, tutti_stream stream);

/* These give NULL, 0 and NULL for a handle that would be refused. The device is not opened again.
 */
TUTTI_API void *tutti_memory_pointer(const tutti_memory *memory);
TUTTI_API size_t tutti_memory_size(const tutti_memory *memory);
TUTTI_API tutti_device *tutti_memory_device(const tutti_memory *memory);

/* Queues a copy between any two kinds of memory, on one device or two. The ranges must not overlap.
   NULL is CUDA's NULL stream on the GPU that holds `to`, or else `from`, or else that pinned one of
   them; with no such GPU it is the calling thread. A copy between a GPU and host memory that is not
   pinned may hold up the caller. */
TUTTI_API tutti_status tutti_memory_copy(tutti_memory *to, size_t to_offset, tutti_memory *from,
                                         size_t from_offset, size_t bytes, tutti_stream stream);

/* The same with a raw pointer on one side, which is not tracked: it must be ready now, or in the
   stream's order if it is GPU or pinned memory, and stay so until the copy has run. Host memory
   and host streams take only pointers that the CPU can use. */
TUTTI_API tutti_status tutti_memory_copy_from_pointer(tutti_memory *to, size_t offset,
                                                      const void *from, size_t bytes,
                                                      tutti_stream stream);
TUTTI_API tutti_status tutti_memory_copy_to_pointer(void *to, tutti_memory *from, size_t offset,
                                                    size_t bytes, tutti_stream stream);

/* Copies from and to any host memory, after the range's pending use and before returning. They
   wait for no stream's other work. */
TUTTI_API tutti_status tutti_memory_upload(tutti_memory *to, size_t offset, const void *from,
                                           size_t bytes);
TUTTI_API tutti_status tutti_memory_download(void *to, tutti_memory *from, size_t offset,
                                             size_t bytes);

typedef enum tutti_access {
    TUTTI_READ = 1,
    TUTTI_WRITE = 2 /* which allows reading too */
} tutti_access;

/* The caller's own work joins in between these two, with the same access and stream. Acquire makes
   the stream wait for what the work must follow, and release records the work. */
TUTTI_API tutti_status tutti_memory_acquire(tutti_memory *memory, tutti_access access,
                                            tutti_stream stream);
TUTTI_API tutti_status tutti_memory_release(tutti_memory *memory, tutti_access access,
                                            tutti_stream stream);

/* Acquire for the calling thread: it waits until `access` is safe. No release follows. */
TUTTI_API tutti_status tutti_memory_wait(tutti_memory *memory, tutti_access access);

#endif
