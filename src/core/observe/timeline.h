/* One rank's rows in a trace. A communicator stands for a process there and its ranks for threads,
   so that a viewer shows them one above the other. */
#ifndef CORE_OBSERVE_TIMELINE_H
#define CORE_OBSERVE_TIMELINE_H

#include "core/comm.h"
#include "core/observe/trace_file.h"

/* A row shows one submission at a time, so those that overlap take further rows. */
enum { GPU_ROWS = 32, FIRST_HOST_ROW = GPU_ROWS, ROWS = 64 };

/* A submission, as much of it as a slice shows. */
struct slice {
    struct signature first;
    uint64_t number; /* of its first collective, or 0 */
    size_t calls, bytes;
    bool captured, untimed;
};

struct event {
    enum { EVENT_BEGIN, EVENT_MEMBER, EVENT_END } phase; /* a member is a call of a group */
    int row;
    int64_t at; /* on clock_monotonic */
    tutti_status status;
    struct slice slice;
};

struct timeline {
    const tutti_comm *comm;
    uint64_t named_rows;
    struct trace_file file;
};

void timeline_start(struct timeline *timeline, const tutti_comm *comm);
void timeline_add(struct timeline *timeline, const struct event *event);

#endif
