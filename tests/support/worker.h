/* A rank process: it takes commands from its parent, and answers each with a report. */
#ifndef SUPPORT_WORKER_H
#define SUPPORT_WORKER_H

#include "support/test.h"

struct command {
    const struct test *test;
    uintptr_t
        options_address; /* the parent's address of `options`: a rank may be loaded elsewhere */
    int size;
    uint64_t seed;
    bool keep_comm; /* from the last test */
};

/* Of the ranks' outcomes, the one that is latest here is the test's. */
enum outcome { OUTCOME_DYING, OUTCOME_PASSED, OUTCOME_SKIPPED, OUTCOME_NO_GPU, OUTCOME_FAILED };

struct report {
    enum outcome outcome;
    char text[2048];
};

_Noreturn void worker_main(int index, int socket, struct sync_area *sync_area);

/* Ends the test and the process. Outside a rank process it prints the text and exits. */
_Noreturn void worker_fail(const char *text);

/* Marks the test as skipped. Every rank calls it, and then returns from the body. */
void worker_skip(const char *reason);

/* Kills this process with SIGKILL. Its part of the test has passed. */
_Noreturn void worker_die(void);

/* For a process that something else will kill with SIGKILL. */
void worker_announce_death(void);

#endif
