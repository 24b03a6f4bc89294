/* For the code that calls MPI itself. */
#ifndef COMMON_JOB_MPI_H
#define COMMON_JOB_MPI_H

#include <mpi.h>

/* The processes of `job`: all of them, or after job_split this one's group. */
extern MPI_Comm job_mpi_comm;

#endif
