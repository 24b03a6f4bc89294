/* Stands between libtutti-mpi and MPI. The tests themselves use none of these functions. */
#include "spy.h"

#include <mpi.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

struct spy spy;

static void count_call(void) {
    spy.calls++;
    spy.calls_off_main_thread += syscall(SYS_gettid) != getpid();
}

static void count_message(const void *data) {
    count_call();
    spy.watched_messages += (uintptr_t)data - (uintptr_t)spy.watched < spy.watched_bytes;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI has its own. */
int MPI_Comm_idup(MPI_Comm comm, MPI_Comm *made, MPI_Request *request) {
    count_call();
    spy.duplicates++;
    return PMPI_Comm_idup(comm, made, request);
}

int MPI_Comm_free(MPI_Comm *comm) {
    count_call();
    spy.duplicates--;
    return PMPI_Comm_free(comm);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request) {
    count_message(data);
    if (count > spy.longest_message)
        spy.longest_message = count;
    return PMPI_Isend(data, spy.spoils_sends ? -1 : count, type, peer, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request) {
    count_message(data);
    return PMPI_Irecv(data, count, type, peer, tag, comm, request);
}

int MPI_Test(MPI_Request *request, int *finished, MPI_Status *status) {
    count_call();
    return PMPI_Test(request, finished, status);
}

int MPI_Cancel(MPI_Request *request) {
    count_call();
    return PMPI_Cancel(request);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
