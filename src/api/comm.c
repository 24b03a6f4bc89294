/* The public functions on a communicator that exists. */
#include "api/api.h"
#include "core/group.h"

static tutti_status refuse_null(const char *name) {
    return FAIL(TUTTI_ERR_ARGUMENT, "tutti_%s: the communicator is NULL", name);
}

tutti_status api_check_comm(const tutti_comm *comm, const char *name) {
    if (!comm)
        return refuse_null(name);
    tutti_status status = atomic_load_explicit(&comm->creation.status, memory_order_acquire);
    if (status == TUTTI_IN_PROGRESS)
        return FAIL(TUTTI_ERR_USAGE,
                    "tutti_%s: the communicator is still being created; call tutti_comm_wait first",
                    name);
    return status == TUTTI_OK ? TUTTI_OK : FAIL(status, "%s", comm->creation.reason);
}

int tutti_comm_rank(const tutti_comm *comm) {
    return comm && comm_is_ready(comm) ? comm->rank : -1;
}

int tutti_comm_size(const tutti_comm *comm) {
    return comm && comm_is_ready(comm) ? comm->size : 0;
}

int tutti_comm_device(const tutti_comm *comm) {
    return comm && comm_is_ready(comm) ? comm->device->ordinal : TUTTI_HOST;
}

size_t tutti_comm_describe(const tutti_comm *comm, char *buffer, size_t capacity) {
    struct text text = text_over(buffer, buffer ? capacity : 0);
    if (!comm || !comm_is_ready(comm))
        return 0;
    for (int rank = 0; rank < comm->size; rank++)
        text_add(&text, "rank %d: process %d on %s\n", rank, comm->members[rank].pid,
                 comm->members[rank].device);
    routes_describe(&comm->routes, &text);
    return text.length;
}

tutti_status tutti_comm_memory(const tutti_comm *comm, size_t *gpu_bytes, size_t *host_bytes) {
    /* A bound on the watch's page, and the device's and the transport's state. */
    const size_t small_parts = 64 << 10;
    tutti_status status = api_check_comm(comm, "comm_memory");
    if (status != TUTTI_OK)
        return status;
    size_t scratch = routes_scratch_bytes(&comm->routes);
    bool on_host = comm->device->ordinal == TUTTI_HOST;
    if (gpu_bytes)
        *gpu_bytes = on_host ? 0 : scratch;
    if (host_bytes)
        *host_bytes = (on_host ? scratch : 0) + sizeof *comm + board_bytes(1) + small_parts;
    return TUTTI_OK;
}

tutti_status tutti_comm_status(tutti_comm *comm) {
    return comm ? comm_status(comm) : refuse_null("comm_status");
}

tutti_status tutti_comm_wait(tutti_comm *comm) {
    if (comm && group_holds(comm))
        return FAIL(TUTTI_ERR_USAGE, "tutti_comm_wait: this thread's open group holds calls of the "
                                     "communicator; call tutti_group_end first");
    return comm ? comm_wait(comm) : refuse_null("comm_wait");
}

void tutti_comm_abort(tutti_comm *comm) {
    if (comm)
        comm_abort(comm);
}

void tutti_comm_destroy(tutti_comm *comm) {
    if (!comm)
        return;
    group_forget(comm);
    comm_destroy(comm);
}
