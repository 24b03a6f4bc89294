/* The watchdog's checks for what no single wait can see. */
#ifndef CONTROL_HEALTH_PATROL_H
#define CONTROL_HEALTH_PATROL_H

#include <stdint.h>

struct monitor;

/* Zeroed at first. */
struct patrol {
    uint64_t deadlock; /* that is suspected */
    int64_t deadlock_since;
    int64_t warned_at;
};

/* One round. What it finds fails the communicator, or is logged. */
void patrol_run(struct monitor *monitor);

/* compare.c. The part of that for GPU transports. */
void patrol_compare(struct monitor *monitor);

#endif
