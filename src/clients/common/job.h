/* The ranks of one run of a tool: forked processes, those of mpirun, or threads of either. They
   talk without Tutti, so that a fault in it cannot hide its own wrong values. */
#ifndef COMMON_JOB_H
#define COMMON_JOB_H

#include <tutti/tutti.h>

struct job {
    int rank;
    int size;
    void (*barrier)(void);
    void (*allgather)(const void *mine, void *all, size_t bytes);
    tutti_status (*create_comm)(int device, const tutti_config *config, tutti_comm **comm);
    void (*finish)(void);
    void (*split)(int first); /* may be NULL; `first` is the lowest rank of this one's group */
    tutti_comm *all_ranks;    /* once made, if they are threads of one process */
};

/* Until job_fork, job_spawn or job_join_mpi has run, it is rank 0 of 1, and has no functions. */
extern _Thread_local struct job job;

/* Returns in each of `processes` processes, which will hold `ranks_each` ranks. The parent only
   supervises them, and exits. Call it before anything touches CUDA. */
void job_fork(int processes, int ranks_each);

/* The halves of job_fork, for a parent that goes on. The first returns true in each child. The
   second waits until all have ended or one fails, kills the rest, and returns an exit status. It is
   no failure if SIGKILL ends the rank `expected_death`, which may be -1. */
bool job_spawn(int processes, int ranks_each);
int job_supervise(int expected_death);

/* Did mpirun or its like start this process? If not, MPI_Init starts a daemon, or fails. */
bool job_has_launcher(void);

/* Did a launcher start other processes beside this one? */
bool job_has_siblings(void);

/* False if this build has no MPI. */
bool job_join_mpi(void);
const char *job_mpi_name(void);

/* A process that ran alone beside its siblings would report success for a job that never met, so
   these two refuse that. The first returns whether it has joined a launcher's MPI job. The second
   is for a process that has not, and that was not told to start its own ranks. */
bool job_join_launcher(void);
void job_require_alone(void);

/* Makes `job` the group of the ranks that give this color. Its barrier, job_reduce and job_print
   still span the world, and all groups must make the same allgathers. */
void job_split(int color);
const struct job *job_world(void);
int job_color_of(int world_rank);

/* Makes each process `thread_count` times `ranks_per_thread` ranks, like -t and -g. This
   thread stays the first, and new ones run `run` as the others. */
void job_add_threads(int thread_count, int ranks_per_thread, bool (*run)(void));

/* An allgather over `ranks_per_thread` consecutive ranks, if that is above 1. True on the first of
   them, whose thread makes the timed calls of them all. */
bool job_thread_allgather(const void *mine, void *all, size_t bytes);

/* A create_comm for any job. */
tutti_status job_create_from_id(int device, const tutti_config *config, tutti_comm **comm);

/* Waits for all ranks, since the first to exit with a failure ends the rest. */
void job_finish(void);

/* The rank `step` places round the ring from this one, for a step of 1 or -1. */
static inline int job_neighbour(int step) {
    return (job.rank + step + job.size) % job.size;
}

/* Lets all ranks go at once, and returns the clock. */
int64_t job_start_together(void);

/* The first four are the values of tutti-perf's -a. */
enum job_op { JOB_RANK_0, JOB_MEAN, JOB_MIN, JOB_MAX, JOB_SUM };

/* Every rank gets the same result. */
double job_reduce(double value, enum job_op how);

/* Gives rank 0's bytes to all. */
void job_broadcast(void *message, size_t bytes);

/* A printf that prints on rank 0 only. */
void job_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
