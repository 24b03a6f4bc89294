/* The keeper thread: it looks for NCCL's errors, times its work, and ends the NCCL communicators.
   Ending them can block, which neither the watchdog nor the caller may. */
#include <inttypes.h>
#include <stdio.h>

#include "base/futex.h"
#include "base/thread.h"
#include "engine.h"
#include "stragglers.h"

#define PERIOD (100 * MILLISECOND)
/* After this long without work, the keeper wakes only this often. */
#define DOZING_PERIOD SECOND

/* ncclCommDestroy waits for graphs that hold its calls, and for the node's other ranks. */
#define PATIENCE_SECONDS 3

void engine_announce(struct engine *engine) {
    engine->news++;
    futex_wake_all(&engine->news);
}

tutti_status engine_poll(void *state) {
    struct engine *engine = state;
    tutti_status failure = engine->failure;
    return failure == TUTTI_OK ? TUTTI_OK : FAIL(failure, "%s", engine->reason);
}

tutti_status engine_fail(struct engine *engine, tutti_status status) {
    if (!atomic_flag_test_and_set(&engine->has_reason)) {
        snprintf(engine->reason, sizeof engine->reason, "%s", tutti_last_error());
        engine->failure = status;
        engine_announce(engine);
    }
    return engine->failure != TUTTI_OK ? engine_poll(engine) : status;
}

void engine_abort(void *engine) {
    ((struct engine *)engine)->is_aborted = true;
    engine_announce(engine);
}

static bool is_visited(const struct engine *engine) {
    return engine->visits % 2 == 1;
}

int64_t engine_running(void *engine, int channel, tutti_mark *mark) {
    struct lane *lane = &((struct engine *)engine)->lanes[channel];
    if (lane->engine->is_dozing && stopwatch_sees_replay(&lane->stopwatch))
        engine_announce(engine);
    *mark = mark_load(&lane->running);
    return lane->running_ms;
}

/* A first connection waits for the peers on the host, for `visited` so far. So does a call into a
   full stream, but then an earlier batch, or the caller's own work, is what takes the time. */
static tutti_status check_lane(struct engine *engine, int channel, int64_t visited) {
    struct lane *lane = &engine->lanes[channel];
    tutti_status status;
    tutti_mark mark;
    int result = NCCL_SUCCESS;
    TRY(NCCL(engine, CommGetAsyncError, lane->comm, &result));
    TRY(engine_check(engine, result, "a queued NCCL call"));
    int64_t waited = stopwatch_read(&lane->stopwatch, clock_now(), &mark);
    if (waited == 0 && visited > 0 && !stopwatch_is_held_up(&lane->stopwatch)) {
        waited = visited;
        mark = mark_load(&lane->submitted);
    }
    mark_store(&lane->running, mark);
    lane->running_ms = waited / MILLISECOND;
    /* Until the core has the transport, it does not ask. */
    if (!engine->is_ready && lane->running_ms > engine->timeout_ms)
        return FAIL(TUTTI_ERR_TIMEOUT,
                    "rank %d spent %" PRId64 " ms in NCCL's first call; a peer is late or has "
                    "stopped; if it is only slow, raise TUTTI_TIMEOUT_MS",
                    engine->rank, engine->timeout_ms);
done:
    return status;
}

struct sighting {
    uint64_t visits;
    int64_t since;
};

static tutti_status check_engine(struct engine *engine, struct sighting *last) {
    tutti_status status = TUTTI_OK;
    struct sighting now = {engine->visits, clock_now()};
    if (now.visits != last->visits || now.visits % 2 == 0 || !engine->is_ready)
        *last = now;
    for (int channel = 0; channel < TUTTI_CHANNELS && engine->has_joined; channel++)
        TRY(check_lane(engine, channel, now.since - last->since));
done:
    return status;
}

