/* One rank's side of the transport `nccl`.

   Its NCCL communicators are blocking ones, since from 2.23 on a non-blocking one starts a thread
   for every call. So a thread may be stuck inside NCCL, and the keeper thread frees it. Before 2.22
   that would free the communicator under the thread, so there they are non-blocking. */
#ifndef NCCL_ENGINE_H
#define NCCL_ENGINE_H

#include <pthread.h>
#include <stdatomic.h>

#include <tutti/transport.h>

#include "base/error.h"
#include "device/cuda/driver.h"
#include "device/local.h"
#include "library.h"

/* NCCL runs a communicator's work in one order, and matches transfers by peer alone. So each
   channel has a communicator of its own. So have the labels: NCCL starts a group's second send to a
   peer only when its first receive from that peer has ended, which may need that very send. */
enum { COLLECTIVES_LANE, PAIRS_LANE, LABELS_LANE, LANES };

struct lane {
    struct engine *engine;
    nccl_comm *_Atomic comm;
};

struct engine {
    struct nccl_library nccl;
    int rank, ranks, max_blocks;
    int64_t timeout_ms;
    const int *node_of;
    struct device *device;
    struct local *local; /* for its side streams */
    void *scratch;       /* both serve the first calls */
    CUstream stream;
    struct lane lanes[LANES];

    nccl_id ids[LANES];
    atomic_bool has_joined, is_ready;

    _Atomic uint64_t visits; /* odd while a thread is between engine_enter and engine_leave */
    atomic_bool is_aborted, is_closed;
    /* To another node, since the last collective. NCCL may hold it until the receiver calls. */
    bool has_sent_last;
    _Atomic uint32_t news; /* the keeper sleeps on it, and so does creation */

    atomic_flag has_reason;
    _Atomic tutti_status failure;
    char reason[ERROR_TEXT_SIZE];

    bool has_starter, has_keeper;
    pthread_t starter, keeper;
    atomic_int holders; /* the core and the keeper; the last one frees it */
};

/* keeper.c. Wakes those who sleep on `news`. */
void engine_announce(struct engine *engine);

/* Calls on the NCCL communicators come between these, on one thread at a time. The keeper frees
   nothing meanwhile. engine_leave follows even if engine_enter fails. */
static inline tutti_status engine_enter(struct engine *engine) {
    engine->visits++;
    return engine->is_aborted ? FAIL(TUTTI_ERR_ABORTED, "NCCL has been aborted") : TUTTI_OK;
}

static inline void engine_leave(struct engine *engine) {
    engine->visits++;
}

/* Inside a group, ncclInProgress is no failure. */
static inline tutti_status engine_check(const struct engine *engine, int result,
                                        const char *function) {
    return result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS
               ? TUTTI_OK
               : nccl_error(&engine->nccl, result, function);
}

#define NCCL(engine, name, ...) engine_check(engine, (engine)->nccl.name(__VA_ARGS__), "nccl" #name)

/* start.c. Collective: makes the NCCL communicators. */
tutti_status engine_start(struct engine *engine, const tutti_services *services);

/* submit.c */
bool engine_takes(void *engine, const tutti_call *call);
tutti_status engine_submit(void *engine, const tutti_batch *batch);
/* Waits for a call that gave ncclInProgress. */
tutti_status lane_settle(struct lane *lane, int result, const char *function);

/* keeper.c */
tutti_status keeper_start(struct engine *engine);
/* Keeps this thread's last error, if it is the first. Gives the failure that counts. */
tutti_status engine_fail(struct engine *engine, tutti_status status);
tutti_status engine_poll(void *state);
void engine_abort(void *engine);
void engine_close(void *state);

static inline bool engine_blocks(const struct engine *engine) {
    return engine->nccl.version >= 22200;
}

/* nccl.c. Frees all but the NCCL communicators. */
void engine_free(struct engine *engine);

#endif
