/* Gives a rank its page in the ledger, its trace and its NVTX ranges. */
#include "core/observe/observer.h"

#include "core/observe/trace.h"
#include "device/nvtx.h"

static void identify(const tutti_comm *comm, struct ledger_identity *identity) {
    *identity =
        (struct ledger_identity){comm->observer.key, .rank = comm->rank, .size = comm->size};
    memcpy(identity->name, comm->settings.name, sizeof identity->name);
}

void observer_open(tutti_comm *comm) {
    struct ledger_identity identity;
    identify(comm, &identity);
    comm->observer.page = ledger_take(&identity);
    comm->observer.key = identity.key;
}

tutti_status observer_start(tutti_comm *comm) {
    struct observer *observer = &comm->observer;
    struct ledger_identity identity;
    if (!observer->page)
        return FAIL(TUTTI_ERR_NO_MEMORY, "could not allocate a rank's totals");
    identify(comm, &identity);
    identity.tag = observer_tag(comm);
    identity.nodes = comm->layout.nodes;
    identity.places = comm->layout.local_size;
    memcpy(identity.device, comm->device->name, sizeof identity.device);
    for (int place = 0; place < identity.places; place++) {
        int rank = layout_global_rank(&comm->layout, place);
        identity.neighbours[place] = (struct ledger_neighbour){comm->members[rank].ledger_key, rank,
                                                               comm->members[rank].pid};
    }
    seqlock_write(observer->page->identity, &identity, sizeof identity);
    comm->monitor.page = observer->page;

    tutti_status status = trace_open(comm, &observer->trace);
    observer->has_ranges = comm->device->ordinal != TUTTI_HOST && nvtx_is_enabled();
    observer->is_watched = observer->trace || observer->has_ranges;
    return status;
}

void observer_close(tutti_comm *comm) {
    trace_close(comm->observer.trace);
    ledger_return(comm->observer.page);
    comm->observer = (struct observer){0};
}

void text_add_call(struct text *text, const struct signature *call) {
    bool is_transfer = call->kind == SEND || call->kind == RECV;
    if (is_transfer)
        text_add(text, "%s(", collectives[call->kind].name);
    signature_describe(call, NULL, text);
    if (is_transfer)
        text_add(text, ", peer %d)", call->root);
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
