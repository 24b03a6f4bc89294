/* Times checked allreduces on several communicators in turn. All but the first function are
   collective, and give every rank the same figures. A failure ends the process. */
#ifndef CLI_ALLREDUCE_TIMER_H
#define CLI_ALLREDUCE_TIMER_H

#include "clients/common/job.h"

enum { MAX_CANDIDATES = 8 };

struct allreduce_timer {
    tutti_device *device;
    tutti_stream stream;
    tutti_memory *send, *recv;
    size_t bytes, offset; /* each call moves on in the memory, to miss the caches */
    int repeats;
};

void allreduce_timer_open(struct allreduce_timer *timer, int device, size_t bytes, int repeats);
void allreduce_timer_close(struct allreduce_timer *timer);

/* Each communicator's median time for one call, in seconds. */
void allreduce_timer_compare(struct allreduce_timer *timer, tutti_comm *const *comms, int count,
                             size_t bytes, double *seconds);

#endif
