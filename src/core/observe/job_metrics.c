/* Writes the totals of this node's ranks in Prometheus's text format. Each node has an exporter. */
#include <inttypes.h>

#include "core/observe/jobs.h"

enum metric { WAITED, KEPT_WAITING, AT_FAULT, CALLS, BYTES, METRICS };

static const struct {
    const char *name, *type, *help;
} metrics[METRICS] = {
    {"tutti_waited_seconds_total", "counter", "Time that the rank has waited for other ranks."},
    {"tutti_kept_waiting_seconds", "gauge",
     "How much longer the other ranks have waited, on average."},
    {"tutti_at_fault", "gauge", "1 while the job waits for this rank, or has failed through it."},
    {"tutti_calls_total", "counter", "Successful calls of the rank's process."},
    {"tutti_bytes_total", "counter", "Bytes of those calls."},
};

static void add_labels(struct text *text, enum metric metric, const struct seen_job *job,
                       int rank) {
    text_add(text, "%s{tutti_job=\"%08" PRIx32 "\",rank=\"%d\"", metrics[metric].name,
             job->identity.tag, rank);
}

static bool is_on_this_node(const struct seen_jobs *seen, int job, const struct status_row *row) {
    for (int i = 0; i < seen->process_count; i++)
        if (seen->processes[i].job == job && seen->processes[i].node == row->node)
            return true;
    return false;
}

static void add_waits_metric(struct text *text, enum metric metric, const struct seen_jobs *seen,
                             int index) {
    const struct seen_job *job = &seen->jobs[index];
    for (const struct job_rank *each = job->ranks; each < job->ranks + job->count; each++) {
        int64_t ms = metric == WAITED ? each->row.summary.waited_ms : each->kept_waiting_ms;
        if (!is_on_this_node(seen, index, &each->row))
            continue;
        add_labels(text, metric, job, each->row.rank);
        if (metric == AT_FAULT)
            text_add(text, "} %d\n", each->is_at_fault);
        else
            text_add(text, "} %" PRId64 ".%03d\n", ms / 1000, (int)(ms % 1000));
    }
}

/* A series for each communicator, since a sum would fall when one is destroyed. */
static void add_totals_metric(struct text *text, enum metric metric, const struct seen_job *job,
                              const struct seen_process *process) {
    struct status_identity identity;
    for (uint32_t index = 0; index < status_page_top(process->page); index++) {
        const struct status_entry *entry = &process->page->entries[index];
        status_read_identity(entry, &identity);
        for (int kind = 0; identity.key && identity.tag && kind < COLLECTIVE_COUNT; kind++) {
            const struct status_total *total = &entry->totals[kind];
            if (atomic_load(&total->calls) == 0)
                continue;
            add_labels(text, metric, job, process->global_rank);
            text_add(text,
                     ",communicator=\"%08" PRIx32
                     "\",communicator_rank=\"%d\",call=\"%s\"} %" PRIu64 "\n",
                     identity.tag, identity.rank, collectives[kind].name,
                     atomic_load(metric == CALLS ? &total->calls : &total->bytes));
        }
    }
}

void jobs_add_metrics(const struct seen_jobs *seen, struct text *text) {
    for (enum metric metric = 0; metric < METRICS; metric++) {
        text_add(text, "# HELP %s %s\n# TYPE %s %s\n", metrics[metric].name, metrics[metric].help,
                 metrics[metric].name, metrics[metric].type);
        for (int i = 0; metric < CALLS && i < seen->count; i++)
            add_waits_metric(text, metric, seen, i);
        for (int i = 0; metric >= CALLS && i < seen->process_count; i++)
            add_totals_metric(text, metric, &seen->jobs[seen->processes[i].job],
                              &seen->processes[i]);
    }
}