static void await_visitor(const struct engine *engine, int64_t patience) {
    for (int64_t start = clock_now(); is_visited(engine) && clock_now() - start < patience;)
        clock_back_off(start);
}

/* In a group, ncclCommAbort only raises the flag that ends NCCL's waits, and the group's end frees
   the communicator. Before 2.22 it frees at once, so a visitor first gets time to leave. */
static void abort_lane(struct lane *lane) {
    const struct engine *engine = lane->engine;
    await_visitor(engine, PERIOD);
    for (int64_t start = clock_now(); !lane->comm && is_visited(engine);)
        clock_back_off(start);
    engine->nccl.GroupStart();
    engine->nccl.CommAbort(lane->comm);
    await_visitor(engine, INT64_MAX);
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

/* At the same time: each waits for its own kernels, which may be queued behind the other's. */
static void end_lanes(struct engine *engine) {
    pthread_t helper;
    bool has_helper = thread_start(&helper, end_lane, &engine->lanes[PAIRS_LANE]) == TUTTI_OK;
    end_lane(&engine->lanes[COLLECTIVES_LANE]);
    if (has_helper)
        pthread_join(helper, NULL);
    else
        end_lane(&engine->lanes[PAIRS_LANE]);
}

static bool has_work(struct engine *engine) {
    bool found = is_visited(engine);
    for (struct lane *lane = engine->lanes; lane < engine->lanes + TUTTI_CHANNELS; lane++)
        found = found || stopwatch_sees_replay(&lane->stopwatch) ||
                stopwatch_is_held_up(&lane->stopwatch);
    return found;
}

static bool has_captured(const struct engine *engine) {
    return engine->lanes[COLLECTIVES_LANE].stopwatch.words_taken ||
           engine->lanes[PAIRS_LANE].stopwatch.words_taken;
}

/* `quiet` is when the count of visits last changed. */
static void await_news(struct engine *engine, uint32_t news, struct sighting *quiet) {
    struct sighting now = {engine->visits, clock_now()};
    if (now.visits != quiet->visits || !engine->is_ready)
        *quiet = now;
    /* Pairs with engine_enter: either the visitor sees this, or its visit is seen here. */
    engine->is_dozing = now.since - quiet->since > DOZING_PERIOD && !has_work(engine);
    futex_wait(&engine->news, news,
               engine->is_dozing && engine->visits == now.visits ? DOZING_PERIOD : PERIOD);
    engine->is_dozing = false;
}

/* It only reports. The core aborts once it has noted the failure, so no stream goes on before. */
static void keep_watch(struct engine *engine) {
    struct device_scope scope;
    struct sighting last = {0}, quiet = {0};
    tutti_status status = engine->device->ops->enter(engine->device, true, &scope);
    bool entered = status == TUTTI_OK;
    for (uint32_t news; news = engine->news, !engine->is_aborted && !engine->is_closed;) {
        if (status == TUTTI_OK)
            status = check_engine(engine, &last);
        if (status != TUTTI_OK)
            engine_fail(engine, status);
        await_news(engine, news, &quiet);
    }
    if (entered)
        engine->device->ops->leave(engine->device, &scope);
}

static void *keeper_main(void *argument) {
    struct engine *engine = argument;
    pthread_setname_np(pthread_self(), "tutti-nccl");
    keep_watch(engine);
    end_lanes(engine);
    for (uint32_t news; news = engine->news, !engine->is_closed;)
        futex_wait(&engine->news, news, SECOND);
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

/* False if the keeper is left to finish alone, and to free the engine. Peers should come, but a
   graph may never be destroyed, and after an abort nothing is worth a long wait. */
static bool await_keeper(struct engine *engine) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    if (pthread_timedjoin_np(engine->keeper, NULL, &deadline) == 0)
        return true;
    bool may_never_end = engine->is_aborted || has_captured(engine);
    stragglers_join(may_never_end ? PATIENCE_SECONDS * SECOND : engine->timeout_ms * MILLISECOND);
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
