/* The suite of tutti_comm_shrink, and what its tests share. It takes the conformance suite's
   options. */
#include "shrink/suite.h"
#include "support/cluster.h"

bool plot_strikes(const struct rank *rank) {
    const struct plot *plot = rank->data;
    return (plot->victims | plot->second_victims) & RANK(rank->index);
}

struct rank plot_begin(struct rank *rank) {
    const struct plot *plot = rank->data;
    if (plot->places && !mpi_launcher)
        cluster_enter_listed(plot->places, rank->index);
    rank_join(rank);
    return rank_subset(rank, plot_strikes(rank), 0);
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
