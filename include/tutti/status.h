/* What a call returns, and why it failed. */
#ifndef TUTTI_STATUS_H
#define TUTTI_STATUS_H

#include <stdbool.h>

#include <tutti/export.h>

typedef enum tutti_status {
    TUTTI_OK = 0,
    TUTTI_IN_PROGRESS,

    /* Refused: the call had no effect and took no call number. Retry it, or abort. */
    TUTTI_ERR_ARGUMENT = 16,   /* NULL, misaligned, overlapping, or an unknown value */
    TUTTI_ERR_LENGTH,          /* a length that is wrong, overflows, or passes the end of memory */
    TUTTI_ERR_RANK,            /* a rank or root outside the communicator */
    TUTTI_ERR_EMPTY_WORLD,     /* a communicator of no ranks */
    TUTTI_ERR_DEVICE_MISMATCH, /* memory that the device cannot address, or a wrong device */
    TUTTI_ERR_FOREIGN_BUFFER,  /* a buffer of another communicator */
    TUTTI_ERR_NO_DEVICE,       /* no such GPU, no driver, or a build without CUDA */
    TUTTI_ERR_NO_MEMORY,
    TUTTI_ERR_UNSUPPORTED, /* past a stated limit, or no transport can do it */
    TUTTI_ERR_USAGE,       /* a call at the wrong time */

    /* Fatal to the communicator: every later collective returns the same status. */
    TUTTI_ERR_MISMATCH = 64, /* the ranks made different calls, or have different settings */
    TUTTI_ERR_PEER_LOST,     /* a rank died, or left while it was needed */
    TUTTI_ERR_TIMEOUT,
    TUTTI_ERR_ABORTED,
    TUTTI_ERR_SYSTEM, /* the operating system failed */
    TUTTI_ERR_BACKEND /* CUDA, NCCL or MPI failed */
} tutti_status;

/* The enumerator's name, such as "TUTTI_ERR_RANK". Never NULL. */
TUTTI_API const char *tutti_status_name(tutti_status status);

TUTTI_API bool tutti_status_is_fatal(tutti_status status);

/* This thread's last failure as a sentence; "" if it has had none. A success does not clear it.
   The text is valid until the thread's next call into the library. */
TUTTI_API const char *tutti_last_error(void);

#endif
