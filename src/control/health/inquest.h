/* Before a mismatch or a timeout fails the communicator, the rank that found it hears the others,
   so that the error can name them all. An inquest ends as soon as they are heard, or a failure is
   posted, and always within a fraction of a second. Any thread may hold one. */
#ifndef CONTROL_HEALTH_INQUEST_H
#define CONTROL_HEALTH_INQUEST_H

#include "control/health/monitor.h"

/* These fail the communicator, and return as monitor_status. If the inquest adds nothing, this
   thread's last error stands, and `peer` is at fault unless it is -1. */
tutti_status inquest_on_mismatch(struct monitor *monitor, uint64_t call, int peer);
tutti_status inquest_on_timeout(struct monitor *monitor, struct complaint complaint);

/* As inquest_on_timeout, for a wait that cannot see progress. TUTTI_OK if all who are needed are in
   the call too, so that it may well be moving. */
tutti_status inquest_on_slowness(struct monitor *monitor, struct complaint complaint);

/* Logs who is missing. */
void inquest_on_delay(struct monitor *monitor, struct complaint complaint);

/* A transport's error often follows from a death, so that gets time to be found first. It blames
   nobody, since the death may yet be found too late. */
tutti_status inquest_on_error(struct monitor *monitor, tutti_status status);

#endif
