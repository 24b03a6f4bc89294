/* Before a mismatch or a timeout fails the communicator, the rank that found it collects a snapshot
   of every rank, so that the error can name them all. That ends as soon as they have come, or a
   failure is posted, and always within a fraction of a second. */
#include "base/log.h"
#include "control/health/monitor.h"

#define POLL_TIME (5 * MILLISECOND)
/* How long it waits for a rank that has stopped, has not called yet, or is on a silent node. A node
   that knows of a stopped rank says more than one that only hears nothing, so it comes first. */
#define STOPPED_TIME (300 * MILLISECOND)
#define CALLING_TIME (500 * MILLISECOND)
#define SILENT_TIME (600 * MILLISECOND)
/* A process's sockets and mappings may fail before its death shows. */
#define DYING_TIME (250 * MILLISECOND)
/* Bytes that were sent less long ago may just be on their way. */
enum { UNACKNOWLEDGED_MS = 300 };

tutti_status diagnose(struct monitor *monitor, enum diagnosis_kind kind, tutti_status status,
                      struct timed_out_wait wait) {
    struct diagnosis *diagnosis = &monitor->diagnosis;
    struct peers *peers = &monitor->peers;
    if (kind == DIAGNOSE_ERROR)
        __atomic_store_n(&monitor->abort_page->failed, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_lock(&monitor->round_lock);
    if (kind > monitor->diagnosing && monitor->is_watching && peers_status(peers) == TUTTI_OK) {
        *diagnosis = (struct diagnosis){error_of(status), wait, .start = clock_now()};
        diagnosis->since = clock_monotonic() - DIAGNOSIS_SLACK;
        monitor->diagnosing = kind;
        diagnosis->what = phrase_of("%s", wait.what ? wait.what : "");
        diagnosis->wait.what = wait.what ? diagnosis->what.text : NULL;
        health_ask_for_snapshots(peers, kind == DIAGNOSE_MISMATCH ? wait.call : 0, 0);
        diagnosis->asked_at = atomic_load(&health_of(peers)->diagnosis_at);
    }
    pthread_mutex_unlock(&monitor->round_lock);
    if (context_is_own_thread())
        return status;
    while (peers_status(peers) == TUTTI_OK && monitor->failure == TUTTI_OK) {
        uint32_t wakeups = atomic_load(&peers->state->wakeups);
        monitor_round(monitor);
        if (monitor->failure == TUTTI_OK)
            peers_sleep(peers, wakeups, POLL_TIME);
    }
    return monitor_fail(monitor, status);
}

/* What a node sent before it was asked may be from before a rank's call, and blame it wrongly. */
static bool awaits_answer(const struct monitor *monitor, int rank) {
    const struct layout *layout = monitor->layout;
    return !layout_is_local(layout, rank) &&
           atomic_load(&health_remote_node(&monitor->peers, layout->node_of[rank])->came_at) <
               monitor->diagnosis.asked_at;
}

/* How long the diagnosis should wait for better than the snapshot that it has of a rank. */
static int64_t time_for(const struct monitor *monitor, int rank) {
    struct snapshot snapshot = health_snapshot(&monitor->peers, rank, monitor->diagnosis.since);
    uint64_t asked = atomic_load(&health_of(&monitor->peers)->asked);
    if (monitor->diagnosing == DIAGNOSE_ERROR)
        return DYING_TIME;
    if (!snapshot.is_known)
        return monitor->peers.contacts ? SILENT_TIME : 0;
    if (snapshot.has_left)
        return 0;
    if (monitor->diagnosing != DIAGNOSE_MISMATCH)
        return snapshot.has_stopped || awaits_answer(monitor, rank) ? STOPPED_TIME : 0;
    /* Only a rank whose GPU has started the call can say what it is fused with. */
    bool lacks_fusion = monitor->has_gpu_transport && monitor->settings->fuse_groups &&
                        snapshot.started.number < asked;
    return snapshot.has_answer && snapshot.asked == asked && !lacks_fusion ? 0 : CALLING_TIME;
}

static bool analyse(struct monitor *monitor, struct analysis *analysis, int64_t since) {
    for (int rank = 0; rank < monitor->layout->size; rank++)
        analysis->snapshots[rank] = health_snapshot(&monitor->peers, rank, since);
    if (monitor->diagnosing == DIAGNOSE_MISMATCH)
        return analysis_find_mismatch(analysis, atomic_load(&health_of(&monitor->peers)->asked));
    if (!analysis_find_stragglers(analysis))
        return false;
    if (monitor->diagnosing != DIAGNOSE_DELAY)
        tutti_private_error("%s; " RAISE_TIMEOUT, tutti_last_error());
    return true;
}

static void conclude(struct monitor *monitor) {
    const struct diagnosis *diagnosis = &monitor->diagnosis;
    const struct timed_out_wait *wait = &diagnosis->wait;
    const char *name = monitor->settings->name;
    struct analysis analysis = {monitor->layout, monitor->members, monitor->peers.contacts != NULL,
                                .wait = *wait};
    /* Silence from a node that does not even acknowledge our bytes is not its ranks' lateness. */
    if (monitor->diagnosing == DIAGNOSE_TIMEOUT || monitor->diagnosing == DIAGNOSE_SLOWNESS)
        liveness_check_links(monitor, UNACKNOWLEDGED_MS, diagnosis->since);
    bool is_open = monitor->diagnosing != DIAGNOSE_ERROR && analysis_open(&analysis);
    bool has_finding = is_open && analyse(monitor, &analysis, diagnosis->since);
    bool all_wait = is_open && analysis_all_present(&analysis);
    if (!has_finding) {
        analysis.blame = (struct blame){wait->call, &wait->peer, wait->peer >= 0};
        error_raise(&diagnosis->error);
    }
    if (monitor->diagnosing == DIAGNOSE_DELAY && has_finding)
        log_line(LOG_WARN, "still waiting%s: %s; the timeout is %lld ms%s",
                 name[0] ? phrase_of(" on communicator \"%s\"", name).text : "", tutti_last_error(),
                 (long long)monitor->settings->timeout_ms,
                 monitor->hooks->name_global_ranks(monitor, analysis.blame).text);
    else if (monitor->diagnosing > (all_wait ? DIAGNOSE_SLOWNESS : DIAGNOSE_DELAY))
        monitor_blame(monitor, diagnosis->error.status, analysis.blame);
    analysis_close(&analysis);
}

void diagnosis_advance(struct monitor *monitor) {
    struct diagnosis *diagnosis = &monitor->diagnosis;
    if (monitor->diagnosing != NOT_DIAGNOSING && peers_status(&monitor->peers) == TUTTI_OK) {
        for (; diagnosis->next_rank < monitor->layout->size; diagnosis->next_rank++)
            if (clock_now() - diagnosis->start < time_for(monitor, diagnosis->next_rank))
                return;
        conclude(monitor);
    }
    monitor->diagnosing = NOT_DIAGNOSING;
}
