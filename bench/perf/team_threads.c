/* Several ranks in each process. Every rank has a thread, which sets it up and checks its results.
   With --ngpus, the first of each few ranks makes the timed calls of them all. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "meeting.h"
#include "options.h"
#include "quit.h"
#include "team.h"

/* Only the main thread, at place 0, speaks for its process. */
static struct team processes;
static struct meeting *threads, *banks[TUTTI_MAX_NODE_RANKS];
static int places;
static bool (*run_rank)(void);
static _Thread_local int place;

static void barrier(void) {
    meeting_barrier(threads);
    if (processes.size == 1)
        return;
    if (place == 0)
        processes.barrier();
    meeting_barrier(threads);
}

static void allgather(const void *mine, void *all, size_t bytes) {
    char *results[TUTTI_MAX_NODE_RANKS];
    char *ours = allocate(places, bytes), *theirs = allocate(processes.size, bytes);
    meeting_allgather(threads, place, mine, ours, bytes);
    meeting_allgather(threads, place, &all, results, sizeof all);
    for (int i = 0; place == 0 && i < places; i++) {
        processes.allgather(ours + i * bytes, theirs, bytes);
        for (int process = 0; process < processes.size; process++)
            memcpy((char *)all + (process * places + i) * bytes, theirs + process * bytes, bytes);
    }
    meeting_barrier(threads);
    if (place > 0)
        memcpy(all, results[0], (size_t)processes.size * places * bytes);
    meeting_barrier(threads);
    free(theirs);
    free(ours);
}

static tutti_status create_local(int device, const tutti_config *config, tutti_comm **comm) {
    int devices[TUTTI_MAX_NODE_RANKS];
    allgather(&device, devices, sizeof device);
    if (place == 0 && tutti_comm_create_local(devices, places, config, &team.all_ranks) != TUTTI_OK)
        fail("%s", tutti_last_error());
    team_share(&team.all_ranks, sizeof(tutti_comm *));
    *comm = tutti_comm_member(team.all_ranks, place);
    return TUTTI_OK;
}

/* The other threads stay until the exit, and so does the memory that they hold. */
static void leave(void) {
    while (place > 0)
        pause();
    tutti_comm_destroy(team.all_ranks);
    processes.leave();
}

static void take_place(int own) {
    place = own;
    team = (struct team){.rank = processes.rank * places + place,
                         .size = processes.size * places,
                         .barrier = barrier,
                         .allgather = allgather,
                         .create_comm = processes.size == 1 ? create_local : team_create_from_id,
                         .leave = leave};
}

static void *thread_main(void *own) {
    take_place((int)(intptr_t)own);
    run_rank();
    team_leave();
    return NULL;
}

void team_add_threads(bool (*run)(void)) {
    places = options.threads * options.ranks_per_thread;
    if (places == 1)
        return;
    processes = team;
    run_rank = run;
    /* While one thread drives several ranks, the others leave their cores to the library. */
    threads = meeting_open(places, places * (options.ranks_per_thread > 1 ? 2 : 1));
    for (int bank = 0; bank < options.threads; bank++)
        banks[bank] = meeting_open(options.ranks_per_thread, 2 * places);
    take_place(0);
    for (intptr_t other = 1; other < places; other++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, thread_main, (void *)other))
            fail("cannot start a rank's thread");
        pthread_detach(thread);
    }
}

bool team_gather_bank(const void *mine, void *all, size_t bytes) {
    int size = options.ranks_per_thread;
    meeting_allgather(banks[place / size], place % size, mine, all, bytes);
    return place % size == 0;
}
