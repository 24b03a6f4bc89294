/* Times checked allreduces on several communicators in turn. All but the first function are
   collective, and give every rank the same figures. A failure ends the process. */
#ifndef CLI_STOPWATCH_H
#define CLI_STOPWATCH_H

#include "job.h"

enum { MOST_RIVALS = 8 };

struct stopwatch {
    const struct job *job;
    tutti_device *device;
    tutti_stream stream;
    tutti_memory *send, *recv;
    size_t bytes, offset; /* calls take turns in the memory, to leave the caches */
    int repeats;
};

void stopwatch_open(struct stopwatch *watch, const struct job *job, int device, size_t bytes,
                    int repeats);
void stopwatch_close(struct stopwatch *watch);

/* Each communicator's median time for one call, in seconds. */
void stopwatch_race(struct stopwatch *watch, tutti_comm *const *comms, int count, size_t bytes,
                    double *seconds);

#endif
