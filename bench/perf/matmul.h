/* The matrix products of --matmul, on a stream beside that of the calls. */
#ifndef PERF_MATMUL_H
#define PERF_MATMUL_H

#include <stdbool.h>

void matmul_open(void);
void matmul_close(void);

void matmul_issue(void); /* one */
bool matmul_is_done(void);
void matmul_wait(void);

/* Whether the calls' stream is idle too. Neither question waits. */
bool matmul_calls_are_done(void);

#endif
