/* What goes into a summary from one communicator, and from the summaries into the status page. */
#include <inttypes.h>

#include "core/observe/observer.h"

/* A wait shows for a while after its end, so a shorter one may be over. */
#define LONG_WAIT (300 * MILLISECOND)

/* The host's waits time themselves. Of a GPU's, the control thread sees only the slow ones, and
   whether a call of a GPU transport is running at this moment. */
static void count_waits(struct summary_state *state, int64_t now) {
    const tutti_comm *comm = state->comm;
    struct heartbeat beat = heartbeat_of(comm->monitor.own);
    int64_t total = comm->device->ordinal == TUTTI_HOST
                        ? __atomic_load_n(&comm->abort_page->waited.total, __ATOMIC_RELAXED)
                        : beat.slow_waits.total;
    bool is_sampled = beat.started.number > 0 && !beat.started.has_ended && !state->has_failed;
    state->uncounted +=
        is_sampled ? MIN(now - state->round_at, CLOCK_LONGEST_GAP) : total - state->last_total;
    state->last_total = total;
}

/* In a large communicator, only the snapshots of near nodes are current. */
static bool is_behind(const tutti_comm *comm, int rank, const struct snapshot *own) {
    const struct layout *layout = &comm->layout;
    if (!tracks_peers(layout) && !layout_is_local(layout, rank) &&
        !tree_has_edge(layout, layout->node_of[rank]))
        return false;
    struct snapshot other = health_latest_snapshot(&comm->monitor.peers, rank);
    enum blocked_in in = snapshot_blocked_in(own);
    return in > BLOCKED_IN_CALL ? other.begun[in] < own->begun[in]
                                : other.started.number < own->started.number;
}

/* NCCL and the out-of-band exchanges do not say whom they wait for, but the snapshots show it. */
static void find_awaited(struct summary_state *state, const struct wait_info *wait) {
    const tutti_comm *comm = state->comm;
    bool is_told = wait->is_waiting && wait->peer >= 0;
    struct snapshot own = health_latest_snapshot(&comm->monitor.peers, comm->rank);
    int count = 0;
    for (int rank = 0; rank < comm->size && count < SUMMARY_AWAITED; rank++)
        if (is_told ? wait_is_for(wait, &comm->layout, comm->rank, rank)
                    : is_behind(comm, rank, &own))
            state->awaited[count++] = rank;
    while (count < SUMMARY_AWAITED)
        state->awaited[count++] = NO_RANK;
}

static const struct status_wait *first_wait(const struct status_waits *report) {
    return &report->waits[report->waits[0].since == 0];
}

void summary_note_waits(struct summary_state *state, const struct status_waits *report) {
    const struct status_wait *wait = first_wait(report);
    count_waits(state, report->beat_at);
    state->waits_since = wait->since && report->beat_at - wait->since > LONG_WAIT ? wait->since : 0;
    if (state->waits_since)
        find_awaited(state, &wait->info);
}

/* It reads only the entry, since the rank may have left its peers. */
void summary_name_call(const struct summary_state *state, struct summary *summary) {
    const tutti_comm *comm = state->comm;
    struct text text = text_over(summary->call, sizeof summary->call);
    struct status_waits report;
    struct status_call latest;
    seqlock_read(comm->observer.entry->report, &report, sizeof report);
    seqlock_read(comm->observer.entry->latest, &latest, sizeof latest);
    uint64_t number = state->waits_since ? first_wait(&report)->info.number : latest.number;
    if (number > 0)
        text_add(&text, "call %" PRIu64 ", ", number);
    if (state->waits_since)
        text_add(&text, "%s", first_wait(&report)->name.text);
    else if (latest.calls > 0)
        text_add_call(&text, &latest.signature);
    if (text.length > 0 && comm->settings.name[0])
        text_add(&text, " on \"%s\"", comm->settings.name);
    else if (text.length > 0 && !state->is_of_job)
        text_add(&text, " on communicator %08" PRIx32, observer_tag(comm));
}

/* A wait renews its summary, so a waiting rank of which nothing comes has stopped with its node. */
static struct status_row row_of(const tutti_comm *comm, int rank, int64_t heard_since) {
    const struct peers *peers = &comm->monitor.peers;
    const struct member *member = &comm->members[rank];
    int node = comm->layout.node_of[rank];
    struct snapshot snapshot = health_latest_snapshot(peers, rank);
    bool is_silent = node != comm->layout.node && snapshot.summary.wait_ms > 0 &&
                     atomic_load(&health_remote_node(peers, node)->came_at) < heard_since;
    struct status_row row = {snapshot.summary, .rank = member->root_rank, .pid = member->pid,
                             .node = node};
    memcpy(row.host, member->host, sizeof row.host);
    row.has_left = snapshot.has_left;
    row.has_stopped = snapshot.has_stopped || is_silent;
    row.is_blamed = peers_status(peers) != TUTTI_OK && peers_blame(peers, rank);
    return row;
}

void summary_list_job(const struct summary_state *job, int64_t now) {
    const tutti_comm *comm = job->comm;
    struct status_job head = {comm->observer.key, now, MIN(comm->size, STATUS_ROWS)};
    for (int rank = 0; rank < head.rows; rank++) {
        struct status_row row = row_of(comm, rank, now - SECOND - 2 * summary_period(comm->size));
        seqlock_write(job->page->rows[rank], &row, sizeof row);
    }
    seqlock_write(job->page->job, &head, sizeof head);
}
