/* Multicast objects. Each is a memfd that lists its team, and where the bound memory can be
   opened. */
#ifndef SIM_MULTICAST_H
#define SIM_MULTICAST_H

#include <stdatomic.h>

#include "vmm.h"

enum { MAX_BOUND_RANGES = 8 };

/* Memory that one GPU has bound. The other fields are written before `serial`. */
struct bound_range {
    _Atomic uint64_t serial; /* 0 while the entry is free */
    size_t offset, size, memory_offset;
    pid_t binder;
    struct binding *binding; /* in the binder's process */
    char path[48];
};

/* Follows the header page, and is shared by all who hold the object. */
struct team {
    atomic_uint members; /* a bit for each GPU */
    _Atomic uint64_t serials;
    struct bound_range bound_ranges[MAX_GPUS][MAX_BOUND_RANGES];
};

struct binding {
    struct object object;
    struct physical *multicast, *memory;
};

/* This process's mapping of a bound range's memory. */
struct view {
    uint64_t serial;
    char *memory;
    size_t size;
};

struct multicast {
    struct team *team;
    struct view views[MAX_GPUS][MAX_BOUND_RANGES];
};

/* multicast.c */

struct multicast *multicast_open(int file);
void multicast_close(struct multicast *multicast);

/* Returns once every device has been added. It releases the lock while it waits. */
void multicast_await_team(const struct physical *object);

bool multicast_has_member(const struct physical *object, CUdevice device);

/* switch.c. These take the lock. */

bool switch_serves(const void *address);

/* Fills `copies` with each member's memory behind a multicast address, in the order in which the
   switch combines them, and returns their number: 0 if `device` has no such address. */
int switch_find_copies(const void *address, size_t size, bool is_load, CUdevice device,
                       void *copies[MAX_GPUS]);

#endif
