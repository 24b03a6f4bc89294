/* Makes, folds and announces verdicts. */
#include "control/meet/verdict.h"

#include <stdio.h>
#include <string.h>

struct verdict verdict_of(int rank, tutti_status status) {
    struct verdict verdict = {.status = (int32_t)status, .rank = rank};
    if (status != TUTTI_OK)
        snprintf(verdict.reason, sizeof verdict.reason, "%s", tutti_last_error());
    return verdict;
}

void verdict_fold(void *into, const void *from, size_t bytes) {
    struct verdict *held = into;
    const struct verdict *other = from;
    if (other->status != TUTTI_OK && (held->status == TUTTI_OK || other->rank < held->rank))
        *held = *other;
}

/* As the outcome of an earlier vote does. */
static bool names_a_rank(const char *reason) {
    const size_t start = strlen("rank ");
    return strncmp(reason, "rank ", start) == 0 &&
           reason[start + strspn(reason + start, "0123456789")] == ':';
}

tutti_status verdict_announce(const struct verdict *verdict) {
    char reason[ERROR_TEXT_SIZE];
    tutti_status status = (tutti_status)verdict->status;
    if (status == TUTTI_OK)
        return TUTTI_OK;
    snprintf(reason, sizeof reason, "%.*s", ERROR_TEXT_SIZE - 1, verdict->reason);
    return names_a_rank(reason) ? FAIL(status, "%s", reason)
                                : FAIL(status, "rank %d: %s", verdict->rank, reason);
}
