/* Keeps this process's status page. */
#include "control/health/status_page.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tutti/version.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"
#include "device/host/memfd.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct own_page {
    struct status_page *mapped; /* while it has users */
    int descriptor, users;
    bool is_taken[STATUS_ENTRIES];
} own;
LOCK_ACROSS_FORK(lock)

/* A forked child has none of its parent's ranks, and must not seem to. */
static void disown(void) {
    if (own.mapped) {
        close(own.descriptor);
        own = (struct own_page){0};
    }
}
ON_FORK(disown)

static tutti_status open_page(void) {
    tutti_status status;
    void *mapped = NULL;
    TRY(memfd_open_named(STATUS_NAME, sizeof *own.mapped, &own.descriptor));
    if (fchmod(own.descriptor, S_IRUSR) < 0)
        TRY(error_from_errno("make shared memory private"));
    TRY(memfd_map(own.descriptor, sizeof *own.mapped, &mapped));
    own.mapped = mapped;
    snprintf(own.mapped->version, sizeof own.mapped->version, "%s", tutti_version());
    own.mapped->entry_bytes = sizeof(struct status_entry);
done:
    if (status != TUTTI_OK && own.descriptor >= 0)
        close(own.descriptor);
    return status;
}

static struct status_entry *take_listed(void) {
    if (!own.mapped && open_page() != TUTTI_OK)
        return NULL;
    const bool *vacant = memchr(own.is_taken, false, sizeof own.is_taken);
    if (!vacant) {
        own.mapped->has_overflowed = true;
        tutti_private_error("the process has more than %d ranks", STATUS_ENTRIES);
        return NULL;
    }
    uint32_t index = (uint32_t)(vacant - own.is_taken);
    own.is_taken[index] = true;
    own.users++;
    if (index >= own.mapped->top)
        own.mapped->top = index + 1;
    return &own.mapped->entries[index];
}

struct status_entry *status_entry_take(struct status_identity *identity) {
    static _Atomic uint64_t serial;
    pthread_mutex_lock(&lock);
    struct status_entry *entry = take_listed();
    pthread_mutex_unlock(&lock);
    if (!entry) {
        log_line(LOG_INFO, "tutti status will not show rank %d: %s", identity->rank,
                 tutti_last_error());
        if ((entry = aligned_alloc(_Alignof(struct status_entry), sizeof *entry)))
            memset(entry, 0, sizeof *entry);
    }
    identity->key = digest_add(digest_add(0, process_token()), ++serial) | 1;
    if (entry)
        seqlock_write(entry->identity, identity, sizeof *identity);
    return entry;
}

static void return_listed(struct status_entry *entry) {
    seqlock_write(entry->identity, &(struct status_identity){0}, sizeof(struct status_identity));
    memset(entry, 0, offsetof(struct status_entry, identity));
    memset(entry->report, 0, sizeof entry->report);
    own.is_taken[entry - own.mapped->entries] = false;
    if (--own.users > 0)
        return;
    munmap(own.mapped, sizeof *own.mapped);
    close(own.descriptor);
    own.mapped = NULL;
}

void status_entry_return(struct status_entry *entry) {
    pthread_mutex_lock(&lock);
    if (own.mapped && (uintptr_t)entry - (uintptr_t)own.mapped < sizeof *own.mapped)
        return_listed(entry);
    else
        free(entry);
    pthread_mutex_unlock(&lock);
}

static void describe_waits(const struct monitor *monitor, const struct heartbeat *heartbeat,
                           struct status_wait waits[2]) {
    struct snapshot snapshot;
    health_latest_snapshot(&monitor->peers, monitor->layout->rank, &snapshot);
    enum blocked_in blocked = snapshot_blocked_in(&snapshot);
    for (int i = 0; i < 2; i++) {
        struct text call = text_over(waits[i].call, sizeof waits[i].call);
        waits[i].facts = heartbeat->waits[i];
        if (i == 0 && blocked > BLOCKED_IN_CALL && !heartbeat->waits[0].since)
            waits[0].facts = (struct wait_info){heartbeat->blocked_since, .peer = -1};
        if (waits[i].facts.since) {
            waits[i].facts.since += heartbeat->beat_at - heartbeat->now;
            snapshot_describe_wait(&snapshot, &call);
        }
        /* It describes the first that it finds. */
        snapshot.waits[0].is_waiting = false;
        snapshot.blocked = blocked > BLOCKED_IN_CALL ? 0 : snapshot.blocked;
    }
}

void status_entry_publish(const struct monitor *monitor) {
    struct heartbeat heartbeat;
    seqlock_read(health_of(&monitor->peers)->ranks[monitor->layout->local_rank].heartbeat,
                 &heartbeat, sizeof heartbeat);
    struct status_waits report = {
        .beat_at = clock_monotonic(),
        .left = atomic_load(&monitor->peers.masks[monitor->layout->node].left),
        .failure = atomic_load(&monitor->failure)};
    if (report.failure != TUTTI_OK)
        memcpy(report.reason, monitor->error.text, sizeof report.reason);
    else if (heartbeat.blocked || heartbeat.waits[0].since || heartbeat.waits[1].since)
        describe_waits(monitor, &heartbeat, report.waits);
    seqlock_write(monitor->status_entry->report, &report, sizeof report);
}
