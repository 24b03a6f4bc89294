/* Times -n buffers that live at once, and -n that follow each other. */
#include "allocation.h"

#include <stdlib.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"
#include "report.h"
#include "timeout.h"

enum { CREATE = 1, DESTROY = 2 };

/* A NULL communicator's rank is driven by another thread. */
static double time_pass(tutti_comm *comm, tutti_buffer **buffers, int actions) {
    timeout_start("tutti", "");
    int64_t start = job_start_together();
    for (int i = 0; comm && i < options.iterations; i++) {
        if (actions & CREATE)
            require_tutti(tutti_buffer_create(comm, options.max_bytes, TUTTI_U8, &buffers[i]));
        if (actions & DESTROY)
            tutti_buffer_destroy(buffers[i]);
    }
    return job_reduce((double)(clock_ns() - start) / 1e6, JOB_MAX);
}

void allocation_run(const struct setup *setup) {
    tutti_comm *comm = setup->backends[0].comm;
    bool one_handle = job.all_ranks && options.threads == 1;
    if (one_handle)
        comm = job.rank == 0 ? job.all_ranks : NULL;
    tutti_buffer **buffers = allocate(options.iterations, sizeof(tutti_buffer *));

    report_title("allocation");
    job_print("# %d buffers of %zu bytes, made through %s; a row for each repeat, in ms\n",
              options.iterations, options.max_bytes,
              one_handle ? "the handle of all ranks" : "each rank's handle");
    job_print("# %10s  %12s  %12s\n", "create all", "destroy all", "one by one");
    for (int repeat = 0; repeat < options.repeats; repeat++) {
        double create = time_pass(comm, buffers, CREATE);
        double destroy = time_pass(comm, buffers, DESTROY);
        job_print("%12.3f  %12.3f  %12.3f\n", create, destroy,
                  time_pass(comm, buffers, CREATE | DESTROY));
    }
    free(buffers);
}
