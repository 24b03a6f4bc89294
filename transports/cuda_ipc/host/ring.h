/* How a large call passes through host memory. C and the kernels read this.

   It goes in chunks. A rank's copy engines upload each to a slot of its ring, and download what the
   rank needs from the peers' rings. Between the copies, a kernel of one warp posts the rank's
   progress and waits for the peers'. A stream could wait by itself, but would keep its copy engine
   from all other work meanwhile.

   A call starts once all ranks have reached it, so it finds the rings empty. The counts continue
   from call to call, and only kernels know them, so graphs can replay. */
#ifndef CUDA_IPC_HOST_RING_H
#define CUDA_IPC_HOST_RING_H

#include <stdalign.h>

#include "device/abort_page.h"

/* What happens to a chunk, in order. Only some calls have CPUs add it. */
enum stage { UPLOADED, ADDED, DOWNLOADED, STAGES };

struct ring_call {
    uint64_t added_bytes; /* of each rank's input, if CPUs add them; or else 0 */
    uint32_t chunks, slot_bytes, slots;
    uint16_t type, op;
};

struct ring_count {
    alignas(64) uint64_t chunks;
};

/* The start of a rank's pinned memory. Its slots follow, RING_HEADER_BYTES in. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): a cache line for each purpose. */
struct ring_header {
    struct ring_count counts[STAGES];
    uint64_t flags[2]; /* device/flag.h, with a step for each call */
    uint64_t gave_up;  /* its uploads no longer wait, and so may overwrite what a peer is reading */
    /* For the rank's own adder: a call, and then the count at which that ends. */
    alignas(64) struct ring_call call;
    uint64_t call_end;
};

enum { RING_HEADER_BYTES = 4096 };

/* In GPU memory. */
struct ring_state {
    uint64_t calls, chunks; /* before the current call */
    uint64_t number;        /* of that call, among all collectives */
};

struct ring_progress {
    enum stage stage;
    uint32_t chunks; /* of the current call */
};

struct ring_args {
    struct abort_page *abort_page;
    struct kernel_faults *faults;
    uint64_t timeout_ns;
    int rank, size;
    char *rings;
    size_t stride;
    struct ring_state *state;
    uint64_t hash;
    struct ring_call call;
    bool uploads, downloads;
    /* For ring_pace. It posts the first count, and waits until all ranks have the second. */
    struct ring_progress posted, awaited;
};

#endif
