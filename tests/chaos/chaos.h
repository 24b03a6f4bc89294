/* One run of the chaos test: what its seed decides, and what its ranks report. */
#ifndef CHAOS_CHAOS_H
#define CHAOS_CHAOS_H

#include <pthread.h>
#include <stdatomic.h>

#include "support/test.h"

enum { MOST_RANKS = 5, MOST_STEPS = 8, MOST_COMMS = 64, MOST_INVITATIONS = 16 };

enum action {
    CREATE,
    PLAIN_CALL,
    OWNED_CALL,
    RING, /* a group of a send and a receive */
    GROUPED_CALLS,
    ALLOCATE,
    SPLIT,
    SHRINK,
    GROW,
    DESTROY,
    RECOVER /* never a step: the shrink that follows a failure */
};

enum fault_kind { KILL, STOP, MISMATCH, NO_FAULT };

struct fault {
    enum fault_kind kind;
    int victim;
    int step; /* -1 for the victim's first recovery */
    long delay_us;
};

struct script {
    uint64_t seed;
    int size, steps;
    int founders, grow_step; /* the other ranks join in that step, which is 0 if there are none */
    struct step {
        enum action action;
        size_t count;
        int detail;
    } step[MOST_STEPS];
    struct fault faults[2];
    int pause_ms; /* of a stopped rank; -1 until all others have ended */
    /* A short timeout, where the ranks cannot but wait it out. A busy machine may then make them
       drop anybody, so only the others promise that every rank which is no victim finishes. */
    bool has_short_timeout;
};

/* In memory that the run's processes share. Ranks keep their first numbers here. */
struct results {
    pthread_barrier_t start;
    tutti_id id;
    atomic_int comm_count;
    struct seen_comm {
        unsigned ranks;
        bool has_grown;
    } comms[MOST_COMMS]; /* each that was seen to work */
    atomic_int invitation_count;
    struct invitation {
        tutti_id id;
        atomic_uint old_ranks; /* stored last */
    } invitations[MOST_INVITATIONS];
    atomic_uint grown_from; /* the old ranks of a grow that has succeeded on some rank */
    atomic_bool founders_have_ended;
    struct rank_result {
        enum rank_outcome { UNFINISHED, FINISHED, NEVER_JOINED, LISTED, LEFT_OUT, NO_GPU } outcome;
        int step, recoveries;
        enum action action;
        bool has_failed_to_grow; /* in its last attempt */
        atomic_bool is_idle;     /* it waits for an invitation */
        char error[256];         /* the last that it met */
    } ranks[MOST_RANKS];
};

/* script.c */
struct script script_from(uint64_t seed);
bool script_strikes_a_founder(const struct script *script);
void script_print(const struct script *script, const struct results *results);

/* worker.c. The life of one rank's process. */
_Noreturn void run_worker(const struct script *script, struct results *shared, int index);

/* steps.c */
struct worker {
    const struct script *script;
    int index, device;
    tutti_stream stream;
    tutti_comm *comm;
    int size, members[MOST_RANKS]; /* of `comm` */
    bool has_recovered;            /* any of them */
    bool has_grown;
};

/* Any step between creation and the shrink. A success is checked, and a failure returned. */
tutti_status step_run(const struct worker *worker, int step);

/* Gathers one number from each rank. */
tutti_status step_gather(const struct worker *worker, int32_t mine, int32_t *all);

/* leaks.c. What of the library's this process holds, and what lies in the folders that it could
   leave files in. */
int leftovers_in_process(void);
int leftovers_in_folders(void);

#endif
