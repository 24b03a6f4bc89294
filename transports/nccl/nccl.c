/* The transport `nccl`: GPUs anywhere, through the installed NCCL. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine.h"

tutti_status engine_fail(struct engine *engine, tutti_status status) {
    if (!atomic_flag_test_and_set(&engine->is_failure_claimed)) {
        engine->failure = error_of(status);
        engine->has_failed = true;
    }
    return engine->has_failed ? error_raise(&engine->failure) : status;
}

/* It only reports. The core aborts once it has noted the failure, so no stream goes on before. */
tutti_status engine_poll(void *state) {
    struct engine *engine = state;
    tutti_status status = engine->has_failed ? error_raise(&engine->failure) : TUTTI_OK;
    if (status != TUTTI_OK || !engine->has_comms || engine->is_aborted)
        return status;
    for (int i = 0; i < engine->comm_count; i++) {
        int result = NCCL_SUCCESS;
        TRY(NCCL(engine, CommGetAsyncError, engine->comms[i].handle, &result));
        TRY(engine_check(engine, result, "a queued NCCL call"));
    }
done:
    return status == TUTTI_OK ? TUTTI_OK : engine_fail(engine, status);
}

static tutti_status take_resources(struct engine *engine, int ordinal) {
    tutti_status status;
    TRY(cuda_device_open(ordinal, 0, &engine->device));
    TRY(engine->device->ops->block_alloc(engine->device, BLOCK_PRIVATE, &engine->scratch));
    TRY(cuda_local_open(engine->device, &(struct local_needs){0}, &engine->local));
    TRY(CU(StreamCreate, &engine->stream, CU_STREAM_NON_BLOCKING));
done:
    return status;
}

static void return_resources(struct engine *engine) {
    if (engine->local)
        engine->local->ops->close(engine->local);
    if (engine->stream)
        cu.StreamDestroy(engine->stream);
    if (engine->scratch)
        engine->device->ops->block_free(engine->device, BLOCK_PRIVATE, engine->scratch);
}

void engine_free(struct engine *engine) {
    struct device *device = engine->device;
    struct device_scope scope;
    if (device) {
        bool entered = device->ops->enter(device, true, &scope) == TUTTI_OK;
        return_resources(engine);
        if (entered)
            device->ops->leave(device, &scope);
        device->ops->close(device);
    }
    engine_forget_registered(engine);
    free((char *)engine->config.net_name);
    free(engine);
}

static tutti_status open_engine(void *context, const tutti_services *services, void **state) {
    tutti_status status;
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return error_from_errno("allocate the NCCL transport");
    *state = engine;
    engine->rank = services->rank;
    engine->ranks = services->ranks;
    engine->max_blocks = services->max_blocks;
    engine->timeout_ms = services->timeout_ms;
    engine->node_of = services->node_of;
    engine->comm_count = services->ranks > 1 ? MAX_COMMS : 1;
    for (int i = 0; i < MAX_COMMS; i++)
        engine->comms[i].engine = engine;
    pthread_mutex_init(&engine->registered_lock, NULL);
    engine->config = *services->nccl;
    if (engine->config.net_name && !(engine->config.net_name = strdup(engine->config.net_name)))
        return error_from_errno("allocate the NCCL transport");
    TRY(nccl_load(&engine->nccl));
    /* An id starts a thread in NCCL that ends only once every rank has come. So vote first. */
    TRY(services->vote(services, take_resources(engine, services->device)));
    status = engine_start(engine, services);
    /* An NCCL that cannot connect these ranks leaves them to another transport. */
    if (status == TUTTI_ERR_BACKEND)
        return TUTTI_ERR_UNSUPPORTED;
    TRY(status);
    log_line(LOG_INFO, "rank %d has started NCCL " NCCL_VERSION_FORMAT, engine->rank,
             NCCL_VERSION_PARTS(engine->nccl.version));
done:
    return status;
}

const tutti_transport nccl_transport = {
    TUTTI_TRANSPORT_INIT,
    .flags = TUTTI_TRANSPORT_GPU,
    .name = "nccl",
    .open = open_engine,
    .close = engine_close,
    .submit = engine_submit,
    .takes = engine_takes,
    .poll = engine_poll,
    .abort = engine_abort,
    .register_memory = engine_register,
    .deregister_memory = engine_deregister,
};
