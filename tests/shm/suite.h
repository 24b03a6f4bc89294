/* What the files of this suite share. */
#ifndef SHM_SUITE_H
#define SHM_SUITE_H

#include "support/fatal.h"
#include "support/test.h"

extern const struct test run_ahead_tests[], single_copy_tests[], streaming_tests[];

/* The limits that depend on the size of the caches are multiples of a chunk. With this one,
   messages are copied once from 1 MiB, and results are streamed from 2 MiB at the latest. */
#define SMALL_CHUNKS "TUTTI_CHUNK_SIZE=4K"

#endif
