/* One rank's view of its communicator's health. A watchdog thread keeps it current, so that waits
   end even while the caller's own threads are busy or blocked. */
#ifndef CONTROL_HEALTH_MONITOR_H
#define CONTROL_HEALTH_MONITOR_H

#include <semaphore.h>

#include "base/settings.h"
#include "control/health/hearing.h"
#include "control/health/patrol.h"
#include "control/health/relay.h"
#include "device/abort_page.h"

struct monitor {
    int rank, size; /* this rank's place, and the node's count of places */
    const struct layout *layout;
    const struct settings *settings;
    struct board *board;
    struct seat *seat; /* this rank's, on the board */
    struct abort_page *abort_page;
    struct ledger_page *page; /* set before monitor_start */
    struct relay relay;       /* whose tree is set before monitor_open */

    const struct member *members; /* by rank */

    _Atomic tutti_status failure; /* stored after `reason` and `blame` */
    char reason[ERROR_TEXT_SIZE];
    struct blame blame; /* the board's, which outlasts it; monitor_free frees the ranks */
    pthread_mutex_t failing;

    pthread_mutex_t rounding; /* over `finder`, `activity` and the relay's duty */
    struct stall_finder finder;
    uint64_t activity; /* changes with all that the node's ranks do */
    int64_t quiet_since;
    struct patrol patrol;
    bool has_warned_of_hold;

    void (*_Atomic tend)(void *); /* stored after `tended` */
    void *tended;

    struct daemon watchdog;
    sem_t seated;
    bool watching;
};

/* Collective over the node: opens the board, and starts the relay. monitor_stop follows, whatever
   this returns; a zeroed or stopped monitor may be stopped too. */
tutti_status monitor_open(struct monitor *monitor, const struct layout *layout, struct hub *hub,
                          const struct settings *settings);

/* Starts the watchdog. The functions below need that. */
tutti_status monitor_start(struct monitor *monitor, struct abort_page *abort_page,
                           const struct member *members);

/* From now on, the watchdog calls `tend` at each of its rounds, and soon after a failure. */
static inline void monitor_tend(struct monitor *monitor, void (*tend)(void *), void *tended) {
    monitor->tended = tended;
    atomic_store(&monitor->tend, tend);
}

/* What a rank of another node sent before it left may still be on its way. */
static inline bool monitor_has_left(const struct monitor *monitor, int rank) {
    const struct layout *layout = monitor->layout;
    _Atomic uint64_t *left = board_left_on(monitor->board, layout, layout->node_of[rank]);
    return atomic_load(left) >> layout->local_rank_of[rank] & 1;
}

/* After a failure, on a GPU transport: whether every rank that can has set its failure word. */
bool monitor_all_have_heard(const struct monitor *monitor);

/* Tells the peers that this rank has left. Its calls must have finished. */
void monitor_stop(struct monitor *monitor);
void monitor_free(struct monitor *monitor);

static inline struct seat *monitor_seat(const struct monitor *monitor) {
    return monitor->seat;
}

/* What the watchdog does between its checks: publishes this rank's waits, looks for deaths, and
   tends the relay. A thread that holds an inquest does it too, since it may be the watchdog.
   Gives the time until the next round is due. */
int64_t monitor_round(struct monitor *monitor);

/* TUTTI_OK, or the failure, which also becomes this thread's last error. Any thread may ask. After
   a fault it waits for the inquest. */
tutti_status monitor_status(struct monitor *monitor);

/* The same, but it leaves the inquest to the watchdog. Unless that ends at once, it gives what this
   rank knows: its own fault, or what a transport has `found`, with this thread's last error. */
tutti_status monitor_glance(struct monitor *monitor, tutti_status found);

/* Fails every rank, on every node, with `status` and this thread's last error, unless a failure
   came first. Returns as monitor_status. */
tutti_status monitor_blame(struct monitor *monitor, tutti_status status, struct blame blame);

/* The same. An abort is this rank's fault, and so is a failure of the system unless it came from a
   peer. Any other is nobody's. */
tutti_status monitor_fail(struct monitor *monitor, tutti_status status);

#endif
