/* The suite of tutti_comm_shrink, and what its tests share. It takes the conformance suite's
   options. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "shrink/suite.h"
#include "support/clock.h"
#include "support/cluster.h"
#include "support/gpu.h"
#include "support/worker.h"

bool plot_strikes(const struct rank *rank) {
    const struct plot *plot = rank->data;
    return (plot->victims | plot->second_victims) & RANK(rank->index);
}

struct rank plot_begin(struct rank *rank) {
    const struct plot *plot = rank->data;
    if (plot->places && !mpi_launcher)
        cluster_enter((int)strtol((char[]){plot->places[rank->index], '\0'}, NULL, 16));
    rank_join(rank);
    return rank_subset(rank, plot_strikes(rank), 0);
}

bool may_kill(void) {
    if (mpi_launcher) {
        worker_skip("mpirun would end the other ranks too");
        return false;
    }
    const bool unsafe = options.platform != PLATFORM_HOST && gpu_may_be_hurt();
    if (unsafe)
        worker_skip("killing a client is not safe under MPS");
    return !unsafe;
}

tutti_status await_failure(const struct rank *rank) {
    while (tutti_comm_status(rank->comm) == TUTTI_OK)
        clock_sleep_ms(1);
    return tutti_comm_status(rank->comm);
}

void check_successor(struct rank *survivors) {
    rank_adopt(survivors);
    batch_run(survivors, &(struct call){ALLREDUCE, 1000, .type = TUTTI_I32}, 1);
    rank_leave(survivors);
}

int main(int argc, char **argv) {
    const struct test *const tables[] = {cluster_ranks() > 0 ? cluster_tests : one_node_tests,
                                         NULL};
    return tests_main("shrink", tables, argc, argv);
}
