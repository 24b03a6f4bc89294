/* News still crosses the nodes after those in between have left. */
#include <signal.h>
#include <unistd.h>

#include "nodes/suite.h"
#include "support/footprint.h"
#include "support/process.h"
#include "support/random.h"
#include "support/worker.h"

static void leave_if(struct rank *rank, bool leaves) {
    if (leaves)
        rank_leave(rank);
    rank_barrier(rank);
}

static void join(struct rank *rank) {
    take_place(rank);
    rank_join(rank);
    rank_barrier(rank);
}

static void last_dies(struct rank *rank) {
    if (rank->index == rank->size - 1)
        worker_die();
    if (rank->comm)
        await_failure(rank, TUTTI_ERR_PEER_LOST, "died");
}

static void death_after_the_root(struct rank *rank) {
    join(rank);
    leave_if(rank, rank->index == 0);
    last_dies(rank);
}

/* Ranks 1 and 3 have made the detour, and 2 and 4 inherit it. */
static void death_after_the_menders(struct rank *rank) {
    join(rank);
    leave_if(rank, rank->index == 0);
    leave_if(rank, rank->index == 1 || rank->index == 3);
    last_dies(rank);
}

static void abort_after_both_inner_nodes(struct rank *rank) {
    join(rank);
    leave_if(rank, rank->index < 2);
    if (rank->index == 10)
        tutti_comm_abort(rank->comm);
    if (rank->comm)
        await_failure(rank, TUTTI_ERR_ABORTED, "rank 10 aborted");
}

/* Rank 2 finds rank 1 stopped, and has no way to the detour that rank 1 holds. */
static void abort_beside_a_stopped_rank(struct rank *rank) {
    pid_t own = getpid(), pids[4];
    join(rank);
    leave_if(rank, rank->index == 0);
    rank_allgather(rank, &own, pids, sizeof own);
    if (rank->index == 1)
        raise(SIGSTOP);
    if (rank->index == 2) {
        process_await_stop(pids[1]);
        tutti_comm_abort(rank->comm);
        clock_sleep_ms(1000);
        kill(pids[1], SIGCONT);
    }
    if (rank->comm)
        await_failure(rank, TUTTI_ERR_ABORTED, "rank 2 aborted");
    rank_barrier(rank);
}

/* All but two leave, in three waves. Nobody may take that for a fault. */
static void random_departures(struct rank *rank) {
    enum { ROUNDS = 30, WAVES = 3 };
    uint64_t random = options.seed;
    struct footprint before = {0};
    for (int round = 0; round < ROUNDS; round++) {
        const int first = (int)random_below(&random, (size_t)rank->size);
        const int second =
            (first + 1 + (int)random_below(&random, (size_t)rank->size - 1)) % rank->size;
        int own_wave = WAVES;
        for (int index = 0; index < rank->size; index++) {
            const int wave = (int)random_below(&random, WAVES);
            if (index == rank->index && index != first && index != second)
                own_wave = wave;
        }
        join(rank);
        for (int wave = 0; wave < WAVES; wave++) {
            if (rank->comm)
                CHECK_OK(tutti_comm_status(rank->comm));
            leave_if(rank, wave == own_wave);
        }
        if (rank->index == first)
            tutti_comm_abort(rank->comm);
        if (rank->comm)
            await_failure(rank, TUTTI_ERR_ABORTED, "aborted");
        rank_barrier(rank);
        rank_leave(rank);
        if (round == 0)
            before = footprint_now();
    }
    CHECK(footprint_now().descriptors == before.descriptors);
}

#define FAILS .flags = NO_COMM | HOST_ONLY, .settings = QUIET
/* A node waits only a second for the detours round it. These need them to be made by then. */
#define IN_TIME .flags = NO_COMM | HOST_ONLY | LONG, .settings = QUIET

const struct test detour_tests[] = {
    ON_NODES("detours: SIGKILL after the root has left", death_after_the_root, "0122", FAILS),
    ON_NODES("detours: an abort after two nodes have left", abort_after_both_inner_nodes,
             TWELVE_NODES, FAILS),
    ON_NODES("detours: an abort beside a stopped rank", abort_beside_a_stopped_rank, "0112", FAILS),
    ON_NODES("detours: SIGKILL of a whole node", death_after_the_root, "012", IN_TIME),
    ON_NODES("detours: their makers leave", death_after_the_menders, "01122", IN_TIME),
    ON_NODES("detours: random departures", random_departures, TWELVE_NODES "019", IN_TIME),
    {0},
};
