/* Reads a process's footprint from /proc and from the allocator. */
#include "support/footprint.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/test.h"

long count_entries(const char *path) {
    DIR *folder = opendir(path);
    long count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static long count_lines(const char *path) {
    FILE *file = fopen(path, "r");
    long count = 0;
    CHECK(file);
    for (int letter; (letter = getc(file)) != EOF;)
        count += letter == '\n';
    fclose(file);
    return count;
}

/* glibc counts a thread's cache of freed blocks as in use, so only a full one compares. */
static void fill_thread_cache(void) {
    for (size_t bytes = 24; bytes <= 1032; bytes += 16) {
        void *volatile blocks[8];
        for (size_t i = 0; i < LENGTH(blocks); i++)
            blocks[i] = malloc(bytes);
        for (size_t i = 0; i < LENGTH(blocks); i++)
            free(blocks[i]);
    }
}

struct footprint footprint_now(void) {
    fill_thread_cache();
    const struct mallinfo2 heap = mallinfo2();
    return (struct footprint){count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                              count_lines("/proc/self/maps"), (long)(heap.uordblks + heap.hblkhd)};
}

#define CHECK_GROWTH(field, allowed)                                                               \
    CHECK_THAT(after.field - before.field <= (allowed),                                            \
               #field " grew from %ld to %ld in %d cycles", before.field, after.field, cycles)

void footprint_check_flat(struct footprint before, int cycles) {
    struct footprint after = footprint_now();
    /* A thread stays in /proc for a moment after it has been joined. */
    for (int tries = 0; after.threads > before.threads && tries < 500; tries++) {
        clock_sleep_ms(10);
        after = footprint_now();
    }
    CHECK_GROWTH(descriptors, 0);
    CHECK_GROWTH(threads, 0);
    /* Allocators keep a little. A leak would add a mapping, or 32 bytes, in every cycle. */
    CHECK_GROWTH(mappings, cycles / 2);
    if (options.platform == PLATFORM_HOST) /* drivers have caches of their own */
        CHECK_GROWTH(heap_bytes, 16L * cycles);
}
