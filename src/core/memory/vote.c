/* The vote that ends an allocation. */
#include "core/memory/vote.h"

#include "base/numbers.h"
#include "control/health/monitor.h"

tutti_status allocation_begin(tutti_comm *comm, const char *what) {
    tutti_status status = monitor_status(&comm->monitor);
    comm->oob.what = what;
    comm->oob.timeout_ms = comm->settings.timeout_ms;
    if (status == TUTTI_OK)
        call_log_begin(comm->monitor.log, BLOCKED_IN_ALLOCATION);
    return status;
}

tutti_status allocation_end(tutti_comm *comm, tutti_status status, const char *what) {
    struct oob *oob = &comm->oob;
    if (comm->layout.nodes > 1 && !tutti_status_is_fatal(status))
        status = oob_agree(oob, OOB_ALL, status, what, NULL, NULL, 0);
    struct timed_out_wait wait = {BLOCKED_IN_ALLOCATION, 0, oob->late_rank, oob->timeout_ms, what};
    bool is_fatal = tutti_status_is_fatal(status);
    if (oob->error.status == TUTTI_ERR_TIMEOUT)
        status = diagnose_timeout(&comm->monitor, wait);
    else if (is_fatal || oob->error.status != TUTTI_OK)
        status = monitor_fail(&comm->monitor, is_fatal ? status : TUTTI_ERR_SYSTEM);
    call_log_block(comm->monitor.log, NOT_BLOCKED);
    return status;
}

/* Sums in place, on a page that the device and the host both see. It needs no check of the
   pointers, which would take the heap's lock. */
static tutti_status sum_on_page(tutti_comm *comm, char *data, size_t bytes, void *page) {
    enum { PAGE_BYTES = 4096 };
    tutti_status status = TUTTI_OK;
    for (size_t at = 0, piece; at < bytes; at += piece) {
        piece = min_size(bytes - at, PAGE_BYTES);
        struct call call = {{ALLREDUCE, TUTTI_U8, TUTTI_SUM, .count = piece}, .bytes = piece};
        call.send = call.recv = page;
        call.send_bytes = call.recv_bytes = piece;
        memcpy(page, data + at, piece);
        TRY(comm_submit(comm, &call, 1));
        TRY(comm_wait(comm));
        memcpy(data + at, page, piece);
    }
done:
    comm_drain(comm);
    return status;
}

static tutti_status allgather_by_sum(void *context, const void *mine, void *all, size_t bytes,
                                     int64_t timeout_ms) {
    tutti_comm *comm = context;
    struct device *device = comm->device;
    struct device_scope scope;
    void *page;
    memset(all, 0, (size_t)comm->size * bytes);
    memcpy((char *)all + (size_t)comm->rank * bytes, mine, bytes);
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status != TUTTI_OK)
        return status;
    if ((status = device->ops->block_alloc(device, BLOCK_HOST_PAGE, &page)) == TUTTI_OK) {
        status = sum_on_page(comm, all, (size_t)comm->size * bytes, page);
        device->ops->block_free(device, BLOCK_HOST_PAGE, page);
    }
    device->ops->leave(device, &scope);
    return status;
}

void allocation_use_data_path(tutti_comm *comm) {
    comm->oob.bootstrap.context = comm;
    comm->oob.bootstrap.allgather = allgather_by_sum;
}
