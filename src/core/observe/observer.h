/* The core's hooks for status, traces and NVTX. */
#ifndef CORE_OBSERVE_OBSERVER_H
#define CORE_OBSERVE_OBSERVER_H

#include "core/comm.h"
#include "core/observe/status_page.h"

/* As creation starts, and once the ranks know each other. observer_close follows either, when the
   rank's calls and its control thread have ended. */
void observer_open(tutti_comm *comm);
tutti_status observer_start(tutti_comm *comm);
void observer_close(tutti_comm *comm);
/* For monitor_start. */
extern const struct monitor_hooks observer_hooks;

/* Which of a rank's communicators had its latest call. Only a change costs a shared write. */
extern _Thread_local const tutti_comm *observer_latest;
void observer_take_turn(tutti_comm *comm);

/* The same on all ranks, and never 0. */
static inline uint32_t observer_tag(const tutti_comm *comm) {
    return (uint32_t)(comm->members[0].status_key >> 32) | 1;
}

static inline size_t observer_bytes(const struct call *call) {
    return call->send_bytes > call->recv_bytes ? call->send_bytes : call->recv_bytes;
}

/* The caller's thread encloses each submission in these two, which only store to its own page. */
static inline void observer_enter(tutti_comm *comm, const struct call_log *log,
                                  const struct call *calls, size_t count) {
    const struct call *last = &calls[count - 1];
    bool is_numbered = !call_is_pairwise(last) && !LOG_GET(log->captured_from);
    struct status_call latest = {last->signature,
                                 is_numbered ? LOG_GET(log->begun[BLOCKED_IN_CALL]) : 0, count,
                                 comm->device->is_capturing};
    seqlock_write(comm->observer.entry->latest, &latest, sizeof latest);
    LOG_SET(comm->observer.entry->is_inside, true);
    if (observer_latest != comm)
        observer_take_turn(comm);
}

/* One thread at a time counts a kind. */
static inline void observer_count(const tutti_comm *comm, collective kind, size_t bytes) {
    struct status_total *total = &comm->observer.entry->totals[kind];
    LOG_SET(total->calls, LOG_GET(total->calls) + 1);
    LOG_SET(total->bytes, LOG_GET(total->bytes) + bytes);
}

static inline void observer_leave(const tutti_comm *comm, const struct call *calls, size_t count,
                                  tutti_status status) {
    struct status_entry *entry = comm->observer.entry;
    for (const struct call *call = calls; call < calls + count && status == TUTTI_OK; call++)
        observer_count(comm, call->signature.kind, observer_bytes(call));
    LOG_SET(entry->is_inside, false);
}

tutti_status observer_submit_watched(const tutti_comm *comm, const struct call *calls, size_t count,
                                     tutti_stream stream);

/* As routes_submit. */
static inline tutti_status observer_submit(const tutti_comm *comm, const struct call *calls,
                                           size_t count, tutti_stream stream) {
    return comm->observer.is_watched ? observer_submit_watched(comm, calls, count, stream)
                                     : routes_submit(&comm->routes, calls, count, stream);
}

/* report.c. As tutti_process_describe. */
tutti_status report_process(int pid, struct text *text);

#endif
