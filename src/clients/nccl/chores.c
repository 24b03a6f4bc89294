/* Runs the shifts of a group side by side. */
#include "chores.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

struct shift {
    ncclComm_t comm;
    struct chore *chores;
    bool is_background, is_cancelled, has_thread;
    pthread_t thread;
    ncclResult_t result;
    struct shift *next;
};

ncclResult_t chores_add(struct shift **shifts, ncclComm_t comm, struct chore chore) {
    while (*shifts && (*shifts)->comm != comm)
        shifts = &(*shifts)->next;
    struct chore *copy = malloc(sizeof *copy);
    if (copy && !*shifts && (*shifts = malloc(sizeof **shifts))) {
        **shifts = (struct shift){comm, .is_background = comm->options.nonblocking};
        atomic_fetch_add(&comm->holds, USE);
    }
    if (!copy || !*shifts) {
        free(copy);
        return FAIL(ncclSystemError, "could not allocate a group's work");
    }
    struct chore **last = &(*shifts)->chores;
    while (*last)
        last = &(*last)->next;
    *copy = chore;
    *last = copy;
    (*shifts)->is_background &= !chore.always_blocks;
    return ncclSuccess;
}

static void *work(void *argument) {
    struct shift *shift = argument;
    for (struct chore *chore = shift->chores, *next; chore; chore = next) {
        ncclResult_t result = chore->run(shift->comm, chore->argument, shift->is_cancelled);
        if (shift->result == ncclSuccess)
            shift->result = result;
        next = chore->next;
        free(chore);
    }
    if (!shift->is_background) {
        handle_leave(shift->comm);
        return NULL;
    }
    if (shift->result != ncclSuccess)
        shift->comm->late_result = shift->result;
    /* The use ends before the program hears, or its abort would take the rank for a busy one. */
    atomic_fetch_sub(&shift->comm->holds, USE - LOOK);
    shift->comm->busy--;
    handle_let_go(shift->comm, LOOK);
    return NULL;
}

static void *work_alone(void *shift) {
    work(shift);
    free(shift);
    return NULL;
}

/* Signals are for the program's own threads, but a blocked fault would skip its handler. */
static bool start_thread(pthread_t *thread, void *(*run)(void *), struct shift *shift) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, earlier;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &earlier);
    int error = pthread_create(thread, NULL, run, shift);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    return error == 0;
}

static bool start_in_background(struct shift *shift) {
    pthread_t thread;
    shift->comm->busy++;
    if (start_thread(&thread, work_alone, shift)) {
        pthread_detach(thread);
        return true;
    }
    shift->comm->busy--;
    return false;
}

/* The last shift runs on this thread, and so does any for which there is no other. */
ncclResult_t chores_run(struct shift *shifts, bool is_cancelled) {
    ncclResult_t result = ncclSuccess;
    for (struct shift **link = &shifts, *shift; (shift = *link);) {
        struct shift *next = shift->next;
        shift->is_cancelled = is_cancelled;
        if (shift->is_background && !is_cancelled && start_in_background(shift)) {
            result = ncclInProgress;
            *link = next;
            continue;
        }
        shift->is_background = false;
        shift->has_thread = next && start_thread(&shift->thread, work, shift);
        link = &shift->next;
    }
    for (struct shift *shift = shifts; shift; shift = shift->next)
        if (!shift->has_thread)
            work(shift);
    for (struct shift *shift = shifts, *next; shift; shift = next) {
        if (shift->has_thread)
            pthread_join(shift->thread, NULL);
        if (shift->result != ncclSuccess && (result == ncclSuccess || result == ncclInProgress))
            result = shift->result;
        next = shift->next;
        free(shift);
    }
    return result;
}
