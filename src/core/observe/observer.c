/* Gives a rank its entry in the status page, its trace and its NVTX ranges. */
#include "core/observe/observer.h"

#include "core/observe/trace.h"
#include "device/nvtx.h"

static void identify(const tutti_comm *comm, struct status_identity *identity) {
    *identity = (struct status_identity){comm->observer.key, .rank = comm->rank, .size = comm->size,
                                         .root_rank = comm->observer.summary.root_rank};
    memcpy(identity->name, comm->settings.name, sizeof identity->name);
}

void observer_open(tutti_comm *comm) {
    struct status_identity identity;
    summary_open(comm);
    identify(comm, &identity);
    comm->observer.entry = status_entry_take(&identity);
    comm->observer.key = identity.key;
    comm->observer.summary.page = status_page_of(comm->observer.entry);
}

tutti_status observer_start(tutti_comm *comm) {
    struct observer *observer = &comm->observer;
    struct status_identity identity;
    if (!observer->entry)
        return FAIL(TUTTI_ERR_NO_MEMORY, "could not allocate a rank's totals");
    identify(comm, &identity);
    identity.tag = observer_tag(comm);
    identity.node = comm->layout.node;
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

    summary_start(comm);

    tutti_status status = trace_open(comm, &observer->trace);
    observer->has_ranges = comm->device->ordinal != TUTTI_HOST && nvtx_is_enabled();
    observer->is_watched = observer->trace || observer->has_ranges;
    return status;
}

void observer_close(tutti_comm *comm) {
    observer_latest = NULL; /* the next communicator may have this address */
    summary_close(comm);
    trace_close(comm->observer.trace);
    status_entry_return(comm->observer.entry);
    comm->observer = (struct observer){0};
}

static tutti_comm *comm_of(const struct monitor *monitor) {
    return (tutti_comm *)((char *)monitor - offsetof(tutti_comm, monitor));
}

static void end_round(const struct monitor *monitor) {
    struct status_waits report = status_waits_of(monitor);
    seqlock_write(comm_of(monitor)->observer.entry->report, &report, sizeof report);
    summary_round(comm_of(monitor), &report);
}

static struct phrase name_global_ranks(const struct monitor *monitor, struct blame blame) {
    return summary_name_global_ranks(comm_of(monitor), blame);
}

const struct monitor_hooks observer_hooks = {end_round, name_global_ranks};

_Thread_local const tutti_comm *observer_latest;

void observer_take_turn(tutti_comm *comm) {
    static _Atomic uint64_t turns;
    observer_latest = comm;
    atomic_store_explicit(&comm->observer.turn, ++turns, memory_order_relaxed);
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
