/* Starting the calls that a group has recorded. */
#ifndef CORE_GROUP_START_H
#define CORE_GROUP_START_H

#include <string.h>

#include "core/comm.h"

static inline bool are_ranks_of_one(const tutti_comm *a, const tutti_comm *b) {
    return a != b && memcmp(&a->creation.id, &b->creation.id, sizeof a->creation.id) == 0;
}

/* Two ranks of one communicator, on one device. */
static inline bool are_siblings(const tutti_comm *a, const tutti_comm *b) {
    return a->device->ordinal == b->device->ordinal && are_ranks_of_one(a, b);
}

static inline bool uses_stream(const tutti_comm *comm, tutti_stream stream) {
    for (size_t i = 0; i < comm->pending.count; i++)
        if (comm->pending.calls[i].stream == stream)
            return true;
    return false;
}

static inline bool has_composed_call(const tutti_comm *comm) {
    for (size_t i = 0; comm->routes.composer.local && i < comm->pending.count; i++)
        if (comm->pending.calls[i].composer)
            return true;
    return false;
}

/* `calling` is the group's list. group_await_calls follows for each, and leaves the outcome in its
   `pending.result`. */
void group_start_calls(tutti_comm *calling, bool beside_creations);
void group_await_calls(tutti_comm *comm);

#endif
