/* A job started by mpirun. MPI's default error handler ends the job, so no result is checked. */
#include "clients/common/job_mpi.h"

#include <string.h>

#include <tutti/mpi.h>

#include "clients/common/job.h"

MPI_Comm job_mpi_comm;

static void barrier(void) {
    MPI_Barrier(MPI_COMM_WORLD);
}

static void allgather(const void *mine, void *all, size_t bytes) {
    MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static tutti_status create_comm(int device, const tutti_config *config, tutti_comm **comm) {
    return tutti_comm_create_mpi(job_mpi_comm, device, config, comm);
}

static void split(int first) {
    MPI_Comm_split(MPI_COMM_WORLD, first, 0, &job_mpi_comm);
}

static void finish(void) {
    MPI_Finalize();
}

const char *job_mpi_name(void) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = 0;
    return version;
}

bool job_join_mpi(void) {
    int rank, size;
    /* At any higher thread level Open MPI takes locks, and would not be timed at its best. */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    job_mpi_comm = MPI_COMM_WORLD;
    job =
        (struct job){rank, size, barrier, allgather, create_comm, .finish = finish, .split = split};
    return true;
}
