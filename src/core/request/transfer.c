/* A transfer's start and end, as its request, the call log, the status page and the trace see them.
 */
#include "core/observe/observer.h"
#include "core/observe/trace.h"
#include "core/request/protocol.h"

/* Each takes a row of the trace while it lasts. Others show only their end. */
enum { MAX_TRACED = 16, UNTRACED = -1 };

static int begin_slice(struct trace *trace, const struct transfer *transfer) {
    return trace_begin(trace, &(struct call){transfer->signature, .send_bytes = transfer->bytes});
}

/* It stays out of the call log's counts, which assume that transfers match in order. */
void transfer_begin(struct requests *requests, struct transfer *transfer) {
    struct trace *trace = requests->comm->observer.trace;
    call_log_note(requests->comm->monitor.log, &transfer->signature);
    observer_count(requests->comm, transfer->signature.kind, transfer->bytes);
    bool is_traced = trace && requests->traced < MAX_TRACED;
    transfer->trace_row = is_traced ? begin_slice(trace, transfer) : UNTRACED;
    requests->traced += is_traced;
}

void transfer_end(struct requests *requests, struct transfer *transfer, tutti_status status) {
    tutti_request *request = transfer->request;
    struct trace *trace = requests->comm->observer.trace;
    bool is_traced = transfer->trace_row != UNTRACED;
    requests->traced -= is_traced;
    if (trace)
        trace_end(trace, is_traced ? transfer->trace_row : begin_slice(trace, transfer), status);
    transfer->has_ended = true;
    request->idle_since = 0;
    request_note(request, status);
    if (--request->unended > 0)
        return;
    int64_t awaited_since = atomic_load(&request->awaited_since);
    if (awaited_since)
        wait_total_add(&requests->comm->abort_page->waited, awaited_since, clock_now());
    TAILQ_REMOVE(&requests->under_way, request, link);
    request_end(request);
}
