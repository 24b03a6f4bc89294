/* A communicator's failure as data. */
#include <tutti/failure.h>

#include "api/api.h"
#include "base/numbers.h"
#include "core/local.h"

static tutti_failure failure_of(tutti_comm *comm) {
    const struct monitor *monitor = &comm->monitor;
    tutti_failure failure = {.status = comm_status(comm), .reason = ""};
    if (failure.status == TUTTI_OK || failure.status == TUTTI_IN_PROGRESS)
        return failure;
    if (!comm_is_ready(comm)) {
        failure.reason = comm->creation.error.text;
        return failure;
    }
    return (tutti_failure){.status = failure.status,
                           .rank_count = monitor->blame.count,
                           .ranks = monitor->blame.ranks,
                           .call = monitor->blame.call,
                           .reason = monitor->error.text};
}

ASSERT_NOT_GROWN(tutti_failure, reason);

tutti_status tutti_comm_failure(tutti_comm *comm, tutti_failure *failure) {
    if (!comm || !failure)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_failure: %s is NULL",
                    comm ? "`failure`" : "the communicator");
    if (failure->size < sizeof *failure)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "tutti_comm_failure: `failure` has no size; start from TUTTI_FAILURE_INIT");
    tutti_failure found = failure_of(comm_member(comm, 0));
    for (int i = 1; i < comm_member_count(comm) && found.status == TUTTI_OK; i++)
        found = failure_of(comm_member(comm, i));
    found.size = failure->size;
    *failure = found;
    return TUTTI_OK;
}

bool tutti_comm_has_failed_call(const tutti_comm *comm) {
    for (int i = 0; comm && comm_is_ready(comm) && i < comm_member_count(comm); i++)
        if (__atomic_load_n(&comm_member(comm, i)->abort_page->stream_failed, __ATOMIC_ACQUIRE))
            return true;
    return false;
}

tutti_status tutti_comm_failure_word(tutti_comm *comm, const volatile uint32_t **word) {
    if (!word)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_failure_word: `word` is NULL");
    tutti_status status = api_check_comm(comm, "comm_failure_word");
    *word = status == TUTTI_OK ? &comm->abort_page->failed : NULL;
    return status;
}
