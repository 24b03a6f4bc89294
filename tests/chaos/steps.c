/* The calls that a rank makes between creation and tear-down. Inputs depend on the rank, the step
   and the count of ranks, so that data of another call or communicator would show. */
#include "chaos/chaos.h"
#include "support/memory.h"

struct call {
    const struct worker *worker;
    int step;
    size_t count;
    struct memory memory; /* the input, and then room for two results */
    int32_t *image, *address;
};

static int32_t input(const struct call *call, int member, size_t i) {
    return (int32_t)((member + 1) * (call->step * 8 + call->worker->size) + (int)(i % 1000));
}

static void load(struct call *call, struct memory memory) {
    call->memory = memory;
    call->image = (int32_t *)memory.image;
    call->address = (int32_t *)memory.address;
    for (size_t i = 0; i < memory.bytes / sizeof(int32_t); i++)
        call->image[i] = i < call->count ? input(call, call->worker->index, i) : -1;
    memory_upload(&memory);
}

/* The queue must drain even after a failure, before the memory goes. */
static tutti_status finish(tutti_comm *comm, const struct memory *memory, tutti_status issued) {
    const tutti_status waited = tutti_comm_wait(comm);
    CHECK_THAT(issued == TUTTI_OK || waited != TUTTI_OK, "a call gave %s, but nothing failed",
               tutti_status_name(issued));
    if (waited == TUTTI_OK)
        memory_download(memory);
    return waited;
}

/* That result `which` is the sum of the inputs of every `stride`th rank from `first` to `end`. */
static void check_sum(const struct call *call, int which, int first, int end, int stride) {
    const int32_t *result = call->image + (size_t)(1 + which) * call->count;
    for (size_t i = 0; i < call->count; i++) {
        int32_t sum = 0;
        for (int rank = first; rank < end; rank += stride)
            sum += input(call, call->worker->members[rank], i);
        CHECK_THAT(result[i] == sum, "wrong success in step %d: element %zu is %d, not %d",
                   call->step, i, result[i], sum);
    }
}

static tutti_status allreduce(const struct call *call, tutti_comm *comm) {
    return tutti_allreduce(comm, call->address, call->address + call->count, call->count, TUTTI_I32,
                           TUTTI_SUM, call->worker->stream);
}

static tutti_status differ(const struct call *call) {
    const struct worker *worker = call->worker;
    const int how = worker->script->step[call->step].detail % 4;
    int32_t *result = call->address + call->count;
    if (how == 3)
        return tutti_allgather(worker->comm, call->address, result, 0, TUTTI_I32, worker->stream);
    return tutti_allreduce(worker->comm, call->address, result, call->count / (how == 0 ? 2 : 1),
                           how == 1 ? TUTTI_U32 : TUTTI_I32, how == 2 ? TUTTI_MAX : TUTTI_SUM,
                           worker->stream);
}

/* A rank whose call receives nothing may learn of the mismatch only at its next. */
static tutti_status sum_all(const struct call *call, bool mismatches) {
    const struct worker *worker = call->worker;
    const bool differs = mismatches && worker->script->faults[0].victim == worker->index;
    tutti_status status =
        finish(worker->comm, &call->memory, differs ? differ(call) : allreduce(call, worker->comm));
    if (differs && status == TUTTI_OK &&
        (worker->script->step[call->step].detail % 4 == 3 || call->count == 1))
        status = finish(worker->comm, &call->memory, allreduce(call, worker->comm));
    CHECK_THAT(status != TUTTI_OK || !mismatches, "wrong success of calls that differ");
    if (status == TUTTI_OK)
        check_sum(call, 0, 0, worker->size, 1);
    return status;
}

