/* Makes a call that is meant to fail. */
#include "support/fatal.h"

#include <stdio.h>
#include <string.h>

#include "support/check.h"
#include "support/clock.h"
#include "support/test_clock.h"

struct batch *fatal_prepare(struct rank *rank, const struct call *call) {
    return batch_create(rank, memory_plain(rank->device), call, 1);
}

tutti_status fatal_attempt(const struct rank *rank, const struct batch *batch) {
    const tutti_status status = batch_issue(batch, 0, rank->stream);
    return status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status;
}

tutti_status await_failure(const struct rank *rank) {
    while (tutti_comm_status(rank->comm) == TUTTI_OK)
        clock_sleep_ms(1);
    test_clock_resume();
    return tutti_comm_status(rank->comm);
}

tutti_failure expect_failure(const struct rank *rank, tutti_status status, unsigned ranks) {
    tutti_failure failure = TUTTI_FAILURE_INIT;
    const volatile uint32_t *word = NULL;
    unsigned blamed = 0;
    CHECK_STATUS(await_failure(rank), status);
    CHECK_OK(tutti_comm_failure_word(rank->comm, &word));
    CHECK(*word == 1);
    CHECK_OK(tutti_comm_failure(rank->comm, &failure));
    CHECK(failure.status == status && strcmp(failure.reason, tutti_last_error()) == 0);
    for (int i = 0; i < failure.rank_count; i++) {
        CHECK(i == 0 || failure.ranks[i] > failure.ranks[i - 1]);
        blamed |= RANK(failure.ranks[i]);
    }
    CHECK_THAT(blamed == ranks, "the ranks at fault are 0x%x and not 0x%x", blamed, ranks);
    return failure;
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
