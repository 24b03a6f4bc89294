/* Before a mismatch or a timeout fails the communicator, the rank that found it collects a snapshot
   of every rank, so that the error can name them all. That ends as soon as they have come, or a
   failure is posted, and always within a fraction of a second. */
#ifndef CONTROL_HEALTH_DIAGNOSE_H
#define CONTROL_HEALTH_DIAGNOSE_H

#include "control/health/monitor.h"

/* Starts a diagnosis, unless one of the same or a later kind is under way. If it adds nothing, this
   thread's last error stands, and the wait's peer is at fault unless that is -1.

   The control thread gets `status` at once, and the diagnosis goes on in its later rounds. Any
   other thread waits for the failure, and gets it as from monitor_status. */
tutti_status diagnose(struct monitor *monitor, enum diagnosis_kind kind, tutti_status status,
                      struct timed_out_wait wait);

static inline tutti_status diagnose_mismatch(struct monitor *monitor, uint64_t call, int peer) {
    return diagnose(monitor, DIAGNOSE_MISMATCH, TUTTI_ERR_MISMATCH,
                    (struct timed_out_wait){.call = call, .peer = peer});
}

static inline tutti_status diagnose_timeout(struct monitor *monitor, struct timed_out_wait wait) {
    return diagnose(monitor, DIAGNOSE_TIMEOUT, TUTTI_ERR_TIMEOUT, wait);
}

static inline tutti_status diagnose_error(struct monitor *monitor, tutti_status status) {
    return diagnose(monitor, DIAGNOSE_ERROR, status, (struct timed_out_wait){.peer = -1});
}

/* From monitor_round. */
void diagnosis_advance(struct monitor *monitor);

#endif
