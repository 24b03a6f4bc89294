/* A request's handle, which the caller and the progress thread share. */
#include "core/request/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/futex.h"

enum { UNDER_WAY, AWAITED, ENDED };

tutti_status request_new(size_t count, tutti_request **request) {
    bool fits = count < PTRDIFF_MAX / 2 / sizeof(struct transfer);
    *request = fits ? calloc(1, sizeof **request + count * sizeof(struct transfer)) : NULL;
    if (!*request)
        return FAIL(TUTTI_ERR_NO_MEMORY, "could not allocate a request of %zu transfers", count);
    (*request)->count = (*request)->unended = count;
    for (size_t i = 0; i < count; i++)
        (*request)->transfers[i].request = *request;
    atomic_init(&(*request)->holders, 1);
    return TUTTI_OK;
}

void request_set_timeout(tutti_request *request, int64_t timeout_ms) {
    if (atomic_compare_exchange_strong(&request->timeout_ms, &(int64_t){0},
                                       timeout_ms > 0 ? timeout_ms : -1))
        atomic_store(&request->awaited_since, clock_now());
}

bool request_has_ended(const tutti_request *request) {
    return atomic_load(&request->state) == ENDED;
}

tutti_status request_wait(tutti_request *request) {
    request_set_timeout(request, 0);
    while (!request_has_ended(request)) {
        if (request->process != getpid())
            return FAIL(TUTTI_ERR_USAGE, "a forked process cannot wait for its parent's request");
        atomic_compare_exchange_strong(&request->state, &(uint32_t){UNDER_WAY}, AWAITED);
        futex_wait(&request->state, AWAITED, SECOND);
    }
    if (request->status == TUTTI_OK)
        return TUTTI_OK;
    return FAIL(request->status, "%s", request->reason ? request->reason : "a request failed");
}

void request_note(tutti_request *request, tutti_status status) {
    if (status == TUTTI_OK || request->status != TUTTI_OK)
        return;
    request->status = status;
    request->reason = strdup(tutti_last_error());
}

void request_end(tutti_request *request) {
    if (atomic_exchange(&request->state, ENDED) == AWAITED)
        futex_wake_all(&request->state);
    if (request->done)
        request->done(request->argument);
    request_release(request);
}

void request_release(tutti_request *request) {
    if (atomic_fetch_sub(&request->holders, 1) > 1)
        return;
    free(request->reason);
    free(request);
}
