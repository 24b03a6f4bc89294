/* Makes the NCCL communicators, on a thread of their own. Meanwhile the ranks keep each other
   informed, so that a failure, an abort or a death on one of them ends the wait on all. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/futex.h"
#include "base/thread.h"
#include "engine.h"
#include "loaded.h"

#define ROUND (250 * MILLISECOND)

/* NCCL gives each CTA a channel, with buffers and connections of its own. Labels are tiny, so they
   need only as many as keep two peers from waiting for each other on one. 0 is no limit. */
static int max_ctas_of(const struct engine *engine, int index) {
    int limit = engine->max_blocks > 0 ? engine->max_blocks : NCCL_MAX_CTAS;
    return index == COMM_LABELS && engine->ranks < limit ? engine->ranks : engine->max_blocks;
}

/* Labels take the same network as the data, but none of its tuning. */
static struct nccl_config config_of(const struct engine *engine, int index) {
    tutti_nccl_config labels = TUTTI_NCCL_CONFIG_INIT;
    labels.net_name = engine->config.net_name;
    labels.traffic_class = engine->config.traffic_class;
    return nccl_config_of(index == COMM_LABELS ? &labels : &engine->config, engine_blocks(engine),
                          max_ctas_of(engine, index));
}

static tutti_status create_comms(struct engine *engine) {
    tutti_status status = NCCL(engine, GroupStart);
    for (int i = engine->comm_count; i-- > 0 && status == TUTTI_OK;) {
        struct nccl_config config = config_of(engine, i);
        nccl_comm *handle = NULL;
        /* In a group this gives the handle at once, so that it can be aborted. */
        status = NCCL(engine, CommInitRankConfig, &handle, engine->ranks, engine->ids[i],
                      engine->rank, &config);
        engine->comms[i].handle = handle;
    }
    int result = engine->nccl.GroupEnd();
    for (int i = 0; i < engine->comm_count && status == TUTTI_OK; i++)
        status = engine_await_result(&engine->comms[i], result, "ncclCommInitRankConfig");
    return status;
}

static tutti_status check_links(const struct engine *engine) {
    for (int rank = 0; rank < engine->ranks && !nccl_avoids_broken_links(); rank++)
        if (rank != engine->rank && engine->node_of[rank] == engine->node_of[engine->rank])
            return FAIL(TUTTI_ERR_UNSUPPORTED,
                        "peer access loses data on this node, and NCCL was already set to use it; "
                        "start the program with NCCL_P2P_DISABLE=1");
    return TUTTI_OK;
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

static void *init_main(void *argument) {
    struct engine *engine = argument;
    struct device_scope scope;
    tutti_status status;
    nccl_hide_comm_id(true);
    TRY(engine->device->ops->enter(engine->device, true, &scope));
    status = engine_enter(engine);
    if (status == TUTTI_OK)
        status = create_comms(engine);
    engine_leave(engine);
    engine->has_comms = status == TUTTI_OK;
    if (status == TUTTI_OK)
        status = check_links(engine);
    if (status == TUTTI_OK)
        status = warm_up(engine);
    engine->device->ops->leave(engine->device, &scope);
done:
    if (status != TUTTI_OK)
        engine_fail(engine, status);
    engine->is_ready = status == TUTTI_OK;
    engine->init_has_ended = true;
    futex_wake_all(&engine->init_has_ended);
    return NULL;
}

struct rank_info {
    int version;
    nccl_id ids[MAX_COMMS]; /* rank 0's */
};

static tutti_status share_ids(struct engine *engine, const tutti_services *services) {
    tutti_status status = TUTTI_OK;
    struct rank_info own = {.version = engine->nccl.version};
    struct rank_info *all = calloc((size_t)engine->ranks, sizeof *all);
    if (!all)
        return error_from_errno("allocate for NCCL's ids");
    nccl_hide_comm_id(true);
    for (int i = 0; i < engine->comm_count && engine->rank == 0 && status == TUTTI_OK; i++)
        status = NCCL(engine, GetUniqueId, &own.ids[i]);
    nccl_hide_comm_id(false);
    TRY(status);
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

/* After one round at most: TUTTI_OK unless this rank has failed. */
static tutti_status await_init(struct engine *engine, const tutti_services *services,
                               int64_t start) {
    futex_wait(&engine->init_has_ended, false, ROUND);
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
    TRY(thread_start(&engine->init_thread, init_main, engine));
    engine->needs_teardown = engine->has_init_thread = true;
    for (int64_t start = clock_now(); memchr(ready, false, (size_t)engine->ranks);) {
        TRY(await_init(engine, services, start));
        TRY(services->allgather(services, &(bool){engine->is_ready}, ready, sizeof *ready));
    }
    pthread_join(engine->init_thread, NULL);
    engine->has_init_thread = false;
done:
    free(ready);
    return status;
}
