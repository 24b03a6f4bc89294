/* The public functions on requests. */
#include "core/request/request.h"

#include "api/api.h"

static tutti_status check_transfer(const tutti_comm *comm, const tutti_transfer *given,
                                   struct transfer *transfer) {
    bool takes_any = !given->sends && given->peer == TUTTI_ANY_SOURCE;
    struct call call = {.signature = {given->sends ? SEND : RECV, given->type,
                                      .root = takes_any ? comm->rank : given->peer,
                                      .count = given->count, .tag = (uint32_t)given->tag},
                        .send = given->sends ? given->data : NULL,
                        .recv = given->sends ? NULL : given->data};
    tutti_status status;
    TRY(api_check_signature(comm, &call));
    TRY(api_check_layout(comm, &call, (struct share_arrays){0}, (struct share_arrays){0}, NULL));
    transfer->signature = call.signature;
    transfer->signature.root = given->peer;
    transfer->data = given->data;
    transfer->bytes = call.bytes;
done:
    return status;
}

static tutti_status prepare(tutti_comm *comm, const tutti_transfer *transfers, size_t count,
                            tutti_request **request) {
    tutti_status status;
    if (comm->device->ordinal != TUTTI_HOST)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "requests take host memory; use tutti_send_tagged");
    if (atomic_load(&comm->has_ordered_transfers))
        return FAIL(TUTTI_ERR_USAGE, "the communicator carries tutti_send and tutti_recv, and so "
                                     "no requests");
    if (!transfers && count > 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "transfers is NULL");
    TRY(request_new(count, request));
    for (size_t i = 0; i < count; i++)
        TRY(check_transfer(comm, &transfers[i], &(*request)->transfers[i]));
    TRY(requests_open(comm));
done:
    return status;
}

tutti_status tutti_request_start(tutti_comm *comm, const tutti_transfer *transfers, size_t count,
                                 void (*done)(void *), void *argument, tutti_request **request) {
    tutti_status status;
    tutti_request *made = NULL;
    TRY(API_CLEAR_RESULT(request, "request"));
    TRY(api_check_comm(comm, "request_start"));
    TRY(monitor_status(&comm->monitor));
    if ((status = prepare(comm, transfers, count, &made)) == TUTTI_OK) {
        made->done = done;
        made->argument = argument;
        /* Before it starts, since `done` may read it. */
        *request = made;
        status = requests_start(atomic_load(&comm->requests), made);
    }
    if (status != TUTTI_OK) {
        *request = NULL;
        tutti_request_destroy(made);
        return FAIL(status, "tutti_request_start on rank %d: %s", comm->rank, tutti_last_error());
    }
done:
    return status;
}

tutti_status tutti_request_set_timeout(tutti_request *request, int64_t timeout_ms) {
    if (!request || timeout_ms < 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_request_set_timeout: %s",
                    request ? "the timeout is negative" : "the request is NULL");
    request_set_timeout(request, timeout_ms);
    return TUTTI_OK;
}

tutti_status tutti_request_wait(tutti_request *request) {
    return request ? request_wait(request)
                   : FAIL(TUTTI_ERR_ARGUMENT, "tutti_request_wait: the request is NULL");
}

int tutti_request_peer(const tutti_request *request, size_t index) {
    return request && index < request->count && request_has_ended(request)
               ? request->transfers[index].signature.root
               : -1;
}

void tutti_request_destroy(tutti_request *request) {
    if (request)
        request_release(request);
}
