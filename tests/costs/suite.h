/* Tests of what calls cost, in threads started and in code run, and of the data structures that
   keep that low. Their ranks are threads. */
#ifndef COSTS_SUITE_H
#define COSTS_SUITE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <tutti/tutti.h>

#include "base/numbers.h"

/* By this thread. The blocks are the basic blocks of the files that meson.build instruments. */
extern _Thread_local uint64_t threads_started, blocks_run;

/* cmocka's own assertions work only on the main thread. */
void require(bool condition, const char *text, const char *file, int line);
#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define REQUIRE_OK(call) require((call) == TUTTI_OK, #call, __FILE__, __LINE__)

/* Runs `body` on both ranks of a new host communicator. */
void on_two_ranks(void (*body)(tutti_comm *comm, void *data), void *data);

/* Each gives its number of failures. */
int test_free_list(void);
int test_range_tree(void);
int test_scaling(void);
int test_threads(void);

#endif
