/* Makes the NCCL communicators, on a thread of their own. Meanwhile the ranks keep each other
   informed, so that a failure, an abort or a death on one of them ends the wait on all. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/futex.h"
#include "base/thread.h"
#include "engine.h"

#define ROUND (250 * MILLISECOND)

static tutti_status join_lanes(struct engine *engine) {
    tutti_status status = NCCL(engine, GroupStart);
    for (int lane = 0; lane < LANES && status == TUTTI_OK; lane++) {
        struct nccl_config config = nccl_config_of(engine_blocks(engine), engine->max_blocks);
        nccl_comm *comm = NULL;
        /* In a group this gives the handle at once, so that the keeper can abort it. */
        status = NCCL(engine, CommInitRankConfig, &comm, engine->ranks, engine->ids[lane],
                      engine->rank, &config);
        engine->lanes[lane].comm = comm;
    }
    int result = engine->nccl.GroupEnd();
    for (int lane = 0; lane < LANES && status == TUTTI_OK; lane++)
        status = lane_settle(&engine->lanes[lane], result, "ncclCommInitRankConfig");
    return status;
}

/* NCCL connects on first use. These two connect its usual algorithms, and prove the network. */
static tutti_status warm_up(struct engine *engine) {
    const tutti_call sum = {.kind = TUTTI_CALL_ALLREDUCE,
                            .type = TUTTI_U64,
                            .count = 1,
                            .send = engine->scratch,
                            .recv = engine->scratch};
    tutti_call broadcast = sum;
    broadcast.kind = TUTTI_CALL_BROADCAST;
    const tutti_call *calls[] = {&sum, &broadcast};
    tutti_status status = engine_submit(
        engine, &(tutti_batch){.calls = calls, .call_count = 2, .stream = engine->stream});
    return status == TUTTI_OK ? CU(StreamSynchronize, engine->stream) : status;
}

static void *starter_main(void *argument) {
    struct engine *engine = argument;
    struct device_scope scope;
    tutti_status status;
    TRY(engine->device->ops->enter(engine->device, true, &scope));
    status = engine_enter(engine);
    if (status == TUTTI_OK)
        status = join_lanes(engine);
    engine_leave(engine);
    engine->has_joined = status == TUTTI_OK;
    if (status == TUTTI_OK)
        status = warm_up(engine);
    engine->device->ops->leave(engine->device, &scope);
done:
    if (status != TUTTI_OK)
        engine_fail(engine, status);
    engine->is_ready = status == TUTTI_OK;
    engine_announce(engine);
    return NULL;
}

struct greeting {
    int version;
    nccl_id ids[LANES]; /* rank 0's */
};

static tutti_status share_ids(struct engine *engine, const tutti_services *services) {
    tutti_status status = TUTTI_OK;
    struct greeting own = {.version = engine->nccl.version};
    struct greeting *all = calloc((size_t)engine->ranks, sizeof *all);
    if (!all)
        return error_from_errno("allocate for NCCL's ids");
    for (int lane = 0; lane < LANES && engine->rank == 0; lane++)
        TRY(NCCL(engine, GetUniqueId, &own.ids[lane]));
    TRY(services->allgather(services, &own, all, sizeof own));
    memcpy(engine->ids, all[0].ids, sizeof engine->ids);
    for (int rank = 1; rank < engine->ranks; rank++)
        if (all[rank].version != all[0].version)
            TRY(FAIL(TUTTI_ERR_UNSUPPORTED,
                     "rank 0 has NCCL " NCCL_VERSION_FORMAT " but rank %d has " NCCL_VERSION_FORMAT
                     "; give every rank the same one",
                     NCCL_VERSION_PARTS(all[0].version), rank,
                     NCCL_VERSION_PARTS(all[rank].version)));
done:
    free(all);
    return status;
}

static tutti_status launch_threads(struct engine *engine) {
    tutti_status status = keeper_start(engine);
    if (status == TUTTI_OK)
        status = thread_start(&engine->starter, starter_main, engine);
    engine->has_starter = status == TUTTI_OK;
    return status;
}

/* After one round at most: TUTTI_OK unless this rank has failed. */
static tutti_status await_starter(struct engine *engine, const tutti_services *services,
                                  int64_t start) {
    uint32_t news = engine->news;
    if (!engine->is_ready && engine->failure == TUTTI_OK)
        futex_wait(&engine->news, news, ROUND);
    tutti_status status = engine_poll(engine);
    if (status != TUTTI_OK)
        return status;
    if (!engine->is_ready && clock_now() - start > engine->timeout_ms * MILLISECOND)
        return FAIL(TUTTI_ERR_TIMEOUT,
                    "NCCL did not connect within %" PRId64 " ms; NCCL_DEBUG=INFO shows where it "
                    "waits, and NCCL_SOCKET_IFNAME chooses its network",
                    engine->timeout_ms);
    return services->status(services);
}

tutti_status engine_start(struct engine *engine, const tutti_services *services) {
    tutti_status status;
    bool *ready = calloc((size_t)engine->ranks, sizeof *ready);
    if (!ready)
        return error_from_errno("allocate for NCCL's start");
    TRY(share_ids(engine, services));
    TRY(launch_threads(engine));
    for (int64_t start = clock_now(); memchr(ready, false, (size_t)engine->ranks);) {
        TRY(await_starter(engine, services, start));
        TRY(services->allgather(services, &(bool){engine->is_ready}, ready, sizeof *ready));
    }
    pthread_join(engine->starter, NULL);
    engine->has_starter = false;
done:
    free(ready);
    return status;
}
