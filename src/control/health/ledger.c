/* Keeps this process's ledger. */
#include "control/health/ledger.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <tutti/version.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"
#include "control/health/testimony.h"
#include "device/host/memfd.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct own_ledger {
    struct ledger *mapped; /* while it has users */
    int descriptor, users;
    bool is_taken[LEDGER_PAGES];
} own;

/* A page outside the ledger. */
struct loose_page {
    struct ledger_page page;
    struct loose_page *next;
};
static struct loose_page *loose_pages;
LOCK_ACROSS_FORK(lock)

/* A forked child has none of its parent's ranks, and must not seem to. */
static void disown(void) {
    if (own.mapped) {
        close(own.descriptor);
        own = (struct own_ledger){0};
    }
}
ON_FORK(disown)

static tutti_status open_ledger(void) {
    tutti_status status;
    void *mapped = NULL;
    TRY(memfd_open_named(LEDGER_NAME, sizeof *own.mapped, &own.descriptor));
    if (fchmod(own.descriptor, S_IRUSR) < 0)
        TRY(error_from_errno("make shared memory private"));
    TRY(memfd_map(own.descriptor, sizeof *own.mapped, &mapped));
    own.mapped = mapped;
    snprintf(own.mapped->version, sizeof own.mapped->version, "%s", tutti_version());
    own.mapped->page_bytes = sizeof(struct ledger_page);
done:
    if (status != TUTTI_OK && own.descriptor >= 0)
        close(own.descriptor);
    return status;
}

static struct ledger_page *take_listed(void) {
    if (!own.mapped && open_ledger() != TUTTI_OK)
        return NULL;
    const bool *vacant = memchr(own.is_taken, false, sizeof own.is_taken);
    if (!vacant) {
        own.mapped->has_overflowed = true;
        tutti_private_error("the process has more than %d ranks", LEDGER_PAGES);
        return NULL;
    }
    uint32_t index = (uint32_t)(vacant - own.is_taken);
    own.is_taken[index] = true;
    own.users++;
    if (index >= own.mapped->top)
        own.mapped->top = index + 1;
    return &own.mapped->pages[index];
}

static struct ledger_page *take_loose(void) {
    struct loose_page *loose = aligned_alloc(_Alignof(struct loose_page), sizeof *loose);
    if (!loose)
        return NULL;
    memset(loose, 0, sizeof *loose);
    loose->next = loose_pages;
    loose_pages = loose;
    return &loose->page;
}

struct ledger_page *ledger_take(struct ledger_identity *identity) {
    static _Atomic uint64_t serial;
    pthread_mutex_lock(&lock);
    struct ledger_page *listed = take_listed();
    struct ledger_page *page = listed ? listed : take_loose();
    pthread_mutex_unlock(&lock);
    if (!listed)
        log_line(LOG_INFO, "tutti status will not show rank %d: %s", identity->rank,
                 tutti_last_error());
    identity->key = journal_digest(journal_digest(0, process_token()), ++serial) | 1;
    if (page)
        seqlock_write(page->identity, identity, sizeof *identity);
    return page;
}

static void return_listed(struct ledger_page *page) {
    seqlock_write(page->identity, &(struct ledger_identity){0}, sizeof(struct ledger_identity));
    memset(page, 0, offsetof(struct ledger_page, identity));
    memset(page->outlook, 0, sizeof page->outlook);
    own.is_taken[page - own.mapped->pages] = false;
    if (--own.users > 0)
        return;
    munmap(own.mapped, sizeof *own.mapped);
    close(own.descriptor);
    own.mapped = NULL;
}

void ledger_return(struct ledger_page *page) {
    struct loose_page **at = &loose_pages;
    pthread_mutex_lock(&lock);
    while (*at && &(*at)->page != page)
        at = &(*at)->next;
    if (*at) {
        *at = (*at)->next;
        free(page);
    } else if (page) {
        return_listed(page);
    }
    pthread_mutex_unlock(&lock);
}

static void describe_waits(const struct monitor *monitor, const struct stall *stall,
                           struct ledger_wait waits[2]) {
    struct testimony testimony;
    testimony_take(monitor->board, monitor->layout, monitor->rank, 0, 0, &testimony);
    enum engagement engagement = testimony_engagement(&testimony);
    for (int i = 0; i < 2; i++) {
        struct text call = text_over(waits[i].call, sizeof waits[i].call);
        waits[i].facts = stall->waits[i];
        if (i == 0 && engagement > ENGAGED_IN_CALLS && !stall->waits[0].since)
            waits[0].facts = (struct stalled_wait){stall->engaged_since, .peer = -1};
        if (waits[i].facts.since) {
            waits[i].facts.since += stall->pulse - stall->now;
            testimony_describe_wait(&testimony, &call);
        }
        /* It describes the first that it finds. */
        testimony.waits[0].is_waiting = false;
        testimony.engagement = engagement > ENGAGED_IN_CALLS ? 0 : testimony.engagement;
    }
}

void ledger_publish(const struct monitor *monitor) {
    struct stall stall;
    seqlock_read(monitor_seat(monitor)->stall, &stall, sizeof stall);
    struct ledger_outlook outlook = {.pulse = clock_monotonic(),
                                     .left = atomic_load(&monitor->board->left),
                                     .failure = atomic_load(&monitor->failure)};
    if (outlook.failure != TUTTI_OK)
        memcpy(outlook.reason, monitor->reason, sizeof outlook.reason);
    else if (stall.engagement || stall.waits[0].since || stall.waits[1].since)
        describe_waits(monitor, &stall, outlook.waits);
    seqlock_write(monitor->page->outlook, &outlook, sizeof outlook);
}
