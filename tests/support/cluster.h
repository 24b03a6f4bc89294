/* The nodes of tests/nodes/cluster, for a program that runs inside it. */
#ifndef SUPPORT_CLUSTER_H
#define SUPPORT_CLUSTER_H

#include <sys/types.h>

#include "support/rank.h"

/* How many ranks its nodes have; 0 outside the cluster. */
int cluster_ranks(void);

/* Further ranks start over at the first node. 0 outside the cluster. */
int cluster_node_of(int rank);

/* Moves the calling thread, and those that it starts, to a node's network. */
void cluster_enter(int node);

/* The same, to the node that a string of hexadecimal digits gives for this rank. */
void cluster_enter_listed(const char *nodes, int rank);

/* Cuts the calling thread's node off from the others, or joins it to them again. */
void cluster_set_link(bool up);

/* A program that links mpi_launcher.c has mpirun start its ranks, and this is how. Otherwise NULL.
 */
extern const struct mpi_launcher {
    /* In a process that mpirun started, it never returns. */
    void (*serve)(void);
    /* Gives mpirun's process, and a socket to each rank. */
    pid_t (*launch)(int ranks, int sync_area_file, int *sockets);
    /* As tutti_comm_create, for all of the rank's sync area. */
    tutti_status (*join)(struct rank *rank, const tutti_config *config);
} * mpi_launcher;

#endif
