/* Holds the stream of a call that has failed, for programs that never ask whether one has. */
#ifndef CORE_HOLD_H
#define CORE_HOLD_H

#include <tutti/comm.h>

struct hold {
    tutti_comm *next;
    _Atomic int64_t released_at; /* or 0 */
};

/* For as long as the communicator has a watch. They do nothing without its hold_ms. */
void hold_open(tutti_comm *comm);
void hold_close(tutti_comm *comm);

/* The program knows of the failure, or has no more use for the results. Any thread may call it. */
void hold_release(tutti_comm *comm);

/* While the program waits for the communicator's queued calls. */
void hold_unblock(tutti_comm *comm);

#endif
