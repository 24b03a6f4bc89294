/* Several ranks in each process. Every rank has a thread, which sets it up and checks its results.
   The first of every `group_size` ranks makes the timed calls of them all. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/shm_group.h"

/* Only the main thread, whose local_index is 0, talks to other processes. */
static struct job processes;
static struct shm_group *threads, *thread_groups[TUTTI_MAX_NODE_RANKS];
static int process_ranks, group_size;
static bool (*run_rank)(void);
static _Thread_local int local_index;

static void barrier(void) {
    shm_group_barrier(threads);
    if (processes.size == 1)
        return;
    if (local_index == 0)
        processes.barrier();
    shm_group_barrier(threads);
}

static void allgather(const void *mine, void *all, size_t bytes) {
    char *results[TUTTI_MAX_NODE_RANKS];
    char *ours = allocate(process_ranks, bytes), *theirs = allocate(processes.size, bytes);
    shm_group_allgather(threads, local_index, mine, ours, bytes);
    shm_group_allgather(threads, local_index, &all, results, sizeof all);
    for (int i = 0; local_index == 0 && i < process_ranks; i++) {
        processes.allgather(ours + i * bytes, theirs, bytes);
        for (int process = 0; process < processes.size; process++)
            memcpy((char *)all + (process * process_ranks + i) * bytes, theirs + process * bytes,
                   bytes);
    }
    shm_group_barrier(threads);
    if (local_index > 0)
        memcpy(all, results[0], (size_t)processes.size * process_ranks * bytes);
    shm_group_barrier(threads);
    free(theirs);
    free(ours);
}

static tutti_status create_local(int device, const tutti_config *config, tutti_comm **comm) {
    int devices[TUTTI_MAX_NODE_RANKS];
    allgather(&device, devices, sizeof device);
    if (local_index == 0 &&
        tutti_comm_create_local(devices, process_ranks, config, &job.all_ranks) != TUTTI_OK)
        fail("%s", tutti_last_error());
    job_broadcast(&job.all_ranks, sizeof(tutti_comm *));
    *comm = tutti_comm_member(job.all_ranks, local_index);
    return TUTTI_OK;
}

/* The other threads stay until the exit, and so does the memory that they hold. */
static void finish(void) {
    while (local_index > 0)
        pause();
    tutti_comm_destroy(job.all_ranks);
    processes.finish();
}

static void join(int own) {
    local_index = own;
    job = (struct job){.rank = processes.rank * process_ranks + local_index,
                       .size = processes.size * process_ranks,
                       .barrier = barrier,
                       .allgather = allgather,
                       .create_comm = processes.size == 1 ? create_local : job_create_from_id,
                       .finish = finish};
}

static void *thread_main(void *own) {
    join((int)(intptr_t)own);
    run_rank();
    job_finish();
    return NULL;
}

void job_add_threads(int thread_count, int ranks_per_thread, bool (*run)(void)) {
    process_ranks = thread_count * ranks_per_thread;
    if (process_ranks == 1)
        return;
    processes = job;
    group_size = ranks_per_thread;
    run_rank = run;
    /* While one thread drives several ranks, the others leave their cores to the library. */
    threads = shm_group_create(process_ranks, process_ranks * (ranks_per_thread > 1 ? 2 : 1));
    for (int i = 0; i < thread_count; i++)
        thread_groups[i] = shm_group_create(ranks_per_thread, 2 * process_ranks);
    join(0);
    for (intptr_t other = 1; other < process_ranks; other++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, thread_main, (void *)other))
            fail("cannot start a rank's thread");
        pthread_detach(thread);
    }
}

bool job_thread_allgather(const void *mine, void *all, size_t bytes) {
    shm_group_allgather(thread_groups[local_index / group_size], local_index % group_size, mine,
                        all, bytes);
    return local_index % group_size == 0;
}
