/* The processes that run a subcommand together: this one, its children, or those of mpirun. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include <tutti/tutti.h>

struct job {
    int rank, size;
    const char *why_no_mpi; /* NULL under mpirun */
    /* These are collective. Only rank 0's `all` is written. */
    void (*gather)(const void *mine, void *all, size_t bytes);
    void (*broadcast)(void *data, size_t bytes); /* from rank 0 */
    tutti_status (*create)(int device, tutti_comm **comm);
    void (*leave)(void);
};

struct job job_join(void);

/* job_fork.c. Returns in each of `size` new processes. Call it before anything touches CUDA. */
struct job job_fork(int size);

/* job_mpi.c, in a build with MPI. */
struct job job_join_mpi(void);

#endif
