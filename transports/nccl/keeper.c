/* NCCL's errors, and the keeper thread, which ends the NCCL communicators. That can block, which
   neither the watchdog nor the caller may. */
#include <stdio.h>

#include "base/futex.h"
#include "base/thread.h"
#include "engine.h"
#include "stragglers.h"

/* ncclCommDestroy waits for graphs that hold its calls, and for the node's other ranks. */
#define PATIENCE_SECONDS 3
#define LONGEST_SLEEP (60 * SECOND)

void engine_announce(struct engine *engine) {
    engine->news++;
    futex_wake_all(&engine->news);
}

static tutti_status kept_failure(const struct engine *engine) {
    tutti_status failure = engine->failure;
    return failure == TUTTI_OK ? TUTTI_OK : FAIL(failure, "%s", engine->reason);
}

tutti_status engine_fail(struct engine *engine, tutti_status status) {
    if (!atomic_flag_test_and_set(&engine->has_reason)) {
        snprintf(engine->reason, sizeof engine->reason, "%s", tutti_last_error());
        engine->failure = status;
        engine_announce(engine);
    }
    return engine->failure != TUTTI_OK ? kept_failure(engine) : status;
}

/* It only reports. The core aborts once it has noted the failure, so no stream goes on before. */
tutti_status engine_poll(void *state) {
    struct engine *engine = state;
    tutti_status status = kept_failure(engine);
    if (status != TUTTI_OK || !engine->has_joined || engine->is_aborted)
        return status;
    for (struct lane *lane = engine->lanes; lane < engine->lanes + LANES; lane++) {
        int result = NCCL_SUCCESS;
        TRY(NCCL(engine, CommGetAsyncError, lane->comm, &result));
        TRY(engine_check(engine, result, "a queued NCCL call"));
    }
done:
    return status == TUTTI_OK ? TUTTI_OK : engine_fail(engine, status);
}

void engine_abort(void *engine) {
    ((struct engine *)engine)->is_aborted = true;
    engine_announce(engine);
}

static bool is_visited(const struct engine *engine) {
    return engine->visits % 2 == 1;
}

static void await_visitor(const struct engine *engine) {
    for (int64_t start = clock_now(); is_visited(engine);)
        clock_back_off(start);
}

/* In a group, ncclCommAbort only raises the flag that ends NCCL's waits, and the group's end frees
   the communicator. A visitor of a non-blocking one leaves by itself. */
static void abort_lane(struct lane *lane) {
    const struct engine *engine = lane->engine;
    if (!engine_blocks(engine))
        await_visitor(engine);
    for (int64_t start = clock_now(); !lane->comm && is_visited(engine);)
        clock_back_off(start);
    engine->nccl.GroupStart();
    engine->nccl.CommAbort(lane->comm);
    await_visitor(engine);
    engine->nccl.GroupEnd();
}

/* Only ncclCommDestroy lets the network finish what has been sent. */
static void *end_lane(void *argument) {
    struct lane *lane = argument;
    struct engine *engine = lane->engine;
    struct device_scope scope;
    bool entered = engine->device->ops->enter(engine->device, true, &scope) == TUTTI_OK;
    if (engine->is_aborted)
        abort_lane(lane);
    else
        engine->nccl.CommDestroy(lane->comm);
    if (entered)
        engine->device->ops->leave(engine->device, &scope);
    return NULL;
}

/* At the same time: each waits for its own kernels, which may be queued behind another's. */
static void end_lanes(struct engine *engine) {
    pthread_t helpers[LANES];
    bool has_helper[LANES] = {false};
    for (int lane = 1; lane < LANES; lane++)
        has_helper[lane] = thread_start(&helpers[lane], end_lane, &engine->lanes[lane]) == TUTTI_OK;
    for (int lane = 0; lane < LANES; lane++)
        if (has_helper[lane])
            pthread_join(helpers[lane], NULL);
        else
            end_lane(&engine->lanes[lane]);
}

static void *keeper_main(void *argument) {
    struct engine *engine = argument;
    pthread_setname_np(pthread_self(), "tutti-nccl");
    for (uint32_t news; news = engine->news, !engine->is_aborted && !engine->is_closed;)
        futex_wait(&engine->news, news, LONGEST_SLEEP);
    end_lanes(engine);
    for (uint32_t news; news = engine->news, !engine->is_closed;)
        futex_wait(&engine->news, news, LONGEST_SLEEP);
    if (engine->has_starter)
        pthread_join(engine->starter, NULL);
    if (--engine->holders == 0) {
        engine_free(engine);
        stragglers_leave();
    }
    return NULL;
}

tutti_status keeper_start(struct engine *engine) {
    engine->holders = 2;
    tutti_status status = thread_start(&engine->keeper, keeper_main, engine);
    engine->has_keeper = status == TUTTI_OK;
    return status;
}

/* False if the keeper is left to finish alone, and to free the engine. Only a send that may not
   have arrived is worth holding the process's exit for. */
static bool await_keeper(struct engine *engine) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    if (pthread_timedjoin_np(engine->keeper, NULL, &deadline) == 0)
        return true;
    bool may_be_sending = engine->has_sent_last && !engine->is_aborted;
    stragglers_join(may_be_sending ? engine->timeout_ms * MILLISECOND : PATIENCE_SECONDS * SECOND);
    pthread_detach(engine->keeper);
    if (--engine->holders > 0)
        return false;
    stragglers_leave();
    return true;
}

void engine_close(void *state) {
    struct engine *engine = state;
    if (!engine->is_ready || engine->failure != TUTTI_OK)
        engine->is_aborted = true;
    engine->is_closed = true;
    engine_announce(engine);
    if (!engine->has_keeper || await_keeper(engine))
        engine_free(engine);
}
