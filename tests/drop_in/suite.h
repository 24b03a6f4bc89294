/* The drop-in, through nccl.h, as a program that knows nothing of Tutti uses it. */
#ifndef DROP_IN_SUITE_H
#define DROP_IN_SUITE_H

#include "../../src/clients/nccl/header.h"
#include "support/gpu_driver.h"
#include "support/test.h"

extern const struct test call_tests[], creation_tests[], destroy_tests[], window_tests[],
    underlying_nccl_tests[], stream_tests[], process_tests[], later_tests[], grow_tests[];

#define BASE_FLAGS (GPU_ONLY | NO_COMM)

#define GIVES(call, expected) check_result(__FILE__, __LINE__, #call, call, expected)
#define NCCL(call) GIVES(call, ncclSuccess)
void check_result(const char *file, int line, const char *call, ncclResult_t result,
                  ncclResult_t expected);

#define SAYS(words)                                                                                \
    CHECK_THAT(strstr(ncclGetLastError(NULL), words), "the last error is: %s",                     \
               ncclGetLastError(NULL))

/* Collective. */
ncclUniqueId share_id(const struct rank *rank);
ncclComm_t join(const struct rank *rank);
ncclComm_t join_nonblocking(const struct rank *rank);

/* Polls until the communicator is no longer in progress, or until it has failed. */
ncclResult_t await_completion(ncclComm_t comm);
ncclResult_t await_failure(ncclComm_t comm);

/* `count` elements on the GPU, of which element i is first + i. */
int *ramp_create(int first, size_t count);
void ramp_fill(int *memory, int first, size_t count);
void ramp_destroy(int *memory);
/* Waits for the stream, and checks that element i is first + i * step. */
void check_ramp(const struct rank *rank, const int *memory, int first, int step, size_t count);

/* Collective: checks the communicator's shape, and an allreduce on it. */
void check_works(const struct rank *rank, ncclComm_t comm, int index, int size);

#endif
