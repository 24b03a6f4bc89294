/* The ranks of a run. They talk without the library under test, so a fault in it cannot hide
   its own wrong values. */
#ifndef PERF_TEAM_H
#define PERF_TEAM_H

#include <tutti/tutti.h>

enum { TEAM_MESSAGE_BYTES = 256 };

struct team {
    int rank;
    int size;
    void (*barrier)(void);
    void (*allgather)(const void *mine, void *all, size_t bytes); /* up to TEAM_MESSAGE_BYTES */
    tutti_status (*create_comm)(int device, const tutti_config *config, tutti_comm **comm);
    void (*leave)(void);
    tutti_comm *all_ranks; /* once made, if they are threads of one process */
};

/* Until one of the next two functions has run, it is rank 0 of 1, and has no functions. */
extern _Thread_local struct team team;

/* Returns in each of `ranks` processes. Call it before anything touches CUDA. */
void team_fork(int ranks);
void team_join_mpi(void);

/* Makes each process as many ranks as -t and -g ask for. This thread stays the first, and new ones
   run `run` as the others. */
void team_add_threads(bool (*run)(void));

/* With -g above 1: an allgather over the ranks that one thread drives. True on that thread. */
bool team_gather_bank(const void *mine, void *all, size_t bytes);

/* A create_comm for any team. */
tutti_status team_create_from_id(int device, const tutti_config *config, tutti_comm **comm);

/* Did mpirun or its like start this process? */
bool team_has_launcher(void);

/* Waits for all ranks to leave, since the first to exit with a failure ends the rest. */
void team_leave(void);

/* The rank `step` places round the ring from this one, for a step of 1 or -1. */
static inline int team_neighbour(int step) {
    return (team.rank + step + team.size) % team.size;
}

/* Lets all ranks go at once, and returns the clock. */
int64_t team_start_together(void);

/* The first four are the values of -a. */
enum combination { OF_RANK_0, MEAN, LEAST, GREATEST, TOTAL };

/* Every rank gets the same result. */
double team_combine(double value, enum combination how);

/* Gives rank 0's bytes to all. */
void team_share(void *message, size_t bytes);

#endif
