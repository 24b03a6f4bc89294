/* Ranks beyond what the tests' harness holds. */
#ifndef NODES_FORKS_H
#define NODES_FORKS_H

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/check.h"
#include "support/cluster.h"

/* Runs each rank in a process of its own, with an id that was made on node 0. If one fails, so does
   this process, and the cluster ends the others. */
static inline void forks_run(int size, void (*be_rank)(int rank, int size, const tutti_id *id)) {
    tutti_id id;
    cluster_enter(0);
    CHECK_OK(tutti_id_create(&id));
    fflush(NULL);
    for (int rank = 0; rank < size; rank++) {
        const pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            be_rank(rank, size, &id);
            _exit(EXIT_SUCCESS);
        }
    }
    for (int rank = 0, status; rank < size; rank++)
        CHECK(wait(&status) > 0 && status == 0);
}

#endif
