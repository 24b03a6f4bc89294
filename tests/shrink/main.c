/* The suite of shrinking and growing, and what its tests share. It takes the conformance suite's
   options. */
#include "shrink/suite.h"
#include "support/cluster.h"

bool is_victim(const struct rank *rank) {
    const struct scenario *scenario = rank->data;
    return (scenario->victims | scenario->second_victims) & RANK(rank->index);
}

struct rank join_scenario(struct rank *rank) {
    const struct scenario *scenario = rank->data;
    if (scenario->nodes && !mpi_launcher)
        cluster_enter_listed(scenario->nodes, rank->index);
    rank_join(rank);
    return rank_subset(rank, is_victim(rank), 0);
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
