/* Collects the snapshots, and has them analysed. */
#include "control/health/diagnose.h"

#include <stdio.h>

#include "base/log.h"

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
    if (kind > diagnosis->kind && monitor->is_watching && peers_status(peers) == TUTTI_OK) {
        *diagnosis = (struct diagnosis){kind, error_of(status), wait, .start = clock_now(),
                                        .since = clock_monotonic() - DIAGNOSIS_SLACK};
        snprintf(diagnosis->what, sizeof diagnosis->what, "%s", wait.what ? wait.what : "");
        diagnosis->wait.what = wait.what ? diagnosis->what : NULL;
        monitor->tracker.is_diagnosing = true;
        health_ask_for_snapshots(peers, kind == DIAGNOSE_MISMATCH ? wait.call : 0, 0);
    }
    pthread_mutex_unlock(&monitor->round_lock);
    if (context_is_own_thread())
        return status;
    while (peers_status(peers) == TUTTI_OK) {
        uint32_t wakeups = atomic_load(&peers->state->wakeups);
        monitor_round(monitor);
        if (monitor->failure != TUTTI_OK)
            break;
        peers_sleep(peers, wakeups, POLL_TIME);
    }
    return monitor_fail(monitor, status);
}

/* How long the diagnosis should wait for better than the snapshot that it has of a rank. */
static int64_t time_for(const struct monitor *monitor, int rank) {
    struct snapshot snapshot;
    health_snapshot(&monitor->peers, rank, monitor->diagnosis.since, &snapshot);
    if (monitor->diagnosis.kind == DIAGNOSE_ERROR)
        return DYING_TIME;
    if (!snapshot.is_known)
        return monitor->peers.contacts ? SILENT_TIME : 0;
    if (snapshot.has_left)
        return 0;
    if (monitor->diagnosis.kind == DIAGNOSE_MISMATCH)
        return snapshot.has_answer &&
                       snapshot.asked == atomic_load(&health_of(&monitor->peers)->asked)
                   ? 0
                   : CALLING_TIME;
    return snapshot.has_stopped ? STOPPED_TIME : 0;
}

/* Gives whether the communicator must fail, with this thread's last error. */
static bool analyse(struct monitor *monitor, struct analysis *analysis, struct blame *blame) {
    const struct diagnosis *diagnosis = &monitor->diagnosis;
    const char *name = monitor->settings->name;
    for (int rank = 0; rank < monitor->layout->size; rank++)
        health_snapshot(&monitor->peers, rank, diagnosis->since, &analysis->snapshots[rank]);
    analysis->hears_other_nodes = monitor->peers.contacts != NULL;
    if (diagnosis->kind == DIAGNOSE_MISMATCH) {
        analysis_find_mismatch(analysis, atomic_load(&health_of(&monitor->peers)->asked), blame);
        return true;
    }
    if (diagnosis->kind <= DIAGNOSE_SLOWNESS && analysis_all_present(analysis, &diagnosis->wait))
        return false;
    if (!analysis_find_stragglers(analysis, &diagnosis->wait, blame))
        return diagnosis->kind != DIAGNOSE_DELAY;
    if (diagnosis->kind == DIAGNOSE_DELAY)
        log_line(LOG_WARN, "still waiting%s%s%s: %s; the timeout is %lld ms",
                 name[0] ? " on communicator \"" : "", name, name[0] ? "\"" : "",
                 tutti_last_error(), (long long)monitor->settings->timeout_ms);
    else
        tutti_private_error("%s; if it is only slow, raise TUTTI_TIMEOUT_MS", tutti_last_error());
    return diagnosis->kind != DIAGNOSE_DELAY;
}

static void conclude(struct monitor *monitor) {
    struct diagnosis *diagnosis = &monitor->diagnosis;
    struct analysis analysis = {0};
    struct blame blame = {diagnosis->wait.call, &diagnosis->wait.peer, diagnosis->wait.peer >= 0};
    bool fails = diagnosis->kind != DIAGNOSE_DELAY;
    /* Silence from a node that does not even acknowledge our bytes is not its ranks' lateness. */
    if (diagnosis->kind == DIAGNOSE_TIMEOUT || diagnosis->kind == DIAGNOSE_SLOWNESS)
        liveness_check_links(monitor, UNACKNOWLEDGED_MS, diagnosis->since);
    error_raise(&diagnosis->error);
    if (diagnosis->kind != DIAGNOSE_ERROR &&
        analysis_open(&analysis, monitor->layout, monitor->members))
        fails = analyse(monitor, &analysis, &blame);
    if (fails)
        monitor_blame(monitor, diagnosis->error.status, blame);
    analysis_close(&analysis);
}

void diagnosis_advance(struct monitor *monitor) {
    struct diagnosis *diagnosis = &monitor->diagnosis;
    if (diagnosis->kind == NOT_DIAGNOSING)
        return;
    if (peers_status(&monitor->peers) == TUTTI_OK) {
        for (; diagnosis->next_rank < monitor->layout->size; diagnosis->next_rank++)
            if (clock_now() - diagnosis->start < time_for(monitor, diagnosis->next_rank))
                return;
        conclude(monitor);
    }
    diagnosis->kind = NOT_DIAGNOSING;
    monitor->tracker.is_diagnosing = false;
}
