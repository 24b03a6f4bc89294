/* TUTTI_TRACE. Callers only record events, and one thread for the process writes them. */
#ifndef CORE_OBSERVE_TRACE_H
#define CORE_OBSERVE_TRACE_H

#include "core/comm.h"

/* Leaves *opened NULL if no trace is asked for. The communicator has its device and members.
   trace_close follows, whatever this gives, once the rank's calls have finished. */
tutti_status trace_open(const tutti_comm *comm, struct trace **opened);
void trace_close(struct trace *trace);

/* Around a host call that no submission runs. The first gives the row for the second. */
int trace_begin(struct trace *trace, const struct call *call);
void trace_end(struct trace *trace, int row, tutti_status status);

/* As routes_submit. */
tutti_status trace_submit(struct trace *trace, const struct call *calls, size_t count,
                          tutti_stream stream);

#endif
