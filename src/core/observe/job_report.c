/* Writes jobs out: for people, or as JSON. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/observe/jobs.h"
#include "core/observe/summary.h"

enum { SHOWN_RANKS = 16 };

static double seconds_of(int64_t ms) {
    return (double)ms / 1000;
}

static const char *state_of(const struct status_row *row) {
    if (row->has_left || row->has_stopped)
        return row->has_left ? "left" : "stopped";
    if (!row->summary.is_known)
        return "unknown";
    return row_is_waiting(row) ? "waiting" : "running";
}

static int compare_numbers(const void *first, const void *second) {
    return *(const int *)first - *(const int *)second;
}

/* Puts those at fault, or those in a cycle, in `listed`. */
static int list_ranks(const struct seen_job *job, bool in_cycle) {
    int count = 0;
    for (const struct job_rank *each = job->ranks; each < job->ranks + job->count; each++)
        if (in_cycle ? each->is_in_cycle : each->is_at_fault)
            job->listed[count++] = each->row.rank;
    qsort(job->listed, (size_t)count, sizeof *job->listed, compare_numbers);
    return count;
}

static int list_awaited(const struct status_row *row, int ranks[SUMMARY_AWAITED]) {
    int count = 0;
    for (int i = 0; row_is_waiting(row) && i < SUMMARY_AWAITED; i++)
        if (row->summary.awaited[i] != NO_RANK)
            ranks[count++] = row->summary.awaited[i];
    qsort(ranks, (size_t)count, sizeof *ranks, compare_numbers);
    return count;
}

static void add_row(struct text *text, const struct job_rank *each) {
    const struct status_row *row = &each->row;
    int awaited[SUMMARY_AWAITED], count = list_awaited(row, awaited);
    text_add(text, "  %4d  %10.1f s  %8.1f s  %7d on %s  %s", row->rank,
             seconds_of(each->kept_waiting_ms), seconds_of(row->summary.waited_ms), row->pid,
             row->host, state_of(row));
    if (row_is_waiting(row))
        text_add(text, " %.1f s", seconds_of(row->summary.wait_ms));
    if (count > 0)
        text_add(text, " for %s", name_ranks(awaited, count).text);
    if (row->summary.call[0])
        text_add(text, "%s %s", row->summary.wait_ms > 0 ? " in" : "; last made",
                 row->summary.call);
    text_add(text, "\n");
}

static void add_verdict(struct text *text, const struct seen_job *job) {
    int count;
    if (job->report.failure != TUTTI_OK)
        text_add(text, "  failed with %s: %s\n",
                 tutti_status_name((tutti_status)job->report.failure), job->report.reason);
    else if ((count = list_ranks(job, false)) > 0)
        text_add(text, "  held up by %s\n", name_ranks(job->listed, count).text);
    else if ((count = list_ranks(job, true)) > 0)
        text_add(text, "  deadlock: %s wait for each other\n", name_ranks(job->listed, count).text);
}

/* Those at fault come first. */
static void add_rows(struct text *text, const struct seen_job *job) {
    int64_t age = clock_monotonic() - job->listed_at;
    int shown = 0;
    if (age > SECOND + 2 * summary_period(job->count))
        text_add(text, "  as it was %" PRId64 " s ago\n", age / SECOND);
    add_verdict(text, job);
    text_add(text, "  rank  kept waiting      waited  process\n");
    for (int pass = 0; pass < 2; pass++)
        for (const struct job_rank *each = job->ranks; each < job->ranks + job->count; each++)
            if ((each->is_at_fault || each->is_in_cycle) == (pass == 0) && shown++ < SHOWN_RANKS)
                add_row(text, each);
    if (job->count > SHOWN_RANKS)
        text_add(text, "  and %d more, which --json lists\n", job->count - SHOWN_RANKS);
}

static void add_job(struct text *text, const struct seen_jobs *seen, int index) {
    const struct seen_job *job = &seen->jobs[index];
    const struct status_identity *identity = &job->identity;
    text_add(text, "job");
    if (identity->tag)
        text_add(text, " %08" PRIx32, identity->tag);
    if (identity->name[0])
        text_add(text, " \"%s\"", identity->name);
    text_add(text, " of %d rank%s", identity->size, identity->size == 1 ? "" : "s");
    if (identity->tag)
        text_add(text, " on %d node%s", identity->nodes, identity->nodes == 1 ? "" : "s");
    text_add(text, "\n");
    if (job->count > 0)
        add_rows(text, job);
    for (int i = 0; job->count == 0 && i < seen->process_count; i++)
        if (seen->processes[i].job == index)
            text_add(text, "  rank %d (process %d) %s\n", seen->processes[i].global_rank,
                     seen->processes[i].pid,
                     identity->tag ? "has not listed it yet" : "is creating it");
}

static void add_json_numbers(struct text *text, const char *name, const int *numbers, int count) {
    text_add(text, ", \"%s\": [", name);
    for (int i = 0; i < count; i++)
        text_add(text, "%s%d", i ? ", " : "", numbers[i]);
    text_add(text, "]");
}

static void add_json_string(struct text *text, const char *name, const char *value) {
    text_add(text, ", \"%s\": ", name);
    text_add_json(text, value);
}

static void add_json_rank(struct text *text, const struct job_rank *each) {
    const struct status_row *row = &each->row;
    int awaited[SUMMARY_AWAITED];
    text_add(text, "{\"rank\": %d, \"node\": %d, \"pid\": %d", each->row.rank, row->node, row->pid);
    add_json_string(text, "host", row->host);
    add_json_string(text, "state", state_of(row));
    add_json_string(text, "call", row->summary.call);
    add_json_numbers(text, "waits_for", awaited, list_awaited(row, awaited));
    text_add(text,
             ", \"wait_ms\": %" PRId64 ", \"waited_ms\": %" PRId64 ", \"kept_waiting_ms\": %" PRId64
             "}",
             row_is_waiting(row) ? row->summary.wait_ms : 0, row->summary.waited_ms,
             each->kept_waiting_ms);
}

static void add_json_job(struct text *text, const struct seen_job *job) {
    text_add(text, "{\"id\": \"%08" PRIx32 "\", \"size\": %d, \"nodes\": %d, \"age_ms\": %" PRId64,
             job->identity.tag, job->identity.size, job->identity.nodes,
             job->count > 0 ? (clock_monotonic() - job->listed_at) / MILLISECOND : 0);
    add_json_string(text, "name", job->identity.name);
    add_json_string(text, "failure", job->report.failure != TUTTI_OK ? job->report.reason : "");
    add_json_numbers(text, "at_fault", job->listed, list_ranks(job, false));
    add_json_numbers(text, "deadlock", job->listed, list_ranks(job, true));
    text_add(text, ", \"ranks\": [");
    for (int i = 0; i < job->count; i++) {
        text_add(text, "%s", i ? ", " : "");
        add_json_rank(text, &job->ranks[i]);
    }
    text_add(text, "]}");
}

void jobs_describe(const struct seen_jobs *seen, tutti_job_format format, struct text *text) {
    if (format == TUTTI_JOB_PROMETHEUS) {
        jobs_add_metrics(seen, text);
    } else if (format == TUTTI_JOB_JSON) {
        text_add(text, "{\"version\": 1, \"jobs\": [");
        for (int i = 0; i < seen->count; i++) {
            text_add(text, "%s", i ? ", " : "");
            add_json_job(text, &seen->jobs[i]);
        }
        text_add(text, "]}\n");
    } else {
        for (int i = 0; i < seen->count; i++) {
            text_add(text, "%s", i ? "\n" : "");
            add_job(text, seen, i);
        }
    }
}
