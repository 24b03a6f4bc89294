/* How the progress engine waits, and gives up. */
#include "base/clock.h"
#include "base/fiber.h"
#include "control/health/monitor.h"
#include "control/oob/catch_up.h"
#include "core/net/fragment.h"
#include "core/net/peer_calls.h"

#define SPIN_TIME (20 * MICROSECOND)

/* A transport is polled, so a sleep adds to the latency. A peer on this node may need this core. */
int64_t progress_pause(struct progress *progress, int64_t idle_since, int64_t now) {
    int64_t idle = now - idle_since;
    if ((idle < SPIN_TIME && progress->awaits_network) ||
        (idle < YIELD_TIME && yield_unless_crowded(&progress->port->yields)))
        return 0;
    return idle / 16 < MILLISECOND ? idle / 16 : MILLISECOND;
}

static void rest(struct progress *progress, int64_t idle_since, int64_t now) {
    struct timespec span =
        clock_span(fiber_yield(idle_since, progress_pause(progress, idle_since, now)));
    if (span.tv_nsec > 0)
        nanosleep(&span, NULL);
    if (now - idle_since >= SPIN_TIME)
        wait_total_add(&progress->port->monitor->abort_page->waited, idle_since, clock_now());
}

/* If the peer left after doing its part, that is still on its way, however long it takes. */
static bool peer_left_without(const struct monitor *monitor, const struct fragment *transfer) {
    int peer = transfer->move.peer;
    bool sends = transfer->move.sends;
    uint64_t made = LOG_GET(monitor->log->transfers[sends][peer % TRACKED_PEERS]);
    return departure_lacks_transfer(&monitor->peers, peer, !sends, made);
}

/* A rank that owes an envelope has probably not made the call, so it is blamed first. */
static tutti_status check_peers(const struct progress *progress, int64_t idle) {
    struct monitor *monitor = progress->port->monitor;
    const struct fragment *blamed[TUTTI_CHANNELS] = {NULL};
    for (int bucket = 0; bucket < QUEUE_BUCKETS; bucket++)
        for (const struct move_queue *queue = progress->queues[bucket]; queue;
             queue = queue->next) {
            const struct fragment **slot = &blamed[queue->first->move.channel];
            if (queue->first->label.number == 0 && peer_left_without(monitor, queue->first))
                return label_departure(monitor, &queue->first->label, queue->first->move.peer);
            *slot = !*slot || queue->awaits_envelope ? queue->first : *slot;
        }
    tutti_status status = blamed[0] && idle > SLOW_WAIT_NS
                              ? peer_calls_check_departures(monitor, &blamed[0]->label)
                              : TUTTI_OK;
    if (status != TUTTI_OK)
        return status;
    for (int channel = 0; channel < TUTTI_CHANNELS && idle > SLOW_WAIT_NS; channel++)
        if (blamed[channel])
            abort_page_remote_wait(monitor->abort_page, blamed[channel]->label.number,
                                   signature_hash(&blamed[channel]->label.signature),
                                   blamed[channel]->move.peer, idle);
    const struct fragment *late = blamed[!blamed[0]];
    if (late && idle > monitor->settings->timeout_ms * MILLISECOND)
        return label_timeout(monitor, &late->label, late->move.peer);
    return TUTTI_OK;
}

/* A send or receive with oneself fails once no other call can match it. Other streams are asked
   about before the step, since their calls may move it as they finish. */
static tutti_status check_self(struct progress *progress) {
    struct device *device = progress->port->device;
    int rank = progress->port->monitor->layout->rank, queues = 0;
    bool sends = false;
    for (const struct move_queue *queue = progress->queues[rank % QUEUE_BUCKETS]; queue;
         queue = queue->next)
        if (queue->first->move.peer == rank) {
            queues++;
            sends = queue->first->move.sends;
        }
    if (queues != 1 || progress->is_on_stream ||
        (device->ordinal == TUTTI_HOST && device->ops->queue_poll(device) != TUTTI_OK) ||
        progress_step(progress))
        return TUTTI_OK;
    return progress->failure != TUTTI_OK ? progress->failure : label_unpaired(rank, sends);
}

bool progress_poll(struct progress *progress) {
    while (progress_step(progress))
        continue;
    return progress->busy_buckets != 0;
}

tutti_status progress_wait(struct progress *progress, int counter) {
    tutti_status status = TUTTI_OK;
    int64_t idle_since = 0;
    /* Always one step, so that the messages that it does not wait for get under way. */
    for (;;) {
        bool moved = progress_step(progress);
        if (progress->failure != TUTTI_OK || progress->pending[counter] == 0)
            return progress->failure;
        int64_t now = clock_now();
        idle_since = moved || !idle_since ? now : idle_since;
        TRY(monitor_status(progress->port->monitor));
        if (now - idle_since > YIELD_TIME) {
            TRY(check_peers(progress, catch_up_idle_time(now - idle_since)));
            TRY(check_self(progress));
        }
        rest(progress, idle_since, now);
    }
done:
    return status;
}

/* It has no timeout: the caller's own work may take any time, and our kernels have theirs. */
tutti_status progress_wait_stream(struct progress *progress, tutti_stream stream) {
    tutti_status status;
    struct device *device = progress->port->device;
    for (int64_t since = clock_now();
         (status = device->ops->work->stream_finish(device, stream, false)) == TUTTI_IN_PROGRESS;) {
        if (progress_step(progress))
            since = clock_now();
        TRY(monitor_status(progress->port->monitor));
        rest(progress, since, clock_now());
    }
    /* A kernel that gave up has left garbage, which must not be passed on. */
    if (status == TUTTI_OK)
        TRY(monitor_status(progress->port->monitor));
done:
    return status;
}
