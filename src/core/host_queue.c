/* Queues host calls on streams, and submits them there. The device keeps their order. */
#include "core/host_queue.h"

#include <stdlib.h>

#include "base/clock.h"
#include "core/observe/observer.h"
#include "device/host/stream.h"

struct submission {
    struct work work; /* first, so that the work finds the rest */
    tutti_comm *comm;
    tutti_stream stream;
    size_t count, collectives;
    struct call calls[]; /* their extras follow */
};

bool host_queue_takes(const tutti_comm *comm, const struct call *calls, size_t count) {
    for (const struct call *call = calls; call < calls + count; call++)
        if (!call->stream)
            return false;
    return comm->device->ordinal == TUTTI_HOST && !routes_need_caller(&comm->routes);
}

static bool runs_queues_apart(const tutti_comm *comm) {
    return comm->routes.net ||
           (comm->routes.count == 1 && comm->routes.open[0].transport->runs_queues_apart);
}

tutti_status host_queue_prepare(tutti_comm *comm, struct call *calls, size_t count,
                                struct queue_set *queues) {
    tutti_status status = TUTTI_OK;
    if (!runs_queues_apart(comm))
        *queues = (struct queue_set)COLLECTIVES_QUEUE;
    if (host_queue_takes(comm, calls, count))
        return TUTTI_OK;
    for (struct call *call = calls; call < calls + count; call++)
        if (call->stream) {
            TRY(comm->device->ops->stream_join(comm->device, NULL, call->stream));
            call->stream = NULL;
        }
done:
    return status;
}

/* The count is raised before the status is read, and host_queue_wait reads them the other way
   round. So either this sees the failure, or that sees this. */
static bool submit(struct work *work) {
    struct submission *submission = (struct submission *)work;
    const struct error last_error = error_save(); /* this may be a thread of the program */
    tutti_comm *comm = submission->comm;
    atomic_fetch_add(&comm->running_on_streams, 1);
    atomic_fetch_sub(&comm->monitor.log->queued, submission->collectives);
    tutti_status status = monitor_status(&comm->monitor);
    if (status == TUTTI_OK) {
        status = observer_submit(comm, submission->calls, submission->count, submission->stream);
        /* The caller has gone on, so even a refusal is now fatal. */
        if (status != TUTTI_OK && monitor_status(&comm->monitor) == TUTTI_OK)
            monitor_fail(&comm->monitor, tutti_status_is_fatal(status) ? status : TUTTI_ERR_SYSTEM);
    }
    atomic_fetch_sub(&comm->running_on_streams, 1);
    if (status != TUTTI_OK)
        error_restore(&last_error);
    free(submission);
    return true;
}

tutti_status host_queue_add(tutti_comm *comm, const struct call *calls, size_t count,
                            tutti_stream stream) {
    size_t bytes = sizeof(struct submission) + count * sizeof *calls;
    for (size_t i = 0; i < count; i++)
        bytes += call_extra_bytes(&calls[i], comm->size);
    struct submission *submission = malloc(bytes);
    if (!submission)
        return error_from_errno("queue a call on a host stream");
    *submission = (struct submission){.work = {.run = submit, .aborted = comm->device->aborted},
                                      .comm = comm,
                                      .stream = stream,
                                      .count = count};
    char *room = (char *)&submission->calls[count];
    for (size_t i = 0; i < count; i++) {
        submission->calls[i] = calls[i];
        submission->collectives += call_collectives(&calls[i]);
        call_copy_extra(&submission->calls[i], comm->size, room);
        room += call_extra_bytes(&calls[i], comm->size);
    }
    atomic_fetch_add(&comm->monitor.log->queued, submission->collectives);
    tutti_status status = host_stream_add(stream, &submission->work);
    if (status != TUTTI_OK) {
        atomic_fetch_sub(&comm->monitor.log->queued, submission->collectives);
        free(submission);
    }
    return status;
}

void host_queue_wait(tutti_comm *comm) {
    const struct rank_set peers = rank_set_below(MIN(comm->size, TUTTI_MAX_NODE_RANKS));
    const struct queue_set all = {{rank_set_of(0), peers, peers}};
    if (comm->device->ops->queue_begin(comm->device, NULL, &all) != TUTTI_ERR_ABORTED)
        return;
    for (int64_t start = clock_now(); atomic_load(&comm->running_on_streams) > 0;)
        clock_back_off(start);
}
