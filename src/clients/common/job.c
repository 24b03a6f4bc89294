/* What jobs have in common, however they were started. */
#include "clients/common/job.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/common/fail.h"
#include "clients/common/timing.h"

_Thread_local struct job job = {.rank = 0, .size = 1};

tutti_status job_create_from_id(int device, const tutti_config *config, tutti_comm **comm) {
    tutti_id id = {0};
    tutti_status status = job.rank == 0 ? tutti_id_create(&id) : TUTTI_OK;
    if (status != TUTTI_OK && job.size == 1)
        return status;
    require_tutti(status);
    job_broadcast(&id, sizeof id);
    return tutti_comm_create(&id, job.rank, job.size, device, config, comm);
}

void job_finish(void) {
    if (!job.finish)
        return;
    job.barrier();
    job.finish();
}

/* Ranks leave a barrier far apart if some fell asleep in it, and close together the next time. */
int64_t job_start_together(void) {
    job.barrier();
    job.barrier();
    return clock_ns();
}

double job_reduce(double value, enum job_op how) {
    const struct job *world = job_world();
    double *values = allocate(world->size, sizeof value);
    world->allgather(&value, values, sizeof value);
    double result = values[0];
    for (int rank = 1; rank < world->size; rank++) {
        switch (how) {
        case JOB_RANK_0: break;
        case JOB_MIN: result = fmin(result, values[rank]); break;
        case JOB_MAX: result = fmax(result, values[rank]); break;
        case JOB_MEAN:
        case JOB_SUM: result += values[rank]; break;
        }
    }
    free(values);
    return how == JOB_MEAN ? result / world->size : result;
}

void job_broadcast(void *message, size_t bytes) {
    void *all = allocate(job.size, bytes);
    job.allgather(message, all, bytes);
    memcpy(message, all, bytes);
    free(all);
}

void job_print(const char *format, ...) {
    if (job_world()->rank != 0)
        return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
}
