/* Errors and the log, in NCCL's terms. */
#ifndef DROP_IN_REPORT_H
#define DROP_IN_REPORT_H

#include <tutti/tutti.h>

#include "header.h"

/* The newest NCCL whose host functions all work here. */
enum { EMULATED_VERSION = 22809 };

/* As NCCL numbers them. */
enum debug { DEBUG_OFF, DEBUG_VERSION, DEBUG_WARN, DEBUG_INFO, DEBUG_ABORT, DEBUG_TRACE };
extern const char *const report_debug_names[];
enum debug report_debug_level(void);

/* To standard error, unless that would block. */
__attribute__((format(printf, 1, 2))) void report_line(const char *format, ...);

/* Keeps a sentence for ncclGetLastError, and logs it if NCCL_DEBUG asks for that. */
__attribute__((cold, format(printf, 1, 2))) void report_error(const char *format, ...);

#define FAIL(result, ...) (report_error(__VA_ARGS__), (result))

/* Reports this thread's tutti_last_error. */
ncclResult_t report_failure(tutti_status status);

static inline ncclResult_t result_of(tutti_status status) {
    if (status == TUTTI_OK)
        return ncclSuccess;
    return status == TUTTI_IN_PROGRESS ? ncclInProgress : report_failure(status);
}

#define REQUIRE(pointer)                                                                           \
    ((pointer) ? ncclSuccess : FAIL(ncclInvalidArgument, "%s: %s is NULL", __func__, #pointer))

/* Hands NCCL's variables to Tutti. A program may set them at any time before it makes an id or a
   communicator. */
ncclResult_t report_read_variables(void);

#endif
