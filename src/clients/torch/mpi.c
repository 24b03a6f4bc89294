/* What the Python package needs of MPI. It is a library of its own, loaded only under mpirun. */
#include <stdlib.h>
#include <unistd.h>

#include <tutti/mpi.h>

TUTTI_API void tutti_torch_mpi_start(int *rank, int *size, bool *allows_threads);
TUTTI_API void tutti_torch_mpi_allgather(const void *mine, void *all, int bytes);
TUTTI_API tutti_status tutti_torch_mpi_connect(const int *world_ranks, int count,
                                               const tutti_config *config, tutti_comm **comm);

static pid_t starter;

/* MPI_Finalize waits for all ranks. A failing process skips it, so that mpirun ends the job. */
static void finalize(int exit_status, void *unused) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (exit_status == 0 && !finalized && getpid() == starter)
        MPI_Finalize();
}

/* A program that has started MPI itself also ends it. MPI's errors end the job. */
void tutti_torch_mpi_start(int *rank, int *size, bool *allows_threads) {
    int initialized = 0, level = 0;
    MPI_Initialized(&initialized);
    if (!initialized) {
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
        starter = getpid();
        on_exit(finalize, NULL);
    }
    MPI_Query_thread(&level);
    *allows_threads = level == MPI_THREAD_MULTIPLE;
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, size);
}

void tutti_torch_mpi_allgather(const void *mine, void *all, int bytes) {
    MPI_Allgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, MPI_COMM_WORLD);
}

/* Collective over `world_ranks` alone. */
tutti_status tutti_torch_mpi_connect(const int *world_ranks, int count, const tutti_config *config,
                                     tutti_comm **comm) {
    MPI_Group world, members;
    MPI_Comm ranks;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, world_ranks, &members);
    MPI_Comm_create_group(MPI_COMM_WORLD, members, 0, &ranks);
    MPI_Group_free(&members);
    MPI_Group_free(&world);
    tutti_status status = tutti_comm_create_mpi(ranks, TUTTI_HOST, config, comm);
    if (status == TUTTI_OK) /* or else MPI may still have a request on it */
        MPI_Comm_free(&ranks);
    return status;
}
