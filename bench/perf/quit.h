/* The ways in which a run ends early. */
#ifndef PERF_QUIT_H
#define PERF_QUIT_H

#include <stddef.h>

enum { EXIT_USAGE = 2 };

/* For a request that every rank rejects alike: rank 0 says why, and all exit with EXIT_USAGE. */
_Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a failure of this rank, on any thread. Whoever started the ranks then ends the others. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `hook` runs in `fail`, before the exit. NULL removes it. */
void on_failure(void (*hook)(void));

/* Fails unless the deadline is renewed or lifted within `seconds`, where 0 means never. The failure
   gives the backend's name and setting, which must last until then. */
void set_deadline(int seconds, const char *name, const char *setting);
void lift_deadline(void);

/* Zeroed memory, or failure. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

#endif
