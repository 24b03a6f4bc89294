/* The address space: an arena, and the regions in order of address. */
#include "memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "report.h"

enum { ALLOCATION_ALIGNMENT = 256, EMPTY = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

uintptr_t arena_base;
static TAILQ_HEAD(, region) regions = TAILQ_HEAD_INITIALIZER(regions);

static uintptr_t first_page(const struct region *region) {
    return region->start / PAGE_BYTES * PAGE_BYTES;
}

static size_t page_span(const struct region *region) {
    return round_up(region->start + region->size, PAGE_BYTES) - first_page(region);
}

void arena_start(void) {
    /* Forked ranks would otherwise agree on addresses, and hide a pointer sent between them. */
    size_t skew = (size_t)(getpid() % 1024) * 32 * GRANULARITY;
    void *memory = mmap(NULL, skew + ARENA_BYTES, PROT_NONE, EMPTY, -1, 0);
    if (memory == MAP_FAILED)
        fatal("cannot reserve addresses for device memory: %s", strerror(errno));
    arena_base = (uintptr_t)memory + skew;
}

uintptr_t arena_find_room(size_t size, size_t alignment) {
    if (size >= ARENA_BYTES || alignment >= ARENA_BYTES)
        return 0;
    uintptr_t start = round_up(arena_base + PAGE_BYTES, alignment);
    const struct region *region;
    TAILQ_FOREACH(region, &regions, by_address) {
        if (start + size + PAGE_BYTES <= first_page(region))
            break;
        uintptr_t after = round_up(first_page(region) + page_span(region) + PAGE_BYTES, alignment);
        if (after > start)
            start = after;
    }
    return arena_contains(start + size) ? start : 0;
}

uintptr_t arena_place(size_t size) {
    size_t span = round_up(size, PAGE_BYTES);
    uintptr_t room = span >= size ? arena_find_room(span, PAGE_BYTES) : 0;
    return room ? room + span - round_up(size, ALLOCATION_ALIGNMENT) : 0;
}

struct region *region_create(enum region_kind kind, uintptr_t start, size_t size,
                             struct context *context) {
    struct region *region = object_create(sizeof *region, OBJECT_MEMORY, context);
    region->kind = kind;
    region->start = start;
    region->size = size;
    region->device = context ? context->device : CU_DEVICE_INVALID;
    struct region *next = TAILQ_FIRST(&regions);
    while (next && next->start <= start)
        next = TAILQ_NEXT(next, by_address);
    if (next)
        TAILQ_INSERT_BEFORE(next, region, by_address);
    else
        TAILQ_INSERT_TAIL(&regions, region, by_address);
    return region;
}

static void map_pages(const struct region *region, int rights, int flags, int file, off_t offset) {
    void *start = (void *)first_page(region);
    if (mmap(start, page_span(region), rights, flags | MAP_FIXED, file, offset) == MAP_FAILED)
        fatal("cannot map %zu bytes: %s", region->size, strerror(errno));
}

void region_map(const struct region *region, int file, off_t offset, int sharing) {
    map_pages(region, PROT_READ | PROT_WRITE, sharing, file, offset);
}

void region_grant(struct region *region, struct access access) {
    region->access = access;
    protection_apply(first_page(region), page_span(region), access);
}

void region_admit_peers(const struct context *context) {
    const uint8_t users = (uint8_t)(1U << context->device | context->peers);
    struct region *region;
    TAILQ_FOREACH(region, &regions, by_address) {
        if (region->kind == REGION_DEVICE && region->object.context == context)
            region_grant(region, (struct access){users, users});
    }
}

void region_destroy(struct region *region) {
    if (region->kind != REGION_REGISTERED)
        map_pages(region, PROT_NONE, EMPTY, -1, 0);
    TAILQ_REMOVE(&regions, region, by_address);
    object_destroy(&region->object);
}

static struct region *find(uintptr_t start, size_t size, bool reservation) {
    struct region *region;
    TAILQ_FOREACH(region, &regions, by_address) {
        if ((region->kind == REGION_RESERVATION) == reservation && region->kind != REGION_DYING &&
            (start - region->start < region->size || region->start - start < size))
            break;
    }
    return region;
}

struct region *region_overlapping(uintptr_t start, size_t size) {
    return find(start, size, false);
}

struct region *reservation_at(uintptr_t address) {
    return find(address, 1, true);
}

struct region *region_starting(uintptr_t start, enum region_kind kind) {
    struct region *region = find(start, 1, kind == REGION_RESERVATION);
    return region && region->start == start && region->kind == kind ? region : NULL;
}

bool region_covers(uintptr_t start, size_t size, bool writing) {
    for (size_t covered = 0; covered < size;) {
        const struct region *region = region_overlapping(start + covered, 1);
        if (!region || !(writing ? region->access.writers : region->access.readers))
            return false;
        covered = region->start + region->size - start;
    }
    return true;
}

int sharing_for(CUdevice user, CUdevice owner) {
    return settings.lose_peer_writes && user != owner ? MAP_PRIVATE : MAP_SHARED;
}
