/* Makes, folds and announces verdicts. */
#include "control/meet/verdict.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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

/* A communicator's failure starts with the communicator's name, if it has one. */
int verdict_rank_in(const char *reason) {
    const char *named = strncmp(reason, "communicator \"", strlen("communicator \"")) == 0
                            ? strstr(reason, "\": ")
                            : NULL;
    reason = named ? named + strlen("\": ") : reason;
    if (strncmp(reason, "rank ", strlen("rank ")) != 0)
        return -1;
    char *end;
    long rank = strtol(reason + strlen("rank "), &end, 10);
    return *end == ':' && rank >= 0 && rank <= INT_MAX ? (int)rank : -1;
}

tutti_status verdict_attribute(int rank, tutti_status status) {
    if (!status_is_shortage(status))
        return status;
    struct verdict verdict = verdict_of(rank, status);
    return verdict_announce(&verdict);
}

tutti_status verdict_announce(const struct verdict *verdict) {
    char reason[ERROR_TEXT_SIZE];
    tutti_status status = (tutti_status)verdict->status;
    if (status == TUTTI_OK)
        return TUTTI_OK;
    snprintf(reason, sizeof reason, "%.*s", ERROR_TEXT_SIZE - 1, verdict->reason);
    return verdict_rank_in(reason) >= 0 ? FAIL(status, "%s", reason)
                                        : FAIL(status, "rank %d: %s", verdict->rank, reason);
}
