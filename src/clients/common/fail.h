/* The ways in which a run ends early. */
#ifndef COMMON_FAIL_H
#define COMMON_FAIL_H

#include <tutti/tutti.h>

enum { EXIT_USAGE = 2 };

/* Each tool defines it. Its messages start with it. */
extern const char tool_name[];

/* For a request that every rank rejects alike: rank 0 says why, and all exit with EXIT_USAGE. */
_Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a failure of this rank, on any thread. Whoever started the ranks then ends the others. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `hook` runs in `fail`, before the exit. NULL removes it. */
void on_failure(void (*hook)(void));

/* Fails unless the status is TUTTI_OK. */
void require_tutti(tutti_status status);

/* Zeroed memory, or failure. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

#endif
