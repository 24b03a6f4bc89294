/* Makes a communicator from an MPI one. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "moves.h"

struct bootstrap_args {
    MPI_Comm original;
    int ranks;
    struct duplicate *duplicate;
};

/* The buffers are our own, because after a timeout MPI may still write to them. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker,clang-analyzer-unix.Malloc) */
static tutti_status allgather(void *context, const void *mine, void *all, size_t bytes,
                              int64_t timeout_ms) {
    const struct bootstrap_args *args = context;
    struct duplicate *duplicate = args->duplicate;
    tutti_status status;
    MPI_Request request;
    if (duplicate->comm == MPI_COMM_NULL)
        TRY(duplicate_make(duplicate, args->original, timeout_ms));
    char *buffer = malloc(((size_t)args->ranks + 1) * bytes);
    if (!buffer)
        return error_from_errno("allocate for MPI_Iallgather");
    memcpy(buffer, mine, bytes);
    TRY(MPI(Iallgather, buffer, (int)bytes, MPI_BYTE, buffer + bytes, (int)bytes, MPI_BYTE,
            duplicate->comm, &request));
    TRY(duplicate_await(duplicate, &request, timeout_ms));
    memcpy(all, buffer + bytes, (size_t)args->ranks * bytes);
    free(buffer);
done:
    return status;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker,clang-analyzer-unix.Malloc) */

static tutti_status check_ranks(MPI_Comm ranks, int *rank, int *size) {
    int initialized = 0, finalized = 0, is_inter = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized || finalized)
        return FAIL(TUTTI_ERR_USAGE,
                    "call tutti_comm_create_mpi between MPI_Init and MPI_Finalize");
    if (ranks == MPI_COMM_NULL)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_create_mpi was given MPI_COMM_NULL");
    if (MPI_Comm_test_inter(ranks, &is_inter) != MPI_SUCCESS ||
        MPI_Comm_rank(ranks, rank) != MPI_SUCCESS || MPI_Comm_size(ranks, size) != MPI_SUCCESS ||
        is_inter)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_create_mpi needs an MPI intracommunicator");
    return TUTTI_OK;
}

tutti_status tutti_comm_create_mpi(MPI_Comm ranks, int device, const tutti_config *config,
                                   tutti_comm **comm) {
    int rank, size;
    if (!comm)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_comm_create_mpi was given NULL for its result");
    *comm = NULL;
    tutti_status status = check_ranks(ranks, &rank, &size);
    if (status != TUTTI_OK)
        return status;
    struct duplicate *duplicate = malloc(sizeof *duplicate);
    if (!duplicate)
        return error_from_errno("allocate the MPI transport");
    *duplicate = (struct duplicate){.comm = MPI_COMM_NULL, .rank = rank, .holders = 2};
    MPI_Query_thread(&duplicate->thread_level);

    struct bootstrap_args args = {ranks, size, duplicate};
    tutti_transport transport = mpi_transport_over(duplicate);
    tutti_bootstrap bootstrap = {sizeof bootstrap, rank, size, &args, allgather};
    status = tutti_comm_create_with_transport(&bootstrap, &transport, device, config, comm);
    /* A transport that has been opened has taken tags. */
    duplicate_hand_over(duplicate, status == TUTTI_OK && duplicate->next_tag > 0);
    return status;
}
