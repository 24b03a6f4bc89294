/* What a process holds, to see that it does not grow. */
#ifndef SUPPORT_FOOTPRINT_H
#define SUPPORT_FOOTPRINT_H

struct footprint {
    long descriptors, threads, mappings, heap_bytes;
};

struct footprint footprint_now(void);

/* Of a folder. */
long count_entries(const char *path);

/* Fails if `cycles` repetitions of something have each left a thing behind since `before`. */
void footprint_check_flat(struct footprint before, int cycles);

#endif
