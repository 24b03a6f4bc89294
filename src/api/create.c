/* The public functions that make communicators. */
#include <stdio.h>

#include "api/api.h"
#include "control/bootstrap.h"
#include "core/group.h"

static tutti_status check_result_pointer(tutti_comm **comm) {
    if (!comm)
        return FAIL(TUTTI_ERR_ARGUMENT, "the pointer that receives the communicator is NULL");
    *comm = NULL;
    return TUTTI_OK;
}

static tutti_status check_world(int rank, int size) {
    if (size < 1)
        return FAIL(TUTTI_ERR_EMPTY_WORLD, "a communicator needs at least one rank, not %d", size);
    if (rank < 0 || rank >= size)
        return FAIL(TUTTI_ERR_RANK, "rank %d is outside 0 to %d", rank, size - 1);
    return TUTTI_OK;
}

static tutti_status check_limit(int size) {
    if (size > TUTTI_MAX_NODE_RANKS)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "%d ranks were asked for; the limit is %d ranks per node", size,
                    TUTTI_MAX_NODE_RANKS);
    return TUTTI_OK;
}

static tutti_status check_choices(tutti_comm *comm, const tutti_config *config) {
    tutti_status status;
    TRY(settings_load(config, &comm->settings));
    TRY(routes_check_names(comm->settings.transports));
    if (comm->creation.device < TUTTI_ANY_GPU)
        return FAIL(TUTTI_ERR_NO_DEVICE,
                    "device %d does not exist; use a CUDA ordinal, TUTTI_ANY_GPU or TUTTI_HOST",
                    comm->creation.device);
done:
    return status;
}

/* A rank's own choices may be bad on that rank alone. It still joins, so that the peers fail with
   its reason and do not wait for it. */
static void note_choices(tutti_comm *comm, int device, const tutti_config *config) {
    struct creation *creation = &comm->creation;
    creation->device = device;
    creation->verdict = check_choices(comm, config);
    snprintf(creation->reason, sizeof creation->reason, "%s", tutti_last_error());
}

static tutti_status create_now(tutti_comm *comm, tutti_comm **result) {
    tutti_status status = comm_create(comm);
    if (status == TUTTI_OK && comm->creation.color >= 0)
        *result = comm;
    else
        comm_destroy(comm);
    return status;
}

static tutti_status create_now_or_later(tutti_comm *comm, tutti_comm **result) {
    if (!group_is_open() && !comm->settings.nonblocking)
        return create_now(comm, result);
    *result = comm->creation.color >= 0 ? comm : NULL;
    if (group_is_open())
        group_add_creation(comm);
    else
        comm_create_in_background(comm);
    return TUTTI_IN_PROGRESS;
}

tutti_status tutti_comm_create(const tutti_id *id, int rank, int size, int device,
                               const tutti_config *config, tutti_comm **result) {
    tutti_status status;
    tutti_comm *comm;
    struct job_id job;
    TRY(check_result_pointer(result));
    TRY(check_world(rank, size));
    TRY(check_limit(size));
    TRY(id_read(id, &job));
    TRY(comm_new(&comm));
    comm->rank = rank;
    comm->size = size;
    comm->creation.id = job;
    note_choices(comm, device, config);
    status = create_now_or_later(comm, result);
done:
    return group_note(status);
}

tutti_status tutti_comm_create_bootstrap(const tutti_bootstrap *bootstrap, int device,
                                         const tutti_config *config, tutti_comm **result) {
    tutti_status status;
    tutti_comm *comm = NULL;
    tutti_id id;
    TRY(check_result_pointer(result));
    if (!bootstrap || bootstrap->size < sizeof *bootstrap || !bootstrap->allgather)
        return FAIL(TUTTI_ERR_ARGUMENT, "the bootstrap is NULL, or lacks its size or allgather");
    TRY(check_world(bootstrap->rank, bootstrap->ranks));
    TRY(comm_new(&comm));
    comm->rank = bootstrap->rank;
    comm->size = bootstrap->ranks;
    note_choices(comm, device, config);
    TRY(bootstrap_agree_on_id(bootstrap, comm->settings.timeout_ms, &id));
    /* Only now, since "separate nodes" is the better reason for a job that spans them. */
    TRY(check_limit(comm->size));
    TRY(id_read(&id, &comm->creation.id));
    return create_now(comm, result);
done:
    if (comm)
        comm_destroy(comm);
    return status;
}

tutti_status tutti_comm_split(tutti_comm *parent, int color, int key, const tutti_config *config,
                              tutti_comm **result) {
    tutti_status status;
    tutti_comm *child;
    TRY(check_result_pointer(result));
    TRY(api_check_comm(parent, "comm_split"));
    TRY(comm_status(parent));
    TRY(comm_new(&child));
    child->creation.device = parent->device->ordinal;
    child->settings = parent->settings;
    if (config)
        note_choices(child, parent->device->ordinal, config);
    child->creation.sharers = parent->device->sharers;
    child->creation.color = color;
    child->creation.key = key;
    child->creation.parent = parent;
    child->creation.split_number = ++parent->splits;
    atomic_fetch_add(&parent->unmet_splits, 1);
    status = create_now_or_later(child, result);
done:
    return group_note(status);
}
