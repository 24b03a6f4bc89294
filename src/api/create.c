/* The public functions that make communicators. */
#include <stdlib.h>

#include <tutti/transport.h>

#include "api/api.h"
#include "base/numbers.h"
#include "core/group.h"

static tutti_status check_rank_and_size(int rank, int size) {
    enum { MOST_RANKS = 1 << 20 };
    if (size > MOST_RANKS)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "%d ranks were asked for; the limit is %d, and %d per node", size, MOST_RANKS,
                    TUTTI_MAX_NODE_RANKS);
    if (size < 1)
        return FAIL(TUTTI_ERR_EMPTY_WORLD, "a communicator needs at least one rank, not %d", size);
    if (rank < 0 || rank >= size)
        return FAIL(TUTTI_ERR_RANK, "rank %d is outside 0 to %d", rank, size - 1);
    return TUTTI_OK;
}

static tutti_status check_choices(tutti_comm *made, const tutti_config *config) {
    tutti_status status;
    TRY(settings_load(config, &made->settings));
    TRY(profile_load(&made->tuned.profile));
    TRY(routes_check_names(&made->routes, made->settings.transports));
    if (made->creation.device < TUTTI_ANY_GPU)
        return FAIL(TUTTI_ERR_NO_DEVICE,
                    "device %d does not exist; use a CUDA ordinal, TUTTI_ANY_GPU or TUTTI_HOST",
                    made->creation.device);
done:
    return status;
}

/* A rank's own choices may be bad on that rank alone. It still joins, so that the peers fail with
   its reason and do not wait for it. */
static void note_choices(tutti_comm *made, int device, const tutti_config *config) {
    made->creation.device = device;
    made->creation.error = error_of(check_choices(made, config));
}

static tutti_status create_now(tutti_comm *made, tutti_comm **comm) {
    tutti_status status = comm_create(made);
    if (status == TUTTI_OK && made->creation.color >= 0)
        *comm = made;
    else
        comm_destroy(made);
    return status;
}

static tutti_status create_now_or_later(tutti_comm *made, tutti_comm **comm) {
    if (!group_is_open() && !made->settings.nonblocking)
        return create_now(made, comm);
    *comm = made->creation.color >= 0 ? made : NULL;
    if (group_is_open())
        group_add_creation(made);
    else
        comm_create_in_background(made);
    return *comm ? TUTTI_IN_PROGRESS : TUTTI_OK;
}

tutti_status tutti_comm_create(const tutti_id *id, int rank, int size, int device,
                               const tutti_config *config, tutti_comm **comm) {
    return tutti_comm_join_with_transport(id, rank, size, NULL, device, config, comm);
}

tutti_status tutti_comm_join_with_transport(const tutti_id *id, int rank, int size,
                                            const tutti_transport *transport, int device,
                                            const tutti_config *config, tutti_comm **comm) {
    tutti_status status;
    tutti_comm *made;
    struct job_id job;
    struct plugin *attached = NULL;
    TRY(API_CLEAR_RESULT(comm, "communicator"));
    TRY(transport ? plugin_attach(transport, &attached) : TUTTI_OK);
    TRY(check_rank_and_size(rank, size));
    TRY(id_read(id, &job));
    TRY(comm_new(&made));
    made->rank = rank;
    made->size = size;
    made->creation.id = job;
    made->routes.attached = plugin_hold(attached);
    note_choices(made, device, config);
    status = create_now_or_later(made, comm);
done:
    plugin_drop(attached);
    return group_note(status);
}

tutti_status tutti_comm_create_bootstrap(const tutti_bootstrap *bootstrap, int device,
                                         const tutti_config *config, tutti_comm **comm) {
    return tutti_comm_create_with_transport(bootstrap, NULL, device, config, comm);
}

ASSERT_NOT_GROWN(tutti_bootstrap, allgather);

