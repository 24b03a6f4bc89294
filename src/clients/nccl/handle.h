/* What an ncclComm_t points to.

   ncclCommAbort both ends a communicator's calls and frees it, from any thread. So handles are
   reference counted, and the last release destroys the Tutti communicator. */
#ifndef DROP_IN_HANDLE_H
#define DROP_IN_HANDLE_H

#include <stdatomic.h>

#include "options.h"

/* A handle passes through these in order, and may skip any. */
enum state { STARTING, READY, FINALIZED, REVOKED, CLOSING, RETIRED };

/* The two kinds of reference, counted in the halves of one word. REF_QUERY permits only what Tutti
   lets any thread do. */
#define REF_QUERY UINT64_C(1)
#define REF_USE (UINT64_C(1) << 32)

struct ncclComm {
    uint64_t magic;
    _Atomic uint64_t references; /* the program's own is a REF_QUERY */
    _Atomic enum state state;
    tutti_comm *_Atomic rank;    /* NULL while a job of its parent creates it */
    struct group *_Atomic group; /* the open one that uses it */
    ncclComm_t next_in_group;
    atomic_int busy;                   /* with jobs in the background */
    _Atomic ncclResult_t async_result; /* their failure, until the next split or shrink */
    atomic_bool has_closed_windows, is_freed, has_reported;
    bool starts_with_group;
    int device;
    int expected_size;             /* 0 if any will do */
    tutti_comm *_Atomic recovered; /* a healthy copy of a revoked rank, for splits */
    struct ncclWindow_vidmem *windows;
    struct options options;
    ncclComm_t next;
};

ncclResult_t handle_new(const struct options *options, int device, ncclComm_t *made);

/* Whether this process is a forked child of the one that made it. */
bool handle_is_inherited(ncclComm_t comm);

/* Takes a reference, unless the handle is NULL, foreign, inherited or retired. `name` is the
   calling function's. */
ncclResult_t handle_retain(ncclComm_t comm, uint64_t kind, const char *name);
void handle_release(ncclComm_t comm, uint64_t kind);

/* Moves it forward to `state`, and returns the state that it had. */
enum state handle_advance(ncclComm_t comm, enum state state);

/* What ncclCommGetAsyncError returns. */
ncclResult_t handle_async_error(ncclComm_t comm);
ncclResult_t handle_creation_result(ncclComm_t comm);
ncclResult_t handle_await_creation(ncclComm_t comm, const char *name);

/* Takes a REF_USE for one of the program's calls, after waiting for the creation and for background
   jobs. It refuses a handle that is past the state `last`. handle_leave follows a success. In a
   group, the reference lasts until the group ends. */
ncclResult_t handle_enter(ncclComm_t comm, enum state last, const char *name);

static inline void handle_leave(ncclComm_t comm) {
    handle_release(comm, REF_USE);
}

/* For a caller that has one REF_USE. */
static inline bool handle_has_other_users(ncclComm_t comm) {
    return atomic_load(&comm->references) >= 2 * REF_USE;
}

/* Calls `function` on each handle that is not retired, under a lock. */
void handle_for_each(void (*function)(ncclComm_t comm, void *context), void *context);

void handle_sleep(void);

#endif
