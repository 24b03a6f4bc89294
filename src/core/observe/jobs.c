/* Finds the processes that have ranks, and reads their jobs. */
#include "core/observe/jobs.h"

#include <dirent.h>
#include <stdlib.h>

#include "base/process.h"

/* Until a process has a job, the one that it is creating stands in. */
static const struct status_entry *find_job(const struct status_page *page,
                                           struct status_job *head) {
    seqlock_read(page->job, head, sizeof *head);
    const struct status_entry *entry = status_find_entry(page, head->key);
    if (!entry)
        *head = (struct status_job){0};
    for (uint32_t index = 0; !entry && index < status_page_top(page); index++)
        entry = status_key_of(&page->entries[index]) ? &page->entries[index] : NULL;
    return entry;
}

/* False if the process has none. */
static bool read_job(const struct status_page *page, struct seen_job *job) {
    struct status_job head;
    const struct status_entry *entry = find_job(page, &head);
    if (!entry)
        return false;
    *job = (struct seen_job){.listed_at = MAX(head.listed_at, 0)};
    status_read_identity(entry, &job->identity);
    status_read_waits(entry, &job->report);
    job->count = (int)time_clamp(head.rows, 0, MIN(job->identity.size, STATUS_ROWS));
    return job->identity.key != 0;
}

static bool is_same_job(const struct status_identity *one, const struct status_identity *other) {
    return one->tag == other->tag && one->size == other->size &&
           (one->tag || strcmp(one->name, other->name) == 0);
}

static tutti_status read_ranks(const struct status_page *page, struct seen_job *job) {
    if (!(job->ranks = calloc((size_t)job->count + 1, sizeof *job->ranks + sizeof *job->listed)))
        return error_from_errno("allocate the list of ranks");
    job->listed = (int *)(job->ranks + job->count);
    for (int rank = 0; rank < job->count; rank++)
        status_read_row(page, rank, job->count, &job->ranks[rank].row);
    jobs_analyse(job->ranks, job->count);
    return TUTTI_OK;
}

static bool make_room(struct seen_jobs *seen) {
    struct seen_job *jobs = realloc(seen->jobs, ((size_t)seen->count + 1) * sizeof *jobs);
    seen->jobs = jobs ? jobs : seen->jobs;
    struct seen_process *processes =
        realloc(seen->processes, ((size_t)seen->process_count + 1) * sizeof *processes);
    seen->processes = processes ? processes : seen->processes;
    return jobs && processes;
}

/* It takes the page over. Of a job's lists, the latest counts: its process may have stopped. */
static tutti_status add_process(struct seen_jobs *seen, int pid, const struct status_page *page) {
    struct seen_job job;
    bool has_job = page && read_job(page, &job);
    if (!has_job || !make_room(seen)) {
        tutti_status status = has_job ? error_from_errno("allocate the list of jobs") : TUTTI_OK;
        status_page_unmap(page);
        return status;
    }
    int index = 0;
    while (index < seen->count && !is_same_job(&seen->jobs[index].identity, &job.identity))
        index++;
    seen->processes[seen->process_count++] =
        (struct seen_process){page, index, pid, job.identity.root_rank, job.identity.node};
    if (index == seen->count)
        seen->count++;
    else if (job.listed_at > seen->jobs[index].listed_at)
        free(seen->jobs[index].ranks);
    else
        return TUTTI_OK;
    seen->jobs[index] = job;
    return read_ranks(page, &seen->jobs[index]);
}

/* Other users' processes are left out. */
static tutti_status try_process(struct seen_jobs *seen, int pid) {
    const struct status_page *page;
    if (status_page_map(pid, &page) == TUTTI_ERR_UNSUPPORTED)
        seen->refusal = error_of(TUTTI_ERR_UNSUPPORTED);
    return add_process(seen, pid, page);
}

/* The peers' numbers are those of their own PID namespace, so each must prove to be the peer. */
static tutti_status add_peers(struct seen_jobs *seen) {
    const struct status_identity identity = seen->jobs[0].identity;
    tutti_status status = TUTTI_OK;
    for (int local = 0; local < identity.local_size && status == TUTTI_OK; local++) {
        const struct status_page *page = NULL;
        bool is_known = false;
        for (int i = 0; i < seen->process_count; i++)
            is_known |=
                status_find_entry(seen->processes[i].page, identity.peers[local].key) != NULL;
        if (!is_known)
            status_page_map(identity.peers[local].pid, &page);
        if (status_find_entry(page, identity.peers[local].key))
            status = add_process(seen, identity.peers[local].pid, page);
        else
            status_page_unmap(page);
    }
    return status;
}

static bool descends_from(int pid, int ancestor) {
    enum { MAX_DEPTH = 256 }; /* numbers may be reused while it looks */
    for (int depth = 0; pid > 0 && pid != ancestor && depth < MAX_DEPTH; depth++)
        pid = process_facts_of(pid).parent;
    return pid == ancestor;
}

static tutti_status add_descendants(struct seen_jobs *seen, int ancestor) {
    tutti_status status = TUTTI_OK;
    DIR *processes = opendir("/proc");
    if (!processes)
        return error_from_errno("list the processes");
    for (const struct dirent *entry; status == TUTTI_OK && (entry = readdir(processes));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && (ancestor == 0 || descends_from(pid, ancestor)))
            status = try_process(seen, pid);
    }
    closedir(processes);
    return status;
}

tutti_status jobs_find(int pid, struct seen_jobs *seen) {
    const struct status_page *page = NULL;
    *seen = (struct seen_jobs){0};
    tutti_status status = pid ? status_page_map(pid, &page) : TUTTI_OK;
    /* A launcher may be another user's, as Slurm's is. */
    if (status != TUTTI_OK && status != TUTTI_ERR_USAGE)
        return status;
    seen->refusal = error_of(status);
    TRY(add_process(seen, pid, page));
    seen->is_of_rank = seen->count > 0;
    TRY(seen->is_of_rank ? add_peers(seen) : add_descendants(seen, pid));
    TRY(seen->count > 0 ? TUTTI_OK : error_raise(&seen->refusal));
done:
    return status;
}

void jobs_close(struct seen_jobs *seen) {
    for (int i = 0; i < seen->count; i++)
        free(seen->jobs[i].ranks);
    for (int i = 0; i < seen->process_count; i++)
        status_page_unmap(seen->processes[i].page);
    free(seen->jobs);
    free(seen->processes);
}
