/* The one table of flags. It drives both the parser and --help. */
#ifndef PERF_FLAGS_H
#define PERF_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

struct flag {
    int letter; /* or 0 */
    const char *name;
    const char *value; /* its name in --help; NULL if the flag takes none */
    const char *help;  /* NULL hides the flag */
    /* Stores the value in `options`, or refuses it. */
    void (*set)(const struct flag *flag, const char *text);
    void *field;
    int max;
    short min;
    bool needs_collective; /* bandwidth, allocation and communicators refuse it */
};

extern const struct flag flags[];
extern const size_t flag_count;

#endif
