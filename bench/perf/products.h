/* The matrix products of --matmul, on a stream beside that of the calls. */
#ifndef PERF_PRODUCTS_H
#define PERF_PRODUCTS_H

#include <stdbool.h>

void products_open(void);
void products_close(void);

void products_issue(void); /* one */
bool products_are_done(void);
void products_wait(void);

/* Whether the calls' stream is idle too. Neither question waits. */
bool products_calls_are_done(void);

#endif
