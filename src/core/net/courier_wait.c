/* How the courier waits, and gives up. */
#include <inttypes.h>
#include <sched.h>

#include "base/clock.h"
#include "control/health/inquest.h"
#include "core/net/parcel.h"

#define SPIN_TIME (20 * MICROSECOND)
#define YIELD_TIME MILLISECOND
#define CROWDED_TIME (100 * MILLISECOND)

/* A transport is polled, so a sleep adds to the latency. But on a crowded core a yield gives away a
   whole time slice, and then short sleeps cost less. */
int64_t courier_pause(struct courier *courier, int64_t idle_since, int64_t now) {
    int64_t idle = now - idle_since;
    if (idle < SPIN_TIME)
        return 0;
    if (idle < YIELD_TIME && now > courier->crowded_until) {
        sched_yield();
        int64_t after = clock_now();
        if (after - now > YIELD_TIME)
            courier->crowded_until = after + CROWDED_TIME;
        return 0;
    }
    return idle / 16 < MILLISECOND ? idle / 16 : MILLISECOND;
}

static void rest(struct courier *courier, int64_t idle_since, int64_t now) {
    struct timespec span = clock_span(courier_pause(courier, idle_since, now));
    if (span.tv_nsec > 0)
        nanosleep(&span, NULL);
}

static tutti_status give_up(const struct courier *courier, const struct parcel *parcel, bool left) {
    char number[32], call[192];
    const struct label *label = &parcel->label;
    int peer = parcel->move.peer, rank = parcel->move.sends ? label->sender : label->receiver;
    int64_t timeout_ms = courier->monitor->settings->timeout_ms;
    struct text text = text_over(number, sizeof number);
    if (label->number > 0)
        text_add(&text, "call %" PRIu64 ": ", label->number);
    text = text_over(call, sizeof call);
    text_add(&text, "%s", label->number > 0 ? "" : "a send or receive of ");
    label_describe(label, &text);
    if (left)
        return monitor_blame(
            courier->monitor,
            FAIL(TUTTI_ERR_PEER_LOST,
                 "%srank %d destroyed its communicator, but rank %d needs it for %s", number, peer,
                 rank, call),
            (struct blame){label->number, &peer, 1});
    tutti_private_error("%srank %d kept rank %d waiting in %s for %" PRId64
                        " ms; if it is only slow, raise TUTTI_TIMEOUT_MS",
                        number, peer, rank, call, timeout_ms);
    return inquest_on_timeout(courier->monitor, (struct complaint){ENGAGED_IN_CALLS, label->number,
                                                                   peer, .waited_ms = timeout_ms});
}

/* If the peer left after doing its part, that is still on its way, however long it takes. */
static bool is_in_vain(const struct monitor *monitor, const struct parcel *parcel) {
    int peer = parcel->move.peer;
    bool sends = parcel->move.sends;
    if (parcel->label.number > 0)
        return departure_lacks_call(monitor->board, monitor->layout, peer, parcel->label.number);
    uint64_t made = HISTORY_GET(monitor->seat->history.transfers[sends][peer % TABLED_RANKS]);
    return departure_lacks_transfer(monitor->board, monitor->layout, peer, !sends, made);
}

/* A rank that owes an envelope has probably not made the call, so it is blamed first. */
static tutti_status check_peers(const struct courier *courier, int64_t idle) {
    struct monitor *monitor = courier->monitor;
    const struct parcel *blamed[TUTTI_CHANNELS] = {NULL};
    for (int bucket = 0; bucket < LINE_BUCKETS; bucket++)
        for (const struct line *line = courier->lines[bucket]; line; line = line->next) {
            const struct parcel **slot = &blamed[line->first->move.channel];
            if (is_in_vain(monitor, line->first))
                return give_up(courier, line->first, true);
            *slot = !*slot || line->awaits_envelope ? line->first : *slot;
        }
    for (int channel = 0; channel < TUTTI_CHANNELS && idle > SLOW_WAIT_NS; channel++)
        if (blamed[channel])
            abort_page_far_wait(monitor->abort_page, blamed[channel]->label.number,
                                journal_hash(&blamed[channel]->label.signature),
                                blamed[channel]->move.peer, idle);
    if ((blamed[0] || blamed[1]) && idle > monitor->settings->timeout_ms * MILLISECOND)
        return give_up(courier, blamed[!blamed[0]], false);
    return TUTTI_OK;
}

bool courier_pump(struct courier *courier) {
    while (courier_step(courier))
        continue;
    return courier->busy_buckets != 0;
}

tutti_status courier_await(struct courier *courier, int tally) {
    tutti_status status = TUTTI_OK;
    int64_t idle_since = 0;
    /* Always one step, so that the other tallies' messages get under way. */
    for (;;) {
        bool moved = courier_step(courier);
        if (courier->failure != TUTTI_OK || courier->tallies[tally] == 0)
            return courier->failure;
        int64_t now = clock_now();
        idle_since = moved || !idle_since ? now : idle_since;
        TRY(monitor_status(courier->monitor));
        if (now - idle_since > YIELD_TIME)
            TRY(check_peers(courier, now - idle_since));
        rest(courier, idle_since, now);
    }
done:
    return status;
}

/* It has no timeout: the caller's own work may take any time, and our kernels have theirs. */
tutti_status courier_await_stream(struct courier *courier, tutti_stream stream) {
    tutti_status status;
    struct device *device = courier->device;
    for (int64_t since = clock_now();
         (status = device->ops->work->stream_finish(device, stream, false)) == TUTTI_IN_PROGRESS;) {
        if (courier_step(courier))
            since = clock_now();
        TRY(monitor_status(courier->monitor));
        rest(courier, since, clock_now());
    }
    /* A kernel that gave up has left garbage, which must not be passed on. */
    if (status == TUTTI_OK)
        TRY(monitor_status(courier->monitor));
done:
    return status;
}
