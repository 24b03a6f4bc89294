/* The private duplicate of the caller's MPI communicator, which a communicator shares with its
   splits, and the end of MPI. */
#ifndef MPI_DUPLICATE_H
#define MPI_DUPLICATE_H

#include <stdatomic.h>

#include <tutti/mpi.h>

struct duplicate {
    MPI_Comm comm; /* MPI_COMM_NULL until it is made, and once it is freed */
    int rank, highest_tag;
    int thread_level;
    atomic_int next_tag;
    /* Messages may be pending. MPI would hand them to the next user of a freed context. */
    atomic_bool may_have_messages;
    atomic_int holders;
    struct duplicate *next; /* of those that are kept */
};

/* These three are for the thread that is in tutti_comm_create_mpi. */

/* Collective over `original`. */
tutti_status duplicate_make(struct duplicate *duplicate, MPI_Comm original, int64_t timeout_ms);

/* Waits for a collective, which cannot be cancelled: after a failure its memory must stay. */
tutti_status duplicate_await(struct duplicate *duplicate, MPI_Request *request, int64_t timeout_ms);

/* Ends the creator's hold. Unless it is `needed`, MPI's part is freed at once. */
void duplicate_hand_over(struct duplicate *duplicate, bool needed);

/* Ends the library's hold, on any thread. MPI's part waits for a thread that may call MPI: it is
   freed by the next creation, or by MPI_Finalize. */
void duplicate_release(void *duplicate);

/* MPI_Finalize waits for the MPI calls between these two. False if it has already begun. */
bool mpi_enter(void);
void mpi_leave(void);

/* Turns the result of the named MPI function into a status and a sentence. */
tutti_status mpi_check(int result, const char *function);

#define MPI(name, ...) mpi_check(MPI_##name(__VA_ARGS__), "MPI_" #name)

#endif
