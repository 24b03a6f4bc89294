/* Makes a communicator from an MPI one. */
#include <tutti/mpi.h>

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"

/* The buffers are our own, because a pending collective cannot be cancelled: after a timeout MPI
   may still write to them, so they are never freed. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Test. */
static tutti_status allgather(void *context, const void *mine, void *all, size_t bytes,
                              int64_t timeout_ms) {
    MPI_Comm ranks = *(MPI_Comm *)context;
    MPI_Request request;
    int size, finished = 0;
    if (MPI_Comm_size(ranks, &size) != MPI_SUCCESS)
        return TUTTI_ERR_BACKEND;
    char *buffer = malloc(((size_t)size + 1) * bytes);
    if (!buffer)
        return TUTTI_ERR_NO_MEMORY;
    memcpy(buffer, mine, bytes);
    int result = MPI_Iallgather(buffer, (int)bytes, MPI_BYTE, buffer + bytes, (int)bytes, MPI_BYTE,
                                ranks, &request);
    for (int64_t start = clock_now(); result == MPI_SUCCESS && !finished; clock_back_off(start)) {
        if (clock_now() - start > timeout_ms * MILLISECOND)
            return TUTTI_ERR_TIMEOUT;
        result = MPI_Test(&request, &finished, MPI_STATUS_IGNORE);
    }
    if (result == MPI_SUCCESS)
        memcpy(all, buffer + bytes, (size_t)size * bytes);
    free(buffer);
    return result == MPI_SUCCESS ? TUTTI_OK : TUTTI_ERR_BACKEND;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

tutti_status tutti_comm_create_mpi(MPI_Comm ranks, int device, const tutti_config *config,
                                   tutti_comm **comm) {
    tutti_bootstrap bootstrap = {
        .size = sizeof bootstrap, .context = &ranks, .allgather = allgather};
    int initialized = 0, finalized = 0, is_inter = 0;
    if (comm)
        *comm = NULL;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized || finalized)
        return FAIL(TUTTI_ERR_USAGE,
                    "call tutti_comm_create_mpi between MPI_Init and MPI_Finalize");
    if (ranks == MPI_COMM_NULL)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_create_mpi was given MPI_COMM_NULL");
    if (MPI_Comm_test_inter(ranks, &is_inter) != MPI_SUCCESS ||
        MPI_Comm_rank(ranks, &bootstrap.rank) != MPI_SUCCESS ||
        MPI_Comm_size(ranks, &bootstrap.ranks) != MPI_SUCCESS || is_inter)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_create_mpi needs an MPI intracommunicator");
    return tutti_comm_create_bootstrap(&bootstrap, device, config, comm);
}
