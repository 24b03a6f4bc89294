/* The jobs that `tutti status` can see on this node, and who holds each up. */
#ifndef CORE_OBSERVE_JOBS_H
#define CORE_OBSERVE_JOBS_H

#include <tutti/observe.h>

#include "core/observe/status_page.h"

struct job_rank {
    struct status_row row;
    bool is_at_fault; /* others wait for it, and it waits for nobody; or a failure names it */
    bool is_in_cycle; /* it waits for itself through others */
    int64_t kept_waiting_ms;
    int waiters; /* for jobs_analyse */
};

struct seen_job {
    struct status_identity identity; /* of the rank that listed it; with no tag during creation */
    struct status_waits report;      /* the same rank's */
    int64_t listed_at;               /* or 0 if no rank that can be seen has listed it yet */
    int count;
    struct job_rank *ranks; /* as jobs_analyse leaves them */
    int *listed;            /* room for a list of all its ranks */
};

struct seen_process {
    const struct status_page *page;
    int job; /* its index */
    int pid, global_rank, node;
};

struct seen_jobs {
    int count, process_count;
    struct seen_job *jobs;
    struct seen_process *processes;
    bool is_of_rank;      /* the process that was named has ranks itself */
    struct error refusal; /* why a process could not be seen */
};

/* Those of a process: a rank, or the ancestor of some. With 0, all of this user's. jobs_close
   follows in any case. */
tutti_status jobs_find(int pid, struct seen_jobs *seen);
void jobs_close(struct seen_jobs *seen);

/* job_analysis.c. Takes the rows in the job's order, and fills in the rest. Afterwards they await
   global ranks, and those that have kept the others waiting longest come first. */
void jobs_analyse(struct job_rank *ranks, int count);

static inline bool row_is_waiting(const struct status_row *row) {
    return row->summary.wait_ms > 0 && !row->has_stopped && !row->has_left;
}

/* job_metrics.c */
void jobs_add_metrics(const struct seen_jobs *seen, struct text *text);

/* job_report.c */
void jobs_describe(const struct seen_jobs *seen, tutti_job_format format, struct text *text);

#endif
