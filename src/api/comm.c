/* The public functions on communicators. */
#include "core/comm.h"

#include <stdio.h>

#include "control/bootstrap.h"

static tutti_status check_world(int rank, int size, tutti_comm **comm) {
    if (!comm)
        return FAIL(TUTTI_ERR_ARGUMENT, "the pointer that receives the communicator is NULL");
    *comm = NULL;
    if (size < 1)
        return FAIL(TUTTI_ERR_EMPTY_WORLD, "a communicator needs at least one rank, not %d", size);
    if (rank < 0 || rank >= size)
        return FAIL(TUTTI_ERR_RANK, "rank %d is outside 0 to %d", rank, size - 1);
    return TUTTI_OK;
}

static tutti_status check_choices(struct comm_request *request, const tutti_config *config) {
    tutti_status status;
    TRY(settings_load(config, &request->settings));
    TRY(routes_check_names(request->settings.transports));
    if (request->device < TUTTI_ANY_GPU)
        return FAIL(TUTTI_ERR_NO_DEVICE,
                    "device %d does not exist; use a CUDA ordinal, TUTTI_ANY_GPU or TUTTI_HOST",
                    request->device);
done:
    return status;
}

/* A rank's own choices may be bad on that rank alone. It still joins, so that the peers fail with
   its reason and do not wait for it. */
static void fill_request(struct comm_request *request, int rank, int size, int device,
                         const tutti_config *config) {
    *request = (struct comm_request){.rank = rank, .size = size, .device = device};
    request->verdict = check_choices(request, config);
    snprintf(request->reason, sizeof request->reason, "%s", tutti_last_error());
}

static tutti_status create(struct comm_request *request, const tutti_id *id, tutti_comm **comm) {
    if (request->size > TUTTI_MAX_NODE_RANKS)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "%d ranks were asked for; the limit is %d ranks per node", request->size,
                    TUTTI_MAX_NODE_RANKS);
    tutti_status status = id_read(id, &request->id);
    return status == TUTTI_OK ? comm_create(request, comm) : status;
}

tutti_status tutti_comm_create(const tutti_id *id, int rank, int size, int device,
                               const tutti_config *config, tutti_comm **comm) {
    tutti_status status;
    struct comm_request request;
    TRY(check_world(rank, size, comm));
    fill_request(&request, rank, size, device, config);
    TRY(create(&request, id, comm));
done:
    return status;
}

tutti_status tutti_comm_create_bootstrap(const tutti_bootstrap *bootstrap, int device,
                                         const tutti_config *config, tutti_comm **comm) {
    tutti_status status;
    struct comm_request request;
    tutti_id id;
    if (comm)
        *comm = NULL;
    if (!bootstrap || bootstrap->size < sizeof *bootstrap || !bootstrap->allgather)
        return FAIL(TUTTI_ERR_ARGUMENT, "the bootstrap is NULL, or lacks its size or allgather");
    TRY(check_world(bootstrap->rank, bootstrap->ranks, comm));
    fill_request(&request, bootstrap->rank, bootstrap->ranks, device, config);
    TRY(bootstrap_agree_on_id(bootstrap, request.settings.timeout_ms, &id));
    TRY(create(&request, &id, comm));
done:
    return status;
}

int tutti_comm_rank(const tutti_comm *comm) {
    return comm ? comm->rank : -1;
}

int tutti_comm_size(const tutti_comm *comm) {
    return comm ? comm->size : 0;
}

int tutti_comm_device(const tutti_comm *comm) {
    return comm ? comm->device->ordinal : TUTTI_HOST;
}

size_t tutti_comm_describe(const tutti_comm *comm, char *buffer, size_t capacity) {
    struct text text = text_over(buffer, buffer ? capacity : 0);
    if (!comm)
        return 0;
    for (int rank = 0; rank < comm->size; rank++)
        text_add(&text, "rank %d: process %d on %s\n", rank, comm->members[rank].pid,
                 comm->members[rank].device);
    routes_describe(&comm->routes, &text);
    return text.length;
}

tutti_status tutti_comm_status(tutti_comm *comm) {
    if (!comm)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_status: the communicator is NULL");
    return monitor_status(&comm->monitor);
}

tutti_status tutti_comm_wait(tutti_comm *comm) {
    if (!comm)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_wait: the communicator is NULL");
    return comm_wait(comm);
}

void tutti_comm_abort(tutti_comm *comm) {
    if (comm && monitor_status(&comm->monitor) == TUTTI_OK)
        monitor_fail(&comm->monitor,
                     FAIL(TUTTI_ERR_ABORTED, "rank %d aborted the communicator", comm->rank));
}

void tutti_comm_destroy(tutti_comm *comm) {
    if (comm)
        comm_destroy(comm);
}
