/* The public functions on a communicator that exists. */
#include <stdlib.h>

#include "api/api.h"
#include "core/local.h"

static tutti_status refuse_null(const char *name) {
    return FAIL(TUTTI_ERR_ARGUMENT, "tutti_%s: the communicator is NULL", name);
}

tutti_status api_check_handle(const tutti_comm *comm, const char *name) {
    if (!comm)
        return refuse_null(name);
    tutti_status status = atomic_load_explicit(&comm->creation.status, memory_order_acquire);
    if (status == TUTTI_IN_PROGRESS)
        return FAIL(TUTTI_ERR_USAGE,
                    "tutti_%s: the communicator is still being created; call tutti_comm_wait first",
                    name);
    return status == TUTTI_OK ? TUTTI_OK : error_raise(&comm->creation.error);
}

tutti_status api_check_comm(const tutti_comm *comm, const char *name) {
    if (comm && comm->local)
        return FAIL(TUTTI_ERR_USAGE,
                    "tutti_%s takes one rank's handle, but this one drives all %d ranks; use "
                    "tutti_comm_member, or the buffer calls",
                    name, comm->size);
    return api_check_handle(comm, name);
}

tutti_status api_check_healthy(tutti_comm *comm, const char *name) {
    tutti_status status = api_check_handle(comm, name);
    return status == TUTTI_OK ? tutti_comm_status(comm) : status;
}

/* A forked worker may well choose its share of the data by these. */
static bool has_ranks(const tutti_comm *comm) {
    return comm && (comm_is_ready(comm) || comm->creation.was_ready);
}

int tutti_comm_rank(const tutti_comm *comm) {
    return has_ranks(comm) ? comm->rank : -1;
}

int tutti_comm_size(const tutti_comm *comm) {
    return has_ranks(comm) ? comm->size : 0;
}

int tutti_comm_device(const tutti_comm *comm) {
    if (!has_ranks(comm))
        return TUTTI_HOST;
    int ordinal = comm_member(comm, 0)->device->ordinal;
    for (int i = 1; i < comm_member_count(comm); i++)
        if (comm_member(comm, i)->device->ordinal != ordinal)
            return TUTTI_ANY_GPU;
    return ordinal;
}

size_t tutti_config_describe(const tutti_config *config, char *buffer, size_t capacity) {
    struct text text = text_over(buffer, buffer ? capacity : 0);
    struct settings settings;
    tutti_status status = settings_load(config, &settings);
    char *profile = NULL;
    if (status == TUTTI_OK)
        status = profile_load(&profile);
    free(profile);
    settings_describe(&settings, &text);
    if (status != TUTTI_OK)
        text_add(&text, "refused: %s\n", tutti_last_error());
    return text.length;
}

static void describe_nodes(const tutti_comm *comm, struct text *text) {
    const struct layout *layout = &comm->layout;
    for (int node = 0; node < layout->nodes; node++) {
        const int *ranks = layout_ranks(layout, node);
        text_add(text, "node %d: host %s, ", node, comm->members[ranks[0]].host);
        text_add_ranks(text, ranks, layout_local_size(layout, node), TUTTI_MAX_NODE_RANKS);
        text_add(text, "\n");
    }
    if (comm_is_unlinked(comm))
        text_add(text, "the nodes have no TCP link, so only timeouts find a lost one\n");
}

size_t tutti_comm_describe(const tutti_comm *comm, char *buffer, size_t capacity) {
    struct text text = text_over(buffer, buffer ? capacity : 0);
    if (!comm || !comm_is_ready(comm))
        return 0;
    comm = comm_member(comm, 0);
    for (int rank = 0; rank < comm->size; rank++)
        text_add(&text, "rank %d: process %d on %s\n", rank, comm->members[rank].pid,
                 comm->members[rank].device);
    if (comm->layout.nodes > 1)
        describe_nodes(comm, &text);
    if (comm->device->links.slowest != TUTTI_LINK_SAME_GPU)
        text_add(&text, "slowest link between this node's GPUs: %s\n",
                 tutti_link_name(comm->device->links.slowest));
    tuning_describe(comm, &text);
    routes_describe(&comm->routes, &text);
    return text.length;
}

