/* Ends the NCCL communicators. That can block, which neither the control thread nor the caller may.
   So an abort or a close starts a thread for it, and an engine that is in use has none. */
#include "base/clock.h"
#include "base/thread.h"
#include "engine.h"
#include "exit_wait.h"

/* ncclCommDestroy waits for graphs that hold its calls, and for the node's other ranks. */
#define CLOSE_WAIT_SECONDS 3

static void await_caller(const struct engine *engine) {
    for (int64_t start = clock_now(); engine->callers > 0;)
        clock_back_off(start);
}

/* In a group, ncclCommAbort only raises the flag that ends NCCL's waits, and the group's end frees
   the communicator. A call on a non-blocking one returns by itself. */
static void abort_comms(const struct engine *engine, struct engine_comm *comms, int count) {
    if (!engine_blocks(engine))
        await_caller(engine);
    engine->nccl.GroupStart();
    for (struct engine_comm *comm = comms; comm < comms + count; comm++) {
        for (int64_t start = clock_now(); !comm->handle && engine->callers > 0;)
            clock_back_off(start);
        engine->nccl.CommAbort(comm->handle);
    }
    await_caller(engine);
    engine->nccl.GroupEnd();
}

/* Only ncclCommDestroy lets the network finish what has been sent. */
static void end_comms(struct engine_comm *comms, int count) {
    struct engine *engine = comms->engine;
    struct device_scope scope;
    bool entered = engine->device->ops->enter(engine->device, true, &scope) == TUTTI_OK;
    if (engine->is_aborted)
        abort_comms(engine, comms, count);
    else
        for (int i = 0; i < count; i++)
            engine->nccl.CommDestroy(comms[i].handle);
    if (entered)
        engine->device->ops->leave(engine->device, &scope);
}

static void *helper_main(void *comm) {
    end_comms(comm, 1);
    return NULL;
}

/* At the same time: each waits for its own kernels, which may be queued behind another's. */
static void tear_down(struct engine *engine) {
    pthread_t helpers[MAX_COMMS];
    int own = engine->comm_count;
    while (own > 1 &&
           thread_start(&helpers[own - 1], helper_main, &engine->comms[own - 1]) == TUTTI_OK)
        own--;
    end_comms(engine->comms, own);
    for (int i = own; i < engine->comm_count; i++)
        pthread_join(helpers[i], NULL);
    if (engine->has_init_thread)
        pthread_join(engine->init_thread, NULL);
}

static void *teardown_main(void *argument) {
    struct engine *engine = argument;
    pthread_setname_np(pthread_self(), "tutti-nccl");
    tear_down(engine);
    if (--engine->references == 0) {
        engine_free(engine);
        exit_wait_remove();
    }
    return NULL;
}

static void start_teardown(struct engine *engine) {
    if (!engine->needs_teardown || engine->has_teardown_thread)
        return;
    engine->references = 2;
    engine->has_teardown_thread =
        thread_start(&engine->teardown_thread, teardown_main, engine) == TUTTI_OK;
}

/* The core repeats it until the close, so a thread that cannot start now gets another try. */
void engine_abort(void *state) {
    struct engine *engine = state;
    engine->is_aborted = true;
    start_teardown(engine);
}

/* False if the thread is left to finish alone, and to free the engine. Only a send that may not
   have arrived is worth holding the process's exit for. */
static bool await_teardown(struct engine *engine) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += CLOSE_WAIT_SECONDS;
    if (pthread_timedjoin_np(engine->teardown_thread, NULL, &deadline) == 0)
        return true;
    bool may_be_sending = engine->has_unconfirmed_send && !engine->is_aborted;
    exit_wait_add(may_be_sending ? engine->timeout_ms * MILLISECOND : CLOSE_WAIT_SECONDS * SECOND);
    pthread_detach(engine->teardown_thread);
    if (--engine->references > 0)
        return false;
    exit_wait_remove();
    return true;
}

void engine_close(void *state) {
    struct engine *engine = state;
    if (!engine->is_ready || engine->has_failed)
        engine->is_aborted = true;
    start_teardown(engine);
    if (engine->needs_teardown && !engine->has_teardown_thread)
        tear_down(engine);
    if (!engine->has_teardown_thread || await_teardown(engine))
        engine_free(engine);
}