tutti_status tutti_comm_create_with_transport(const tutti_bootstrap *bootstrap,
                                              const tutti_transport *transport, int device,
                                              const tutti_config *config, tutti_comm **comm) {
    tutti_status status;
    tutti_comm *made = NULL;
    TRY(API_CLEAR_RESULT(comm, "communicator"));
    if (!bootstrap || bootstrap->size < sizeof *bootstrap || !bootstrap->allgather)
        return FAIL(TUTTI_ERR_ARGUMENT, "the bootstrap is NULL, or lacks its size or allgather");
    TRY(comm_new(&made));
    if (transport)
        TRY(plugin_attach(transport, &made->routes.attached));
    TRY(check_rank_and_size(bootstrap->rank, bootstrap->ranks));
    made->rank = bootstrap->rank;
    made->size = bootstrap->ranks;
    note_choices(made, device, config);
    made->creation.bootstrap = bootstrap;
    return create_now(made, comm);
done:
    if (made)
        comm_destroy(made);
    return status;
}

static tutti_status new_child(tutti_comm *parent, const char *name, const tutti_config *config,
                              struct plugin *attached, tutti_comm **made) {
    if (comm_is_unlinked(parent))
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "tutti_comm_%s: the nodes have no TCP link; set TUTTI_SOCKET_IFNAME to an "
                    "interface that joins them, or create each part as its parent was created",
                    name);
    tutti_status status = comm_new(made);
    if (status != TUTTI_OK)
        return status;
    tutti_comm *child = *made;
    child->creation.device = parent->device->ordinal;
    child->settings = parent->settings;
    child->routes.attached = plugin_hold(attached);
    if (config)
        note_choices(child, parent->device->ordinal, config);
    else
        child->creation.error = error_of(tuning_inherit(child, parent));
    child->creation.sharers = parent->device->sharers;
    child->creation.parent = parent;
    atomic_fetch_add(&parent->unfinished_children, 1);
    return TUTTI_OK;
}

static tutti_status start_split(tutti_comm *parent, tutti_comm *child, tutti_comm **comm) {
    comm_begin_split(child);
    call_log_begin(parent->monitor.log, BLOCKED_IN_SPLIT);
    tutti_status status = create_now_or_later(child, comm);
    call_log_block(parent->monitor.log, NOT_BLOCKED);
    return status;
}

tutti_status tutti_comm_split(tutti_comm *parent, int color, int key, const tutti_config *config,
                              tutti_comm **comm) {
    tutti_status status;
    tutti_comm *child;
    TRY(API_CLEAR_RESULT(comm, "communicator"));
    TRY(api_check_handle(parent, "comm_split"));
    if (parent->local)
        return group_note(api_split_local(parent, color, config, comm));
    TRY(comm_status(parent));
    status = new_child(parent, "split", config, parent->routes.attached, &child);
    TRY(status_is_shortage(status) ? split_refuse(parent) : status);
    child->creation.color = color;
    child->creation.key = key;
    status = start_split(parent, child, comm);
done:
    return group_note(status);
}

static tutti_status check_growth(tutti_comm *child, const tutti_id *id) {
    int old_size = child->creation.parent->size;
    tutti_status status;
    TRY(error_raise(&child->creation.error));
    if (child->size <= old_size)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "tutti_comm_grow: the size is %d, but must count the %d present ranks and the "
                    "new ones",
                    child->size, old_size);
    TRY(check_rank_and_size(child->rank, child->size));
    TRY(id ? id_read(id, &child->creation.id) : TUTTI_OK);
done:
    return status;
}

tutti_status tutti_comm_grow(tutti_comm *parent, const tutti_id *id, int size,
                             const tutti_config *config, tutti_comm **comm) {
    return tutti_comm_grow_with_transport(parent, id, size, NULL, config, comm);
}

