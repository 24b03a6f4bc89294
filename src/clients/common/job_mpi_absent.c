/* In place of job_mpi.c, in a build without MPI. */
#include "clients/common/job.h"

bool job_join_mpi(void) {
    return false;
}
