/* The path of a call: journal, route, submit. It allocates nothing and takes no lock. */
#include "base/clock.h"
#include "core/comm.h"

static tutti_status resolve_pointers(struct device *device, struct call *call, size_t send_bytes,
                                     size_t recv_bytes) {
    tutti_status status = TUTTI_OK;
    void *send = (void *)call->send;
    if (send_bytes > 0)
        TRY(device->ops->resolve(device, &send, send_bytes, "send", call->stream));
    if (recv_bytes > 0)
        TRY(device->ops->resolve(device, &call->recv, recv_bytes, "recv", call->stream));
    call->send = send;
done:
    return status;
}

static tutti_status enqueue(tutti_comm *comm, struct call *call, size_t send_bytes,
                            size_t recv_bytes) {
    struct device *device = comm->device;
    struct device_scope scope;
    tutti_status status = device->ops->enter(device, false, &scope);
    if (status != TUTTI_OK)
        return status;
    TRY(resolve_pointers(device, call, send_bytes, recv_bytes));
    TRY(device->ops->queue_begin(device, call->stream));
    call->hash = journal_record(&comm->monitor.board->seats[comm->rank].journal, &call->signature);
    const struct route *route = routes_choose(&comm->routes, call);
    TRY(route->transport->submit(route->state, call));
    TRY(device->ops->queue_end(device, call->stream));
done:
    device->ops->leave(device, &scope);
    return status;
}

/* A fault on the watch, or a peer's failure, says more than the status that it led to. */
static tutti_status settle(tutti_comm *comm, tutti_status status) {
    if (!tutti_status_is_fatal(status))
        return status;
    tutti_status known = monitor_status(&comm->monitor);
    return known != TUTTI_OK ? known : monitor_fail(&comm->monitor, status);
}

tutti_status comm_submit(tutti_comm *comm, struct call *call, size_t send_bytes,
                         size_t recv_bytes) {
    tutti_status status = monitor_status(&comm->monitor);
    return status != TUTTI_OK ? status : settle(comm, enqueue(comm, call, send_bytes, recv_bytes));
}

tutti_status comm_wait(tutti_comm *comm) {
    struct device *device = comm->device;
    struct device_scope scope;
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status != TUTTI_OK)
        return settle(comm, status);
    for (int64_t start = clock_now();
         monitor_status(&comm->monitor) == TUTTI_OK &&
         (status = device->ops->queue_poll(device)) == TUTTI_IN_PROGRESS;)
        clock_back_off(start);
    device->ops->leave(device, &scope);
    if (status != TUTTI_OK && status != TUTTI_IN_PROGRESS)
        return settle(comm, status);
    return monitor_status(&comm->monitor);
}
