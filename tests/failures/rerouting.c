/* A failure still reaches every rank after the nodes in between have left, or the ranks that served
   their nodes' links. A leaving node waits only so long for the others to reconnect, so these tests
   slow the clock down. */
#include <signal.h>

#include "failures/suite.h"
#include "support/footprint.h"
#include "support/random.h"

static void leave_if(struct rank *rank, bool leaves) {
    test_clock_slow_down();
    rank_barrier(rank);
    if (leaves)
        rank_leave(rank);
    rank_barrier(rank);
    test_clock_resume();
}

static void last_dies(struct rank *rank) {
    if (rank->index == rank->size - 1)
        worker_die();
    if (rank->comm)
        expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(rank->size - 1));
}

static void death_after_the_root(struct rank *rank) {
    leave_if(rank, rank->index == 0);
    last_dies(rank);
}

/* Ranks 1 and 3 have connected their nodes directly, and 2 and 4 still need that link. */
static void death_after_the_first_ranks(struct rank *rank) {
    leave_if(rank, rank->index == 0);
    leave_if(rank, rank->index == 1 || rank->index == 3);
    last_dies(rank);
}

static void abort_after_both_inner_nodes(struct rank *rank) {
    leave_if(rank, rank->index < 2);
    abort_from(rank, 10);
}

/* Three ranks on each node. The last of each must then hear, and speak, for its node. */
static void abort_after_the_first_ranks(struct rank *rank) {
    for (int local_rank = 0; local_rank < 2; local_rank++)
        leave_if(rank, rank->index % 3 == local_rank);
    abort_from(rank, rank->size - 1);
}

/* Four ranks on each of two nodes. Those that stay had links only to those that leave. */
static void abort_after_all_partners(struct rank *rank) {
    leave_if(rank, rank->index >= 2 && rank->index < 6);
    abort_from(rank, rank->size - 1);
}

/* Rank 2 finds rank 1 stopped, and has no way to the new link, which rank 1 holds. */
static void abort_beside_a_stopped_rank(struct rank *rank) {
    leave_if(rank, rank->index == 0);
    const pid_t stopped = process_of(rank, 1);
    if (rank->index == 1)
        raise(SIGSTOP);
    if (rank->index == 2) {
        process_await_stop(stopped);
        tutti_comm_abort(rank->comm);
        clock_sleep_ms(1000);
        kill(stopped, SIGCONT);
    }
    if (rank->comm)
        expect_failure(rank, TUTTI_ERR_ABORTED, RANK(2));
    rank_barrier(rank);
}

/* All but two leave, in three waves. Nobody may take that for a fault. */
static void random_departures(struct rank *rank) {
    enum { WAVES = 3 };
    uint64_t random = options.seed;
    struct footprint before = {0};
    for (int round = 0; round < (options.long_run ? 30 : 5); round++) {
        const int first = (int)random_below(&random, (size_t)rank->size);
        const int second =
            (first + 1 + (int)random_below(&random, (size_t)rank->size - 1)) % rank->size;
        int own_wave = WAVES;
        for (int index = 0; index < rank->size; index++) {
            const int wave = (int)random_below(&random, WAVES);
            if (index == rank->index && index != first && index != second)
                own_wave = wave;
        }
        rank_join(rank);
        for (int wave = 0; wave < WAVES; wave++) {
            if (rank->comm)
                CHECK_OK(tutti_comm_status(rank->comm));
            leave_if(rank, wave == own_wave);
        }
        abort_from(rank, first);
        rank_barrier(rank);
        rank_leave(rank);
        if (round == 0)
            before = footprint_now();
    }
    CHECK(footprint_now().descriptors == before.descriptors);
}

const struct test rerouting_tests[] = {
    ON_HOST_NODES("an abort after each node's first ranks have left", abort_after_the_first_ranks,
                  "000111222", OWN_COMM),
    ON_HOST_NODES("an abort after all partners have left", abort_after_all_partners, "00001111",
                  OWN_COMM),
    ON_HOST_NODES("an abort after two nodes have left", abort_after_both_inner_nodes, TWELVE_NODES,
                  OWN_COMM),
    ON_HOST_NODES("an abort beside a stopped rank", abort_beside_a_stopped_rank, "0112", OWN_COMM),
    ON_HOST_NODES("random departures", random_departures, TWELVE_NODES "019", NO_COMM),
    ON_HOST_NODES("SIGKILL of a rank after the root has left", death_after_the_root, "0122",
                  OWN_COMM),
    ON_HOST_NODES("SIGKILL of a node after the root has left", death_after_the_root, "012",
                  OWN_COMM),
    ON_HOST_NODES("SIGKILL after the root and the first ranks have left",
                  death_after_the_first_ranks, "01122", OWN_COMM),
    {0},
};
