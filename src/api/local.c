/* The public functions that make local communicators and reach their members. */
#include "core/local.h"

#include <string.h>

#include "api/api.h"

struct create_args {
    tutti_id id;
    const int *devices;
    int size;
    tutti_comm *parent;
    const tutti_config *config;
};

static tutti_status check_devices(const int *devices, int size) {
    if (size < 1)
        return FAIL(TUTTI_ERR_EMPTY_WORLD, "a communicator needs at least one rank, not %d", size);
    if (size > TUTTI_MAX_NODE_RANKS)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "%d ranks were asked for; the limit is %d ranks per node", size,
                    TUTTI_MAX_NODE_RANKS);
    if (!devices)
        return FAIL(TUTTI_ERR_ARGUMENT, "devices is NULL; name a device for each rank");
    for (int rank = 1; rank < size; rank++)
        if ((devices[rank] == TUTTI_HOST) != (devices[0] == TUTTI_HOST))
            return FAIL(TUTTI_ERR_DEVICE_MISMATCH,
                        "one of ranks 0 and %d asks for host memory and the other for a GPU; a "
                        "communicator serves one kind of memory",
                        rank);
    return TUTTI_OK;
}

static tutti_status create_member(void *context, int rank, tutti_comm **member) {
    const struct create_args *args = context;
    return tutti_comm_create(&args->id, rank, args->size, args->devices[rank], args->config,
                             member);
}

tutti_status tutti_comm_create_local(const int *devices, int size, const tutti_config *config,
                                     tutti_comm **comm) {
    tutti_status status;
    struct create_args args = {.devices = devices, .size = size, .config = config};
    TRY(API_CLEAR_RESULT(comm, "communicator"));
    TRY(check_devices(devices, size));
    /* An id without a home never turns to the network. */
    struct job_id job;
    TRY(id_make(&job));
    memcpy(&args.id, &job, sizeof job);
    TRY(local_create(size, create_member, &args, comm));
done:
    return status;
}

static tutti_status split_member(void *context, int rank, tutti_comm **member) {
    const struct create_args *args = context;
    return tutti_comm_split(comm_member(args->parent, rank), 0, rank, args->config, member);
}

tutti_status api_split_local(tutti_comm *parent, int color, const tutti_config *config,
                             tutti_comm **comm) {
    struct create_args args = {.parent = parent, .config = config};
    tutti_status status = tutti_comm_status(parent);
    return status != TUTTI_OK || color < 0 ? status
                                           : local_create(parent->size, split_member, &args, comm);
}

struct shrink_args {
    tutti_comm *parent;
    const tutti_config *config;
    int kept[TUTTI_MAX_NODE_RANKS], excluded[TUTTI_MAX_NODE_RANKS];
    int kept_count, excluded_count;
};

static tutti_status shrink_member(void *context, int rank, tutti_comm **member) {
    const struct shrink_args *args = context;
    return tutti_comm_shrink(comm_member(args->parent, args->kept[rank]), args->excluded,
                             args->excluded_count, args->config, member);
}

tutti_status api_shrink_local(tutti_comm *parent, const unsigned char *member_states,
                              const tutti_config *config, tutti_comm **comm) {
    struct shrink_args args = {.parent = parent, .config = config};
    for (int rank = 0; rank < parent->size; rank++)
        if (member_states[rank] == MEMBER_EXCLUDED)
            args.excluded[args.excluded_count++] = rank;
        else
            args.kept[args.kept_count++] = rank;
    if (args.kept_count == 0)
        return FAIL(TUTTI_ERR_EMPTY_WORLD, "tutti_comm_shrink: the list leaves no rank");
    return local_create(args.kept_count, shrink_member, &args, comm);
}

int tutti_comm_member_count(const tutti_comm *comm) {
    return tutti_comm_size(comm) > 0 ? comm_member_count(comm) : 0;
}

tutti_comm *tutti_comm_member(tutti_comm *comm, int rank) {
    if (rank < 0 || rank >= tutti_comm_size(comm) || (!comm->local && rank != comm->rank))
        return NULL;
    return comm_member(comm, rank);
}
