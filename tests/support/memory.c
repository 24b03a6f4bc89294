/* Memory with an image, and the kinds of it that the host has. */
#include "support/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/check.h"
#include "support/gpu.h"

/* As cuMemAlloc aligns, so that a test's offsets mean the same on both. Huge pages save faults. */
static void *heap_allocate(size_t bytes) {
    enum { HUGE_PAGE = 2 << 20 };
    const bool large = bytes >= 2 * HUGE_PAGE;
    void *address = NULL;
    CHECK_THAT(posix_memalign(&address, large ? HUGE_PAGE : 256, bytes) == 0,
               "cannot allocate %zu bytes", bytes);
    if (large)
        madvise(address, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return address;
}

static void heap_release(void *address, size_t bytes) {
    free(address);
}

static void *fenced_allocate(size_t bytes) {
    const size_t page = (size_t)getpagesize(), usable = round_up(bytes, page);
    char *start = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED && mprotect(start, usable, PROT_READ | PROT_WRITE) == 0);
    return start + usable - bytes;
}

static void fenced_release(void *address, size_t bytes) {
    const size_t page = (size_t)getpagesize(), usable = round_up(bytes, page);
    CHECK(munmap((char *)address + bytes - usable, usable + page) == 0);
}

const struct memory_kind *memory_plain(int device) {
    static const struct memory_kind heap = {"heap", heap_allocate, heap_release, false, false};
    return device == TUTTI_HOST ? &heap : &gpu_plain_memory;
}

const struct memory_kind *memory_fenced(int device) {
    static const struct memory_kind pages = {"mmap", fenced_allocate, fenced_release, false, true};
    return device == TUTTI_HOST ? &pages : &gpu_mapped_memory;
}

struct memory memory_over(const struct memory_kind *kind, void *address, size_t bytes) {
    return (struct memory){kind, bytes, address, kind->for_gpu ? heap_allocate(bytes) : address,
                           .is_borrowed = true};
}

struct memory memory_create(const struct memory_kind *kind, size_t bytes) {
    struct memory memory = memory_over(kind, kind->allocate(bytes), bytes);
    memory.is_borrowed = false;
    return memory;
}

void memory_destroy(struct memory *memory) {
    tutti_registration_destroy(memory->registration);
    tutti_buffer_destroy(memory->buffer);
    if (memory->kind->for_gpu)
        free(memory->image);
    if (!memory->is_borrowed)
        memory->kind->release(memory->address, memory->bytes);
}

void memory_upload(const struct memory *memory) {
    if (memory->kind->for_gpu)
        gpu_copy(memory->address, memory->image, memory->bytes);
}

void memory_download(const struct memory *memory) {
    if (memory->kind->for_gpu)
        gpu_copy(memory->image, memory->address, memory->bytes);
}

void memory_fill(const struct memory *memory, unsigned char byte) {
    memset(memory->image, byte, memory->bytes);
    memory_upload(memory);
}

size_t memory_first_other(const unsigned char *bytes, size_t count, unsigned char byte) {
    size_t index = 0;
    while (index < count && bytes[index] == byte)
        index++;
    return index;
}
