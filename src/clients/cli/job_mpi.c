/* A job that mpirun started. MPI's default error handler ends it, so no result is checked. */
#include <tutti/mpi.h>

#include "job.h"

static void gather(const void *mine, void *all, size_t bytes) {
    MPI_Gather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void broadcast(void *data, size_t bytes) {
    MPI_Bcast(data, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static tutti_status create(int device, tutti_comm **comm) {
    return tutti_comm_create_mpi(MPI_COMM_WORLD, device, NULL, comm);
}

static void leave(void) {
    MPI_Finalize();
}

struct job job_join_mpi(void) {
    struct job job = {.gather = gather, .broadcast = broadcast, .create = create, .leave = leave};
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    return job;
}
