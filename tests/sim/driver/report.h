/* Messages, and the end of a process that broke a rule. */
#ifndef SIM_REPORT_H
#define SIM_REPORT_H

#include <stddef.h>

void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

_Noreturn void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* calloc and realloc for the simulation's own records, which cannot go on without them. */
void *allocate(size_t size) __attribute__((returns_nonnull));
void *reallocate(void *memory, size_t size) __attribute__((returns_nonnull));

#endif
