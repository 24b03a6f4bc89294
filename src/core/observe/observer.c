/* Gives a rank its entry in the status page, its trace and its NVTX ranges. */
#include "core/observe/observer.h"

#include "core/observe/trace.h"
#include "device/nvtx.h"

static void identify(const tutti_comm *comm, struct status_identity *identity) {
    *identity =
        (struct status_identity){comm->observer.key, .rank = comm->rank, .size = comm->size};
    memcpy(identity->name, comm->settings.name, sizeof identity->name);
}

void observer_open(tutti_comm *comm) {
    struct status_identity identity;
    identify(comm, &identity);
    comm->observer.entry = status_entry_take(&identity);
    comm->observer.key = identity.key;
}

tutti_status observer_start(tutti_comm *comm) {
    struct observer *observer = &comm->observer;
    struct status_identity identity;
    if (!observer->entry)
        return FAIL(TUTTI_ERR_NO_MEMORY, "could not allocate a rank's totals");
    identify(comm, &identity);
    identity.tag = observer_tag(comm);
    identity.nodes = comm->layout.nodes;
    identity.local_size = comm->layout.local_size;
    memcpy(identity.device, comm->device->name, sizeof identity.device);
    for (int local = 0; local < identity.local_size; local++) {
        int rank = layout_global_rank(&comm->layout, local);
        identity.peers[local] =
            (struct status_peer){comm->members[rank].status_key, rank, comm->members[rank].pid};
    }
    seqlock_write(observer->entry->identity, &identity,
                  (size_t)((char *)&identity.peers[identity.local_size] - (char *)&identity));

    tutti_status status = trace_open(comm, &observer->trace);
    observer->has_ranges = comm->device->ordinal != TUTTI_HOST && nvtx_is_enabled();
    observer->is_watched = observer->trace || observer->has_ranges;
    return status;
}

void observer_close(tutti_comm *comm) {
    trace_close(comm->observer.trace);
    status_entry_return(comm->observer.entry);
    comm->observer = (struct observer){0};
}

static void begin_range(const struct call *calls, size_t count) {
    char name[256];
    struct text text = text_over(name, sizeof name);
    if (count > 1)
        text_add(&text, "group of %zu: ", count);
    for (size_t i = 0; i < count && text.length < sizeof name; i++) {
        text_add(&text, "%s", i > 0 ? ", " : "");
        text_add_call(&text, &calls[i].signature);
    }
    nvtx_push(name);
}

tutti_status observer_submit_watched(const tutti_comm *comm, const struct call *calls, size_t count,
                                     tutti_stream stream) {
    const struct observer *observer = &comm->observer;
    if (observer->has_ranges)
        begin_range(calls, count);
    tutti_status status = observer->trace ? trace_submit(observer->trace, calls, count, stream)
                                          : routes_submit(&comm->routes, calls, count, stream);
    if (observer->has_ranges)
        nvtx_pop();
    return status;
}