tutti_status tutti_comm_grow_with_transport(tutti_comm *parent, const tutti_id *id, int size,
                                            const tutti_transport *transport,
                                            const tutti_config *config, tutti_comm **comm) {
    tutti_status status;
    tutti_comm *child;
    struct plugin *attached = NULL;
    TRY(API_CLEAR_RESULT(comm, "communicator"));
    TRY(transport ? plugin_attach(transport, &attached) : TUTTI_OK);
    TRY(api_check_comm(parent, "comm_grow"));
    TRY(comm_status(parent));
    status = new_child(parent, "grow", config, attached, &child);
    TRY(status_is_shortage(status) ? split_refuse(parent) : status);
    child->rank = parent->rank;
    child->size = size;
    child->creation.grows = true;
    child->creation.error = error_of(check_growth(child, id));
    status = start_split(parent, child, comm);
done:
    plugin_drop(attached);
    return group_note(status);
}

static tutti_status check_list(const tutti_comm *parent, const int *exclude, int count) {
    if (count < 0 || (count > 0 && !exclude))
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_shrink: the list has a count of %d%s", count,
                    count > 0 ? ", but is NULL" : "");
    for (const int *rank = exclude; count-- > 0; rank++) {
        if (*rank < 0 || *rank >= parent->size)
            return FAIL(TUTTI_ERR_RANK, "tutti_comm_shrink: rank %d is outside 0 to %d", *rank,
                        parent->size - 1);
    }
    return TUTTI_OK;
}

/* This node's ranks in the list. */
static struct rank_set local_ranks_in(const tutti_comm *parent, const int *exclude, int count) {
    const struct layout *layout = &parent->layout;
    struct rank_set ranks = {0};
    for (const int *rank = exclude; count-- > 0; rank++)
        if (layout->node_of[*rank] == layout->node)
            rank_set_add(&ranks, layout->local_rank_of[*rank]);
    return ranks;
}

static tutti_status list_member_states(const tutti_comm *parent, const int *exclude, int count,
                                       unsigned char **member_states) {
    *member_states = calloc((size_t)parent->size, sizeof **member_states);
    if (!*member_states)
        return error_from_errno("allocate the list of ranks");
    for (const int *rank = exclude; count-- > 0; rank++)
        (*member_states)[*rank] = MEMBER_EXCLUDED;
    return TUTTI_OK;
}

static tutti_status shrink_rank(tutti_comm *parent, const int *exclude, int count,
                                const tutti_config *config, tutti_comm **comm) {
    tutti_comm *child;
    unsigned char *member_states;
    struct rank_set excluded = local_ranks_in(parent, exclude, count);
    if (rank_set_has(&excluded, parent->layout.local_rank))
        return TUTTI_OK;
    if (atomic_load(&parent->is_shrinking))
        return FAIL(TUTTI_ERR_USAGE, "tutti_comm_shrink: this rank's last shrink of the "
                                     "communicator has not finished; wait for it first");
    tutti_status status = list_member_states(parent, exclude, count, &member_states);
    if (status == TUTTI_OK)
        status = new_child(parent, "shrink", config, parent->routes.attached, &child);
    if (status != TUTTI_OK) {
        free(member_states);
        return status_is_shortage(status) ? shrink_refuse(parent, excluded, status) : status;
    }
    atomic_store(&parent->is_shrinking, true);
    child->creation.parents_aborts = atomic_load(&parent->aborts);
    child->creation.member_states = member_states;
    return create_now_or_later(child, comm);
}

tutti_status tutti_comm_shrink(tutti_comm *parent, const int *exclude, int count,
                               const tutti_config *config, tutti_comm **comm) {
    tutti_status status;
    unsigned char *member_states = NULL;
    TRY(API_CLEAR_RESULT(comm, "communicator"));
    TRY(api_check_handle(parent, "comm_shrink"));
    TRY(check_list(parent, exclude, count));
    if (parent->local) {
        TRY(list_member_states(parent, exclude, count, &member_states));
        status = api_shrink_local(parent, member_states, config, comm);
    } else {
        status = shrink_rank(parent, exclude, count, config, comm);
    }
done:
    free(member_states);
    return group_note(status);
}
