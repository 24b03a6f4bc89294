/* Makes a call that is meant to fail. */
#include "support/fatal.h"

#include <stdio.h>

#include "support/check.h"

struct batch *fatal_prepare(struct rank *rank, const struct call *call) {
    return batch_create(rank, memory_plain(rank->device), call, 1);
}

tutti_status fatal_attempt(const struct rank *rank, const struct batch *batch) {
    const tutti_status status = batch_issue(batch, 0, rank->stream);
    return status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status;
}

void fatal_check_sticky(const struct rank *rank, const struct batch *batch, tutti_status status) {
    char sentence[200];
    snprintf(sentence, sizeof sentence, "%s", tutti_last_error());
    tutti_comm_abort(rank->comm);
    CHECK_STATUS(tutti_id_create(NULL), TUTTI_ERR_ARGUMENT); /* replaces the last error */

    CHECK_STATUS(tutti_comm_status(rank->comm), status);
    CHECK_ERROR_SAYS("%s", sentence);
    CHECK_STATUS(batch_issue(batch, 0, rank->stream), status);
    CHECK_STATUS(tutti_comm_wait(rank->comm), status);
    CHECK_STATUS(tutti_allreduce(rank->comm, NULL, NULL, 0, TUTTI_F32, TUTTI_SUM, rank->stream),
                 status);
    CHECK_ERROR_SAYS("%s", sentence);
}
