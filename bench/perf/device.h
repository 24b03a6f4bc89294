/* The memory that a run uses, and the stream on which its work is queued. */
#ifndef PERF_DEVICE_H
#define PERF_DEVICE_H

#include <tutti/tutti.h>

/* The most that one upload or download moves. */
enum { DEVICE_TRANSFER_BYTES = 8 << 20 };

struct device_identity {
    int ordinal; /* or TUTTI_HOST */
    char bus_id[16];
    char name[64];
};

struct device {
    bool is_gpu;
    struct device_identity identity;
    tutti_stream stream;
    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    void (*copy)(void *to, const void *from, size_t bytes); /* within the device; queued */
    void (*upload)(void *to, const void *from, size_t bytes);
    /* The bytes in host memory, valid until the next upload or download. */
    const void *(*download)(const void *from, size_t bytes);
    void (*wait)(void);
    size_t (*bytes_in_use)(void); /* on the GPU by all processes, or on the host by this one */
    void (*close)(void);
    void (*make_current)(void); /* after this thread has taken over another's device */

    void *context;

    /* GPUs only. */
    void *kernel, *kernel_word;
    void (*load_kernel)(void);
    void (*run_kernel)(void);               /* a small one, with --kernel-between */
    void *(*allocate_pinned)(size_t bytes); /* host memory that `copy` can reach */
    void (*release_pinned)(void *memory);
    void (*enable_peer_access)(
        void *context); /* enables peer access to another, if that is possible */
    void (*begin_graph)(void);
    void *(*end_graph)(void);
    void *(*instantiate_graph)(void *captured); /* which it uses up */
    void (*launch_graph)(void *graph);
    void (*destroy_graph)(void *graph);
};

extern _Thread_local struct device device;

void device_open_host(void);

/* Between these two, the host has a stream. Its copies still finish at once. */
void device_host_open_stream(void);
void device_host_close_stream(void);

/* Why this process cannot use a GPU, or NULL if it can. It loads the driver. */
const char *device_probe_cuda(void);

/* Opens GPU number `local_rank`, modulo the visible GPUs. */
void device_open_cuda(int local_rank);

#endif
