/* The transport `mpi`. */
#ifndef MPI_MOVES_H
#define MPI_MOVES_H

#include <tutti/transport.h>

#include "duplicate.h"

/* It takes over one hold on the duplicate. */
tutti_transport mpi_transport_over(struct duplicate *duplicate);

#endif