static void add_memory(const tutti_comm *comm, size_t *gpu_bytes, size_t *host_bytes) {
    /* A bound on the abort page's page, and the device's and the transport's state. */
    const size_t small_parts = 64 << 10;
    size_t scratch = routes_scratch_bytes(&comm->routes);
    bool on_host = comm->device->ordinal == TUTTI_HOST;
    *gpu_bytes += on_host ? 0 : scratch;
    *host_bytes += (on_host ? scratch : 0) + sizeof *comm +
                   comm->monitor.peers.bytes / (size_t)comm->layout.local_size +
                   layout_bytes(&comm->layout) + (size_t)comm->size * sizeof *comm->members +
                   small_parts;
    *host_bytes += routes_staging_bytes(&comm->routes);
}

tutti_status tutti_comm_memory(const tutti_comm *comm, size_t *gpu_bytes, size_t *host_bytes) {
    size_t on_gpus = 0, on_host = 0;
    tutti_status status = api_check_handle(comm, "comm_memory");
    if (status != TUTTI_OK)
        return status;
    for (int i = 0; i < comm_member_count(comm); i++)
        add_memory(comm_member(comm, i), &on_gpus, &on_host);
    if (gpu_bytes)
        *gpu_bytes = on_gpus;
    if (host_bytes)
        *host_bytes = on_host;
    return TUTTI_OK;
}

static tutti_status until_failure(tutti_comm *comm, tutti_status (*ask)(tutti_comm *member)) {
    tutti_status status = TUTTI_OK;
    for (int i = 0; i < comm_member_count(comm) && status == TUTTI_OK; i++)
        status = ask(comm_member(comm, i));
    return status;
}

tutti_status tutti_comm_status(tutti_comm *comm) {
    return comm ? until_failure(comm, comm_peek) : refuse_null("comm_status");
}

tutti_status tutti_comm_wait(tutti_comm *comm) {
    if (!comm)
        return refuse_null("comm_wait");
    for (int i = 0; i < comm_member_count(comm); i++)
        if (group_holds(comm_member(comm, i)))
            return FAIL(TUTTI_ERR_USAGE, "tutti_comm_wait: this thread's open group holds calls of "
                                         "the communicator; call tutti_group_end first");
    return until_failure(comm, comm_wait);
}

static bool rank_is_idle(tutti_comm *comm) {
    struct device_scope scope;
    tutti_status status = atomic_load(&comm->creation.status);
    if (status != TUTTI_OK)
        return status != TUTTI_IN_PROGRESS;
    struct device *device = comm->device;
    if (atomic_load(&comm->unfinished_children) > 0)
        return false;
    if (device->ops->enter(device, true, &scope) != TUTTI_OK)
        return true;
    status = device->ops->queue_poll(device);
    device->ops->leave(device, &scope);
    return status != TUTTI_IN_PROGRESS;
}

bool tutti_comm_is_idle(tutti_comm *comm) {
    for (int i = 0; comm && i < comm_member_count(comm); i++)
        if (!rank_is_idle(comm_member(comm, i)))
            return false;
    return true;
}

bool tutti_comm_was_captured(const tutti_comm *comm) {
    for (int i = 0; comm && comm_is_ready(comm) && i < comm_member_count(comm); i++)
        if (LOG_GET(comm_member(comm, i)->monitor.log->captured_from))
            return true;
    return false;
}

tutti_status tutti_comm_set_timeout(tutti_comm *comm, int64_t timeout_ms) {
    tutti_status status;
    TRY(api_check_handle(comm, "comm_set_timeout"));
    if (timeout_ms <= 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_set_timeout: the timeout is not positive");

    for (int i = 0; i < comm_member_count(comm); i++) {
        tutti_comm *member = comm_member(comm, i);
        settings_set_timeout(&member->settings, timeout_ms);
        settings_set_timeout(&member->tuned.settings, timeout_ms); /* which the transports read */
    }
done:
    return status;
}

void tutti_comm_abort(tutti_comm *comm) {
    for (int i = 0; comm && i < comm_member_count(comm); i++)
        comm_abort(comm_member(comm, i));
}

static void destroy_rank(tutti_comm *comm) {
    tutti_device *device = comm->shared_device;
    comm_destroy(comm);
    tutti_device_close(device);
}

void tutti_comm_destroy(tutti_comm *comm) {
    if (!comm || comm->worker || comm->creation.is_inherited)
        return;
    for (int i = 0; i < comm_member_count(comm); i++)
        group_forget(comm_member(comm, i));
    if (comm->local)
        local_destroy(comm, destroy_rank);
    else
        destroy_rank(comm);
}
