/* Chooses the kind of job, and is the job of one process. */
#include "job.h"

#include <stdlib.h>
#include <string.h>

static void gather(const void *mine, void *all, size_t bytes) {
    memcpy(all, mine, bytes);
}

static void broadcast(void *data, size_t bytes) {}

static tutti_status create(int device, tutti_comm **comm) {
    tutti_id id;
    tutti_status status = tutti_id_create(&id);
    return status == TUTTI_OK ? tutti_comm_create(&id, 0, 1, device, NULL, comm) : status;
}

static void leave(void) {}

struct job job_join(void) {
#ifdef HAVE_MPI
    /* Without a launcher, MPI_Init starts a daemon, or fails. */
    if (getenv("OMPI_COMM_WORLD_RANK") || getenv("PMIX_RANK") || getenv("PMI_RANK") ||
        getenv("MV2_COMM_WORLD_RANK"))
        return job_join_mpi();
    const char *why_no_mpi = "this process was not started by mpirun";
#else
    const char *why_no_mpi = "this build has no MPI";
#endif
    return (struct job){0, 1, why_no_mpi, gather, broadcast, create, leave};
}
