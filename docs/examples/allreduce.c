/* Sums a number over the ranks: mpirun -np 4 ./allreduce */
#include <stdio.h>
#include <tutti/mpi.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    tutti_comm *comm;
    float sum = 1;
    if (tutti_comm_create_mpi(MPI_COMM_WORLD, TUTTI_HOST, NULL, &comm) != TUTTI_OK ||
        tutti_allreduce(comm, &sum, &sum, 1, TUTTI_F32, TUTTI_SUM, NULL) != TUTTI_OK) {
        fprintf(stderr, "%s\n", tutti_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    printf("rank %d: the sum is %g\n", tutti_comm_rank(comm), sum);
    tutti_comm_destroy(comm);
    return MPI_Finalize();
}
