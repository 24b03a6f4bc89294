/* In place of job_mpi.c, in a build without MPI. */
#include "clients/common/job.h"

const char *job_mpi_name(void) {
    return "none";
}

bool job_join_mpi(void) {
    return false;
}
