/* Keeps this process's status page. */
#include "core/observe/status_page.h"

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
    if (own.mapped)
        close(own.descriptor);
    own = (struct own_page){0};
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
    own.mapped->top = index < own.mapped->top ? own.mapped->top : index + 1;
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
        seqlock_write(entry->identity, identity, offsetof(struct status_identity, peers));
    return entry;
}

static bool is_listed(const struct status_entry *entry) {
    return own.mapped && (uintptr_t)entry - (uintptr_t)own.mapped < sizeof *own.mapped;
}

void status_entry_return(struct status_entry *entry) {
    pthread_mutex_lock(&lock);
    if (is_listed(entry)) {
        seqlock_write(entry->identity, &(uint64_t){0}, sizeof(uint64_t)); /* the key */
        memset(entry, 0, offsetof(struct status_entry, identity));
        own.is_taken[entry - own.mapped->entries] = false;
        if (--own.users == 0 && munmap(own.mapped, sizeof *own.mapped) == 0)
            disown();
    } else {
        free(entry);
    }
    pthread_mutex_unlock(&lock);
}

struct status_page *status_page_of(const struct status_entry *entry) {
    pthread_mutex_lock(&lock);
    struct status_page *page = is_listed(entry) ? own.mapped : NULL;
    pthread_mutex_unlock(&lock);
    return page;
}

struct status_waits status_waits_of(const struct monitor *monitor) {
    struct heartbeat beat = heartbeat_of(monitor->own);
    struct status_waits report = {clock_monotonic(),
                                  peers_left(&monitor->peers, monitor->layout->node),
                                  .failure = atomic_load(&monitor->failure)};
    if (report.failure != TUTTI_OK)
        memcpy(report.reason, monitor->error.text, sizeof report.reason);
    for (int i = 0; i < 2 && report.failure == TUTTI_OK; i++) {
        enum blocked_in in = i == 0 && !beat.since[0] ? beat.blocked % BLOCKED_KINDS : NOT_BLOCKED;
        int64_t since = in > BLOCKED_IN_CALL ? beat.blocked_since : beat.since[i];
        if (since == 0)
            continue;
        struct snapshot snapshot = health_latest_snapshot(&monitor->peers, monitor->layout->rank);
        since += beat.beat_at - beat.now;
        report.waits[i] = (struct status_wait){since, beat.waits[i], name_wait(&snapshot, in, i)};
    }
    return report;
}
