/* One rank's side of the transport `nccl`.

   Its NCCL communicators are blocking ones, since from 2.23 on a non-blocking one starts a thread
   for every call. So a thread may be stuck inside NCCL, and another must abort the communicator to
   free it. Before 2.22 that would free the communicator under the first, so there they are
   non-blocking. */
#ifndef NCCL_ENGINE_H
#define NCCL_ENGINE_H

#include <pthread.h>
#include <stdatomic.h>

#include <tutti/transport.h>

#include "base/error.h"
#include "device/cuda/driver.h"
#include "device/local.h"
#include "library.h"

/* NCCL runs a communicator's work in one order, and matches transfers by peer alone. So collectives
   and transfers each have a communicator. So have the labels: NCCL starts a group's second send to
   a peer only when its first receive from that peer has ended, which may need that very send.

   They cannot be splits that share resources, since those share that order and their connections
   too. Nor can they be made on first use, which takes all ranks, where a transfer has only two. A
   lone rank needs only the first. */
enum { COMM_COLLECTIVES, COMM_TRANSFERS, COMM_LABELS, MAX_COMMS };

struct engine_comm {
    struct engine *engine;
    nccl_comm *_Atomic handle;
};

struct engine {
    struct nccl_library nccl;
    int rank, ranks, max_blocks;
    int64_t timeout_ms;
    const int *node_of;
    tutti_nccl_config config; /* with its own copy of the name */
    struct device *device;
    struct local *local; /* for its side streams */
    void *scratch;       /* both serve the first calls */
    CUstream stream;
    struct engine_comm comms[MAX_COMMS];
    int comm_count;

    nccl_id ids[MAX_COMMS];
    atomic_bool has_comms, is_ready;
    _Atomic uint32_t init_has_ended; /* creation sleeps on it */

    atomic_int callers; /* between engine_enter and engine_leave */
    atomic_bool is_aborted;
    /* To another node, since the last collective. NCCL may hold it until the receiver calls. */
    bool has_unconfirmed_send;

    pthread_mutex_t registered_lock;
    struct registered *registered;
    struct copy *copies; /* of the NCCL group that is open */

    atomic_flag is_failure_claimed;
    atomic_bool has_failed; /* `failure` has been written */
    struct error failure;

    bool needs_teardown, has_init_thread, has_teardown_thread;
    pthread_t init_thread, teardown_thread;
    atomic_int references; /* of the core and the teardown thread; the last one frees it */
};

/* Calls on the NCCL communicators come between these. The teardown frees nothing meanwhile.
 * engine_leave follows even if engine_enter fails. */
static inline tutti_status engine_enter(struct engine *engine) {
    engine->callers++;
    return engine->is_aborted ? FAIL(TUTTI_ERR_ABORTED, "NCCL has been aborted") : TUTTI_OK;
}

static inline void engine_leave(struct engine *engine) {
    engine->callers--;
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
tutti_status engine_await_result(struct engine_comm *comm, int result, const char *function);

/* memory.c */
tutti_status engine_register(void *state, void *data, size_t bytes, void **handle);
tutti_status engine_deregister(void *state, void *handle);
bool engine_is_registered(struct engine *engine, const void *data);
void engine_forget_registered(struct engine *engine);
/* Points *data at memory from the stream's pool. That starts as a copy if NCCL `reads` it, and is
   otherwise copied back by engine_end_copies, which follows the end of NCCL's group. */
tutti_status engine_use_copy(struct engine *engine, void **data, size_t bytes, bool reads,
                             CUstream stream);
tutti_status engine_end_copies(struct engine *engine, tutti_status status, CUstream stream);

/* teardown.c */
void engine_abort(void *state);
void engine_close(void *state);

static inline bool engine_blocks(const struct engine *engine) {
    return engine->nccl.version >= 22200;
}

/* nccl.c. Keeps this thread's last error, if it is the first. Gives the failure that counts. */
tutti_status engine_fail(struct engine *engine, tutti_status status);
tutti_status engine_poll(void *state);
/* Frees all but the NCCL communicators. */
void engine_free(struct engine *engine);

#endif
