/* Runs a group's job lists in parallel. */
#include "jobs.h"

#include <stdlib.h>

#include "base/spawn.h"

struct job_list {
    ncclComm_t comm;
    struct async_job *jobs;
    bool is_background, is_cancelled, has_thread;
    pthread_t thread;
    ncclResult_t result;
    struct job_list *next;
};

ncclResult_t jobs_add(struct job_list **lists, ncclComm_t comm, struct async_job job) {
    while (*lists && (*lists)->comm != comm)
        lists = &(*lists)->next;
    struct async_job *copy = malloc(sizeof *copy);
    if (copy && !*lists && (*lists = malloc(sizeof **lists))) {
        **lists = (struct job_list){comm, .is_background = comm->options.nonblocking};
        atomic_fetch_add(&comm->references, REF_USE);
    }
    if (!copy || !*lists) {
        free(copy);
        return FAIL(ncclSystemError, "could not allocate a group's work");
    }
    struct async_job **last = &(*lists)->jobs;
    while (*last)
        last = &(*last)->next;
    *copy = job;
    *last = copy;
    (*lists)->is_background &= !job.always_blocks;
    return ncclSuccess;
}

static void *run_list(void *argument) {
    struct job_list *list = argument;
    for (struct async_job *job = list->jobs, *next; job; job = next) {
        ncclResult_t result = job->run(list->comm, job->argument, list->is_cancelled);
        if (list->result == ncclSuccess)
            list->result = result;
        next = job->next;
        free(job);
    }
    if (!list->is_background) {
        handle_leave(list->comm);
        return NULL;
    }
    if (list->result != ncclSuccess)
        list->comm->async_result = list->result;
    /* Drop the use before the program can see the result, or its abort would take the rank for a
       busy one. */
    atomic_fetch_sub(&list->comm->references, REF_USE - REF_QUERY);
    list->comm->busy--;
    handle_release(list->comm, REF_QUERY);
    return NULL;
}

static void *run_list_detached(void *list) {
    run_list(list);
    free(list);
    return NULL;
}

static bool start_in_background(struct job_list *list) {
    pthread_t thread;
    list->comm->busy++;
    if (thread_spawn(&thread, run_list_detached, list) == 0) {
        pthread_detach(thread);
        return true;
    }
    list->comm->busy--;
    return false;
}

/* The last list runs on this thread, and so does any whose thread cannot be started. */
ncclResult_t jobs_run(struct job_list *lists, bool is_cancelled) {
    ncclResult_t result = ncclSuccess;
    for (struct job_list **link = &lists, *list; (list = *link);) {
        struct job_list *next = list->next;
        list->is_cancelled = is_cancelled;
        if (list->is_background && !is_cancelled && start_in_background(list)) {
            result = ncclInProgress;
            *link = next;
            continue;
        }
        list->is_background = false;
        list->has_thread = next && thread_spawn(&list->thread, run_list, list) == 0;
        link = &list->next;
    }
    for (struct job_list *list = lists; list; list = list->next)
        if (!list->has_thread)
            run_list(list);
    for (struct job_list *list = lists, *next; list; list = next) {
        if (list->has_thread)
            pthread_join(list->thread, NULL);
        if (list->result != ncclSuccess && (result == ncclSuccess || result == ncclInProgress))
            result = list->result;
        next = list->next;
        free(list);
    }
    return result;
}
