/* The tests of shrinking and growing. Those of several nodes run only inside a cluster of 12. */
#ifndef SHRINK_SUITE_H
#define SHRINK_SUITE_H

#include <tutti/transport.h>

#include "support/fatal.h"
#include "support/process.h"
#include "support/test.h"
#include "support/test_clock.h"
#include "support/worker.h"

/* Who is where, and whom it strikes. */
struct scenario {
    const char *nodes; /* each rank's node as a hexadecimal digit; NULL outside the cluster */
    unsigned victims, second_victims;
    int new_ranks;
};

/* Collective: goes to the scenario's node and joins. It gives the place that this rank will have
   among those who are not the scenario's victims, or among those who are. */
struct rank join_scenario(struct rank *rank);

bool is_victim(const struct rank *rank);

/* Checks the communicator of survivors->comm and its calls, and destroys it. */
void check_successor(struct rank *survivors);

/* Collective. The transport of a communicator with this config makes the victim's fault as it
 * opens.
 */
tutti_config trap_arm(const struct rank *rank, void (*victims_fault)(void));
void trap_disarm(void);
extern const tutti_transport trap;

/* Tests that run on one node and on several. */
void victims_are_killed(struct rank *rank);
void killed_during_the_shrink(struct rank *rank);
void victims_are_listed(struct rank *rank);
void victims_are_stopped(struct rank *rank);
void stale_messages(struct rank *rank);
void lists_differ(struct rank *rank);
void creation_warns(struct rank *rank);
void shrink_warns(struct rank *rank);
void killed_during_a_split(struct rank *rank);
void aborted_during_a_split(struct rank *rank);
void aborted_after_a_split(struct rank *rank);
void grows(struct rank *rank);
void replaces_a_victim(struct rank *rank);
void a_new_rank_lacks_the_secret(struct rank *rank);
void a_new_rank_never_comes(struct rank *rank);
void a_new_rank_differs(struct rank *rank);
void killed_during_a_grow(struct rank *rank);
void killed_at_the_end_of_a_grow(struct rank *rank);
void a_grow_is_given_up(struct rank *rank);
void grow_refusals(struct rank *rank);
void grows_leave_nothing_behind(struct rank *rank);

extern const struct test one_node_tests[], cluster_tests[];

#endif
