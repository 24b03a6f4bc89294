/* Devices, streams and events, the same for host memory and for GPUs.

   Any thread may call these at any time, except on a handle that another thread is destroying.
   They leave the caller's CUDA context as it was. They need no communicator, and no group holds
   them back. */
#ifndef TUTTI_DEVICE_H
#define TUTTI_DEVICE_H

#include <tutti/collectives.h>

/* The visible GPUs. Where there is none, no driver or no CUDA in this build, *count is 0 and the
   status is TUTTI_ERR_NO_DEVICE, with the reason in tutti_last_error. */
TUTTI_API tutti_status tutti_device_count(int *count);

/* The GPU of this thread's current CUDA context, or 0 if it has none: what cudaGetDevice gives.
   It fails as tutti_device_count does. */
TUTTI_API tutti_status tutti_device_current(int *ordinal);

/* An `ordinal` is TUTTI_HOST or a CUDA ordinal. If this gives false, tutti_last_error says why. */
TUTTI_API bool tutti_device_is_available(int ordinal);

/* Start from TUTTI_DEVICE_INFO_INIT. For the host, the UUID and the compute capability are 0. */
typedef struct tutti_device_info {
    size_t size; /* of this struct, as the caller was compiled */
    char name[256];
    unsigned char uuid[16];
    int compute_major, compute_minor;
    size_t total_bytes;
} tutti_device_info;

#define TUTTI_DEVICE_INFO_INIT                                                                     \
    { sizeof(tutti_device_info), "", {0}, 0, 0, 0 }

/* Asks the driver. It makes no context on the GPU. */
TUTTI_API tutti_status tutti_device_query(int ordinal, tutti_device_info *info);

/* What lies between two GPUs of a node, from fastest to slowest. */
typedef enum tutti_link {
    TUTTI_LINK_SAME_GPU,
    TUTTI_LINK_NVLINK,
    TUTTI_LINK_PCIE_SWITCH,
    TUTTI_LINK_HOST_BRIDGE, /* peer access that passes through a CPU */
    TUTTI_LINK_HOST_MEMORY, /* no peer access */
} tutti_link;

/* Asks NVML, sysfs and the driver about two visible GPUs. It makes no context, and tests nothing.
 */
TUTTI_API tutti_status tutti_device_link(int ordinal, int peer, tutti_link *link);

/* Such as "NVLink". Never NULL. */
TUTTI_API const char *tutti_link_name(tutti_link link);

/* A process has one handle for each device, which all who open it share. On a GPU it holds the
   primary context, as communicators and the CUDA runtime do. */
typedef struct tutti_device tutti_device;

TUTTI_API tutti_status tutti_device_open(int ordinal, tutti_device **device);

/* Once for each open. The handle stays usable while a stream, an event or memory made from it
   lives. NULL is fine. */
TUTTI_API void tutti_device_close(tutti_device *device);

/* TUTTI_HOST for NULL. */
TUTTI_API int tutti_device_ordinal(const tutti_device *device);

/* The device's free and total memory now. A pointer may be NULL. */
TUTTI_API tutti_status tutti_device_memory(tutti_device *device, size_t *free_bytes,
                                           size_t *total_bytes);

/* Lets one GPU address the plain memory of another, as cudaDeviceEnablePeerAccess does, while both
   primary contexts live. It is fine if that is already so, or if the two are the same device.
   TUTTI_ERR_UNSUPPORTED if the hardware cannot, or if just one of them is the host. */
TUTTI_API tutti_status tutti_device_enable_peer_access(tutti_device *device, tutti_device *peer);

/* The device's own two streams: the default one, for computing, and one for uploads beside it. On
   a GPU they do not synchronise with CUDA's NULL stream. On the host both are NULL, which is the
   calling thread. */
TUTTI_API tutti_stream tutti_device_stream(const tutti_device *device);
TUTTI_API tutti_stream tutti_device_upload_stream(const tutti_device *device);

/* Waits for the work that is now on all of the device's streams, the caller's own too. */
TUTTI_API tutti_status tutti_device_synchronize(tutti_device *device);

/* The GPU's cublasHandle_t, bound to tutti_device_stream. The first call opens cuBLAS and makes
   it; the device owns it. TUTTI_ERR_UNSUPPORTED on the host, or where cuBLAS is not installed. It
   uses the cuBLAS that the program has loaded, or else libcublas.so.13, .so.12 or .so. */
TUTTI_API tutti_status tutti_device_cublas(tutti_device *device, void **handle);

/* On a GPU, a non-blocking CUDA stream. On the host, a queue with a thread of its own, which
   inherits the caller's CPU affinity and blocks all signals but those of its own faults. If the
   program's last thread calls pthread_exit, the process ends once such streams have drained. A
   thread that waits for a communicator's call runs it itself, unless the stream's has begun it.

   A communicator's collectives, sends and receives on different host streams run side by side. A
   call with a NULL stream waits for its turn, and a group that has one finishes all of that
   communicator's calls. Once tutti_comm_wait has returned, no queued call touches the caller's
   memory. tutti_comm_destroy waits until the streams have passed its calls, even after an abort. */
TUTTI_API tutti_status tutti_stream_create(tutti_device *device, tutti_stream *stream);

/* Waits for its work first. Refuses a stream that tutti_stream_create did not give for this device,
   or that is already destroyed. NULL is fine. */
TUTTI_API tutti_status tutti_stream_destroy(tutti_device *device, tutti_stream stream);

/* From here on, a GPU's `stream` is any CUDA stream of its primary or a green context. The host's
   is one from tutti_stream_create, or NULL, which does the work before the call returns. */

TUTTI_API tutti_status tutti_stream_synchronize(tutti_device *device, tutti_stream stream);

/* TUTTI_OK once its work has finished, and TUTTI_IN_PROGRESS until then. Never waits. */
TUTTI_API tutti_status tutti_stream_query(tutti_device *device, tutti_stream stream);

/* Runs function(argument) on a CPU thread, after the stream's earlier work and before its later
   work. It must not wait for that later work. On a GPU's stream it must not call CUDA or Tutti. */
TUTTI_API tutti_status tutti_stream_call(tutti_device *device, tutti_stream stream,
                                         void (*function)(void *argument), void *argument);

/* A point in a stream's work. One that was never recorded counts as reached. A destroyed event is
   refused with TUTTI_ERR_ARGUMENT. */
typedef struct tutti_event tutti_event;

TUTTI_API tutti_status tutti_event_create(tutti_device *device, tutti_event **event);

/* Waits that were already queued for it still hold. NULL is fine. */
TUTTI_API tutti_status tutti_event_destroy(tutti_event *event);

/* Moves the event to the end of the work that is now on `stream`, a stream of its device. */
TUTTI_API tutti_status tutti_event_record(tutti_event *event, tutti_stream stream);

TUTTI_API tutti_status tutti_event_synchronize(tutti_event *event);

/* As tutti_stream_query. */
TUTTI_API tutti_status tutti_event_query(tutti_event *event);

/* The stream's later work runs after the event's present point, which may be on any device. A
   GPU's stream cannot wait for a host stream, so there the calling thread does. */
TUTTI_API tutti_status tutti_stream_wait_event(tutti_device *device, tutti_stream stream,
                                               tutti_event *event);

#endif
