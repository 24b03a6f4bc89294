/* The process suite. It takes the conformance suite's options. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process/suite.h"
#include "support/clock.h"

void check_sum(tutti_comm *comm, int step) {
    const int size = tutti_comm_size(comm);
    int value = step + tutti_comm_rank(comm);
    CHECK_OK(tutti_allreduce(comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, NULL));
    CHECK_THAT(value == size * step + size * (size - 1) / 2, "step %d gave %d", step, value);
}

void expect_failure(tutti_comm *comm, tutti_status status, unsigned ranks) {
    tutti_failure failure = TUTTI_FAILURE_INIT;
    unsigned blamed = 0;
    while (tutti_comm_status(comm) == TUTTI_OK)
        clock_sleep_ms(1);
    CHECK_OK(tutti_comm_failure(comm, &failure));
    CHECK_STATUS(failure.status, status);
    for (int i = 0; i < failure.rank_count; i++)
        blamed |= 1U << failure.ranks[i];
    CHECK_THAT(blamed == ranks, "the ranks at fault are 0x%x and not 0x%x", blamed, ranks);
}

pid_t fork_child(void) {
    fflush(NULL);
    const pid_t child = fork();
    CHECK(child > 0 || (child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0));
    return child;
}

void await_child(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_THAT(status == 0, "the child ended with status 0x%x", status);
}

int main(int argc, char **argv) {
    static const struct test *const tables[] = {fork_tests, guest_tests, stop_tests, shortage_tests,
                                                NULL};
    return tests_main("process", tables, argc, argv);
}
