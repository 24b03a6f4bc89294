/* The thread that runs a process's adders. */
#include <sched.h>
#include <sys/prctl.h>

#include "adder.h"
#include "base/daemon.h"
#include "base/fork.h"
#include "base/futex.h"

/* It naps where it might yield, since a yield to a thread that spins on its stream lasts for a
   whole time slice. */
#define SPIN_TIME (50 * MICROSECOND)
#define NAP (10 * MICROSECOND)
/* A longer wait is for a stream or a peer that is late. */
#define NAP_TIME (200 * MILLISECOND)
#define MAX_SLEEP (3600 * SECOND)

/* The first is held while the thread starts or ends, and the second while the list is used. */
static pthread_mutex_t thread_lock = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, adder) adders;
static struct daemon thread;
static _Atomic uint32_t wakeups;
static _Atomic bool is_asleep;

static void forget_adders(void) {
    thread_lock = lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&adders);
}
ON_FORK(forget_adders)

static void wake(void *unused) {
    wakeups++;
    if (is_asleep)
        futex_wake_all(&wakeups);
}

void adder_expect_call(void *adder) {
    ((struct adder *)adder)->expected_calls++;
    wake(NULL);
}

/* A rank that is bound to one core, as mpirun does, spins on it while it waits for its stream. The
   thread then takes any core of the process's cgroup. */
static void leave_single_core(void) {
    enum { THREADS_PER_CORE = 2 };
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) > THREADS_PER_CORE)
        return;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

/* Gives the busiest one's state. False if there is none. */
static bool advance_all(enum adder_state *busiest) {
    struct adder *adder;
    *busiest = ADDER_IDLE;
    pthread_mutex_lock(&lock);
    const bool has_adders = !LIST_EMPTY(&adders);
    LIST_FOREACH(adder, &adders, others) {
        const enum adder_state state = adder_advance(adder);
        *busiest = state > *busiest ? state : *busiest;
    }
    pthread_mutex_unlock(&lock);
    return has_adders;
}

static bool serve(void *unused) {
    leave_single_core();
    prctl(PR_SET_TIMERSLACK, NAP);
    for (int64_t waiting_since = clock_monotonic();;) {
        const uint32_t seen = wakeups;
        enum adder_state state;
        if (!advance_all(&state))
            return true;
        if (daemon_must_pause(DAEMON_WORKER))
            return false;
        const int64_t waited = clock_monotonic() - waiting_since;
        if (state == ADDER_IDLE || (state == ADDER_WAITING && waited > SPIN_TIME)) {
            is_asleep = true;
            futex_wait(&wakeups, seen,
                       state == ADDER_IDLE ? MAX_SLEEP
                       : waited < NAP_TIME ? NAP
                                           : MILLISECOND);
            is_asleep = false;
        }
        if (state != ADDER_WAITING)
            waiting_since = clock_monotonic();
    }
}

/* Says whether the list was empty before, or is now. */
static bool set_open(struct adder *adder, bool is_open) {
    pthread_mutex_lock(&lock);
    if (!is_open)
        LIST_REMOVE(adder, others);
    bool is_alone = LIST_EMPTY(&adders);
    if (is_open)
        LIST_INSERT_HEAD(&adders, adder, others);
    adder->is_open = is_open;
    pthread_mutex_unlock(&lock);
    return is_alone;
}

tutti_status adder_open(struct adder *adder) {
    static const struct daemon_ops ops = {"tutti-adder", DAEMON_WORKER, serve, .wake = wake};
    pthread_mutex_lock(&thread_lock);
    tutti_status status = set_open(adder, true) ? daemon_start(&thread, &ops, NULL) : TUTTI_OK;
    if (status != TUTTI_OK)
        set_open(adder, false);
    pthread_mutex_unlock(&thread_lock);
    return status;
}

void adder_close(struct adder *adder) {
    if (!adder->is_open)
        return;
    pthread_mutex_lock(&thread_lock);
    if (set_open(adder, false)) {
        wake(NULL);
        daemon_join(&thread);
    }
    pthread_mutex_unlock(&thread_lock);
}
