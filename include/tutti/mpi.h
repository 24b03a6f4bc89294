/* The MPI entry point, in libtutti-mpi (pkg-config: tutti-mpi). */
#ifndef TUTTI_MPI_H
#define TUTTI_MPI_H

#include <mpi.h>

#include <tutti/tutti.h>

/* Collective over `ranks`, whose order it keeps; otherwise as tutti_comm_create_bootstrap. MPI is
   used only during this call, on the calling thread. */
TUTTI_API tutti_status tutti_comm_create_mpi(MPI_Comm ranks, int device, const tutti_config *config,
                                             tutti_comm **comm);

#endif
