/* The memory that NCCL is given: the caller's registrations, and copies that stand in for it. */
#include <stdlib.h>

#include "engine.h"

/* With each communicator that carries the caller's data. */
struct registered {
    const char *data;
    size_t bytes;
    void *handles[COMM_LABELS];
    struct registered *next;
};

struct copy {
    CUdeviceptr memory, destination; /* the second is 0 if NCCL only reads it */
    size_t bytes;
    struct copy *next;
};

/* An abort has ended NCCL's registrations, or is about to. */
static tutti_status release(struct engine *engine, struct registered *registered) {
    tutti_status status = TUTTI_OK;
    bool is_alive = engine_enter(engine) == TUTTI_OK;
    for (int i = 0; i < COMM_LABELS && is_alive && status == TUTTI_OK; i++)
        if (registered->handles[i])
            status = NCCL(engine, CommDeregister, engine->comms[i].handle, registered->handles[i]);
    engine_leave(engine);
    free(registered);
    return status;
}

tutti_status engine_register(void *state, void *data, size_t bytes, void **handle) {
    struct engine *engine = state;
    struct registered *made = malloc(sizeof *made);
    if (!made)
        return error_from_errno("allocate a registration");
    *made = (struct registered){data, .bytes = bytes};
    tutti_status status = engine_enter(engine);
    for (int i = 0; i < COMM_LABELS && i < engine->comm_count && status == TUTTI_OK; i++)
        status =
            NCCL(engine, CommRegister, engine->comms[i].handle, data, bytes, &made->handles[i]);
    engine_leave(engine);
    if (status != TUTTI_OK) {
        struct error error = error_of(status);
        release(engine, made);
        return error_raise(&error);
    }
    pthread_mutex_lock(&engine->registered_lock);
    made->next = engine->registered;
    *handle = engine->registered = made;
    pthread_mutex_unlock(&engine->registered_lock);
    return TUTTI_OK;
}

tutti_status engine_deregister(void *state, void *handle) {
    struct engine *engine = state;
    pthread_mutex_lock(&engine->registered_lock);
    struct registered **link = &engine->registered;
    while (*link != handle)
        link = &(*link)->next;
    *link = (*link)->next;
    pthread_mutex_unlock(&engine->registered_lock);
    return release(engine, handle);
}

/* NCCL registers whole pages, and so a buffer's neighbours too. */
bool engine_is_registered(struct engine *engine, const void *data) {
    const uintptr_t page = 64 << 10;
    pthread_mutex_lock(&engine->registered_lock);
    const struct registered *found = engine->registered;
    while (found && (uintptr_t)data + page - (uintptr_t)found->data >= found->bytes + 2 * page)
        found = found->next;
    pthread_mutex_unlock(&engine->registered_lock);
    return found;
}

void engine_forget_registered(struct engine *engine) {
    for (struct registered *next; engine->registered; engine->registered = next) {
        next = engine->registered->next;
        free(engine->registered);
    }
}

tutti_status engine_use_copy(struct engine *engine, void **data, size_t bytes, bool reads,
                             CUstream stream) {
    const CUdeviceptr original = (CUdeviceptr)*data;
    struct copy *copy = malloc(sizeof *copy);
    if (!copy)
        return error_from_errno("allocate a batch");
    *copy = (struct copy){0, reads ? 0 : original, bytes, engine->copies};
    engine->copies = copy;
    tutti_status status = CU(MemAllocAsync, &copy->memory, bytes, stream);
    *data = (void *)copy->memory;
    return status == TUTTI_OK && reads ? CU(MemcpyAsync, copy->memory, original, bytes, stream)
                                       : status;
}

tutti_status engine_end_copies(struct engine *engine, tutti_status status, CUstream stream) {
    for (struct copy *copy; (copy = engine->copies); free(copy)) {
        engine->copies = copy->next;
        if (status == TUTTI_OK && copy->destination)
            status = CU(MemcpyAsync, copy->destination, copy->memory, copy->bytes, stream);
        if (copy->memory)
            cu.MemFreeAsync(copy->memory, stream);
    }
    return status;
}
