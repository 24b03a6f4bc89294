/* What the tests expect of a failure, and how they make one come soon. */
#include <string.h>

#include "faults/suite.h"
#include "support/clock.h"

tutti_failure expect_blame(const struct rank *rank, tutti_status status, unsigned ranks) {
    tutti_failure failure = TUTTI_FAILURE_INIT;
    const volatile uint32_t *word = NULL;
    unsigned blamed = 0;
    while (tutti_comm_status(rank->comm) == TUTTI_OK)
        clock_sleep_ms(2);
    CHECK_OK(tutti_comm_failure_word(rank->comm, &word));
    CHECK(*word == 1);
    CHECK_OK(tutti_comm_failure(rank->comm, &failure));
    CHECK_STATUS(failure.status, status);
    CHECK(strcmp(failure.reason, tutti_last_error()) == 0);
    for (int i = 0; i < failure.rank_count; i++) {
        CHECK(i == 0 || failure.ranks[i] > failure.ranks[i - 1]);
        blamed |= 1U << failure.ranks[i];
    }
    CHECK_THAT(blamed == ranks, "the ranks at fault are 0x%x and not 0x%x", blamed, ranks);
    return failure;
}

/* The timeout bounds all of this too, which may take longer on a busy machine. */
void join_with_timeout(struct rank *rank, int64_t least_ms) {
    tutti_config config = rank_config();
    for (config.timeout_ms = least_ms;; config.timeout_ms *= 2) {
        tutti_status status = rank_try_join(rank, &config);
        for (int i = 0; i < 2 && status == TUTTI_OK; i++)
            status = tutti_barrier(rank->comm, rank->stream);
        status = status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status;
        if (!rank_any(rank, status != TUTTI_OK))
            return;
        CHECK(rank_any(rank, status == TUTTI_ERR_TIMEOUT));
        rank_leave(rank);
    }
}