static tutti_status ring(const struct call *call) {
    const struct worker *worker = call->worker;
    const int rank = tutti_comm_rank(worker->comm),
              before = (rank + worker->size - 1) % worker->size;
    tutti_group_begin();
    tutti_send(worker->comm, call->address, call->count, TUTTI_I32, (rank + 1) % worker->size,
               worker->stream);
    tutti_recv(worker->comm, call->address + call->count, call->count, TUTTI_I32, before,
               worker->stream);
    const tutti_status status = finish(worker->comm, &call->memory, tutti_group_end());
    if (status == TUTTI_OK)
        check_sum(call, 0, before, before + 1, 1);
    return status;
}

static tutti_status grouped_calls(const struct call *call) {
    const struct worker *worker = call->worker;
    const int root = worker->script->step[call->step].detail % worker->size;
    tutti_group_begin();
    allreduce(call, worker->comm);
    tutti_broadcast(worker->comm, call->address, call->address + 2 * call->count, call->count,
                    TUTTI_I32, root, worker->stream);
    const tutti_status status = finish(worker->comm, &call->memory, tutti_group_end());
    if (status == TUTTI_OK) {
        check_sum(call, 0, 0, worker->size, 1);
        check_sum(call, 1, root, root + 1, 1);
    }
    return status;
}

static tutti_status split(const struct call *call) {
    const struct worker *worker = call->worker;
    const int color = tutti_comm_rank(worker->comm) % 2;
    tutti_comm *child;
    tutti_status status = tutti_comm_split(worker->comm, color, 0, NULL, &child);
    if (status == TUTTI_OK)
        status = finish(child, &call->memory, allreduce(call, child));
    if (status == TUTTI_OK)
        check_sum(call, 0, color, worker->size, 2);
    tutti_comm_destroy(child);
    return status;
}

/* The mismatch does not come again after a recovery. */
static bool is_mismatched(const struct worker *worker, int step) {
    const struct fault *fault = &worker->script->faults[0];
    bool has_victim = false;
    for (int rank = 0; rank < worker->size; rank++)
        has_victim |= worker->members[rank] == fault->victim;
    return fault->kind == MISMATCH && fault->step == step && worker->size > 1 && has_victim &&
           !worker->has_recovered;
}

static tutti_status act(const struct call *call, enum action action) {
    switch (action) {
    case RING: return ring(call);
    case GROUPED_CALLS: return grouped_calls(call);
    case SPLIT: return split(call);
    case ALLOCATE: return tutti_comm_wait(call->worker->comm);
    default: return sum_all(call, is_mismatched(call->worker, call->step));
    }
}

tutti_status step_run(const struct worker *worker, int step) {
    const struct memory_kind *kind = memory_plain(worker->device);
    const enum action action = worker->script->step[step].action;
    struct call call = {worker, step, .count = worker->script->step[step].count};
    const size_t bytes = 3 * call.count * sizeof(int32_t);
    tutti_buffer *owned = NULL;
    tutti_status status = TUTTI_OK;
    if (action == OWNED_CALL || action == ALLOCATE)
        status = tutti_buffer_create(worker->comm, bytes, TUTTI_U8, &owned);
    if (status != TUTTI_OK)
        return status;
    load(&call, owned ? memory_over(
                            kind, tutti_buffer_pointer(owned, tutti_comm_rank(worker->comm)), bytes)
                      : memory_create(kind, bytes));
    status = act(&call, action);
    memory_destroy(&call.memory);
    tutti_buffer_destroy(owned);
    return status;
}

tutti_status step_gather(const struct worker *worker, int32_t mine, int32_t *all) {
    const int size = tutti_comm_size(worker->comm);
    struct memory memory =
        memory_create(memory_plain(worker->device), (MOST_RANKS + 1) * sizeof mine);
    int32_t *image = (int32_t *)memory.image, *address = (int32_t *)memory.address;
    for (int i = 0; i <= MOST_RANKS; i++)
        image[i] = i == 0 ? mine : -1;
    memory_upload(&memory);
    const tutti_status status =
        finish(worker->comm, &memory,
               tutti_allgather(worker->comm, address, address + 1, 1, TUTTI_I32, worker->stream));
    for (int rank = 0; rank < size; rank++)
        all[rank] = image[1 + rank];
    memory_destroy(&memory);
    return status;
}
