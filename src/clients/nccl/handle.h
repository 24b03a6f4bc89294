/* What an ncclComm_t points to.

   ncclCommAbort both ends a communicator's calls and frees it, from any thread. So whoever works
   with a handle holds it, and the last to let go frees its rank. */
#ifndef DROP_IN_HANDLE_H
#define DROP_IN_HANDLE_H

#include <stdatomic.h>

#include "options.h"

/* In the order of a handle's life, which may skip any. */
enum stage { STARTING, READY, FINALIZED, REVOKED, CLOSING, RETIRED };

/* A hold's weight. A look permits only what Tutti lets any thread do. */
#define LOOK UINT64_C(1)
#define USE (UINT64_C(1) << 32)

struct ncclComm {
    uint64_t magic;
    _Atomic uint64_t holds; /* the program's own is a look */
    _Atomic enum stage stage;
    tutti_comm *_Atomic rank;    /* NULL while a chore of its parent makes it */
    struct group *_Atomic group; /* the open one that uses it */
    ncclComm_t next_in_group;
    atomic_int busy;                  /* with chores in the background */
    _Atomic ncclResult_t late_result; /* their failure, until the next split or shrink */
    atomic_bool has_closed_windows, is_freed, has_reported;
    bool starts_with_group;
    int device;
    int promised_size;             /* 0 if any will do */
    tutti_comm *_Atomic successor; /* of a revoked rank, for its splits */
    struct ncclWindow_vidmem *windows;
    struct options options;
    ncclComm_t next;
};

ncclResult_t handle_new(const struct options *options, int device, ncclComm_t *made);

/* Whether this process is a forked child of the one that made it. */
bool handle_is_inherited(ncclComm_t comm);

/* Holds it, unless it is NULL, foreign, inherited or retired. `name` is the calling function's. */
ncclResult_t handle_hold(ncclComm_t comm, uint64_t weight, const char *name);
void handle_let_go(ncclComm_t comm, uint64_t weight);

/* Advances it, and gives the stage that it had. */
enum stage handle_advance(ncclComm_t comm, enum stage stage);

/* What ncclCommGetAsyncError gives. */
ncclResult_t handle_state(ncclComm_t comm);
ncclResult_t handle_creation_state(ncclComm_t comm);
ncclResult_t handle_await_creation(ncclComm_t comm, const char *name);

/* A use for a call of the program's, which waits for the creation and the chores. It is refused
   after the stage `last`. handle_leave follows a success. In a group, the use lasts to its end. */
ncclResult_t handle_enter(ncclComm_t comm, enum stage last, const char *name);

static inline void handle_leave(ncclComm_t comm) {
    handle_let_go(comm, USE);
}

/* For a caller that has one use. */
static inline bool handle_has_other_users(ncclComm_t comm) {
    return atomic_load(&comm->holds) >= 2 * USE;
}

/* Calls `visit` on each handle that is not retired, under a lock. */
void handle_visit_all(void (*visit)(ncclComm_t comm, void *context), void *context);

void handle_nap(void);

#endif
