/* Memory that the driver knows. All of it, except registered host memory, lies in one arena. */
#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include <stdbool.h>
#include <sys/mman.h>
#include <sys/types.h>

#include "context.h"
#include "object.h"
#include "protection.h"

enum { PAGE_BYTES = 4096, GRANULARITY = 2 << 20 };

enum region_kind {
    REGION_DEVICE,
    REGION_POOL,
    REGION_GRAPH, /* allocated in a capture, and without pages until the graph runs */
    REGION_IPC,
    REGION_MAPPING,
    REGION_MANAGED,
    REGION_PINNED,
    REGION_REGISTERED,
    REGION_RESERVATION, /* addresses only; mappings lie inside it */
    REGION_DYING,       /* awaits its cuMemFreeAsync */
};

struct region {
    struct object object;
    enum region_kind kind;
    uintptr_t start;
    size_t size;
    CUdevice device;
    struct access access;
    off_t heap_offset;         /* in the heap of the process that allocated it */
    CUmemoryPool pool;         /* REGION_POOL */
    pid_t exporter;            /* REGION_IPC */
    int opens;                 /* REGION_IPC */
    struct physical *physical; /* REGION_MAPPING */
    unsigned switch_users;     /* REGION_MAPPING of a multicast object: a bit for each device */
    TAILQ_ENTRY(region) by_address;
};

static inline size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

static inline bool region_is_host(const struct region *region) {
    return region->kind == REGION_PINNED || region->kind == REGION_REGISTERED;
}

/* region.c */

extern uintptr_t arena_base;
#define ARENA_BYTES ((size_t)256 << 30)

static inline bool arena_contains(uintptr_t address) {
    return address - arena_base < ARENA_BYTES;
}

void arena_start(void);

/* The lowest free range with an unmapped page on each side, or 0. */
uintptr_t arena_find_room(size_t size, size_t alignment);

/* Room for an allocation, placed so that an overrun soon leaves its last page. */
uintptr_t arena_place(size_t size);

struct region *region_create(enum region_kind kind, uintptr_t start, size_t size,
                             struct context *context) __attribute__((returns_nonnull));
void region_destroy(struct region *region);

/* Backs the region's pages by a file, open to host code until region_grant. */
void region_map(const struct region *region, int file, off_t offset, int sharing);
void region_grant(struct region *region, struct access access);

/* Opens all of a context's plain memory to its own device and the devices with peer access. */
void region_admit_peers(const struct context *context);

/* The usable memory, or else the reservation, that overlaps a range. */
struct region *region_overlapping(uintptr_t start, size_t size);
struct region *reservation_at(uintptr_t address);

/* The region of a kind that starts exactly here. */
struct region *region_starting(uintptr_t start, enum region_kind kind);

/* Whether every byte of the range is memory that some GPU may read, or write. */
bool region_covers(uintptr_t start, size_t size, bool writing);

/* An owner usually touches all of its memory, which is cheaper without a fault for each page. */
enum { OWN_SHARING = MAP_SHARED | MAP_POPULATE };

/* MAP_PRIVATE, which hides writes from the owner, if the settings ask for it. */
int sharing_for(CUdevice user, CUdevice owner);

/* heap.c */

extern int heap_file;

void heap_start(void);
CUresult heap_allocate(enum region_kind kind, size_t size, struct context *context, CUdevice device,
                       struct region **region);
void heap_free(struct region *region);

CUresult device_memory_take(CUdevice device, size_t size);
void device_memory_return(CUdevice device, size_t size);
void write_garbage(int file, off_t offset, size_t size);

/* vmm.c */

CUmemAllocationHandleType vmm_handle_types(const struct region *mapping);
int vmm_report_descriptors(void);

#endif
