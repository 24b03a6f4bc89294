/* Puts a process's status page, and those of its peers, into words. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/process.h"
#include "core/observe/observer.h"

/* A control thread that has been quiet for this long is not running. */
#define SILENCE (2 * SECOND)

static void add_time(struct text *text, int64_t span) {
    text_add(text, "%" PRId64 ".%d s", span / SECOND, (int)(span % SECOND * 10 / SECOND));
}

static void add_amount(struct text *text, uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = bytes < 1024 ? -1 : (63 - __builtin_clzll(bytes)) / 10 - 1;
    uint64_t scaled = unit < 0 ? 0 : bytes >> 10 * unit;
    if (unit < 0)
        text_add(text, "%" PRIu64 " B", bytes);
    else
        text_add(text, "%d.%d %s", (int)(scaled / 1024), (int)(scaled % 1024 * 10 / 1024),
                 units[unit]);
}

static void add_latest(struct text *text, const struct status_entry *entry) {
    struct status_call latest;
    bool is_inside = atomic_load(&entry->is_inside);
    seqlock_read(entry->latest, &latest, sizeof latest);
    if (latest.calls == 0) {
        text_add(text, atomic_load(entry->latest) ? "is starting a call\n" : "has made no call\n");
        return;
    }
    text_add(text, "%s ", is_inside ? "is in" : latest.captured ? "last captured" : "last made");
    if (latest.calls > 1)
        text_add(text, "a group of %" PRIu64 " that ends with ", latest.calls);
    if (latest.number > 0)
        text_add(text, "call %" PRIu64 ", ", latest.number);
    text_add_call(text, &latest.signature);
    text_add(text, "\n");
}

static void add_awaited(struct text *text, const struct status_identity *identity,
                        const struct wait_info *wait) {
    int ranks[TUTTI_MAX_NODE_RANKS], count = 0;
    bool is_peer_listed = !wait->is_waiting || wait->peer < 0;
    for (int local = 0; local < identity->local_size; local++)
        if (rank_set_has(&wait->local_peers, local)) {
            ranks[count++] = identity->peers[local].rank;
            is_peer_listed |= identity->peers[local].rank == wait->peer;
        }
    if (count > 0) {
        text_add(text, " for ");
        text_add_ranks(text, ranks, count, count);
    }
    if (!is_peer_listed)
        text_add(text, " %s rank %d", count > 0 ? "and" : "for", wait->peer);
}

static void add_waits(struct text *text, const struct status_identity *identity,
                      const struct status_waits *report, int pid) {
    int64_t silence = clock_monotonic() - report->beat_at;
    bool has_stopped = process_facts_of(pid).is_stopped,
         is_stale = has_stopped || silence > SILENCE;
    if (is_stale && report->beat_at > 0) {
        text_add(text, "    %s; last heard from ", has_stopped ? "stopped" : "not running");
        add_time(text, silence > 0 ? silence : 0);
        text_add(text, " ago\n");
    }
    for (const struct status_wait *wait = report->waits; wait < report->waits + 2; wait++) {
        if (wait->since == 0)
            continue;
        text_add(text, "    %s waited ", is_stale ? "had then" : "has");
        add_time(text, report->beat_at - wait->since);
        add_awaited(text, identity, &wait->info);
        text_add(text, " in ");
        if (wait->info.number > 0)
            text_add(text, "call %" PRIu64 ", ", wait->info.number);
        text_add(text, "%s\n", wait->name.text);
    }
    if (report->failure != TUTTI_OK)
        text_add(text, "    failed with %s: %s\n", tutti_status_name((tutti_status)report->failure),
                 report->reason);
}

static void add_totals(struct text *text, const struct status_entry *entry) {
    for (int kind = 0; kind < COLLECTIVE_COUNT; kind++) {
        uint64_t calls = atomic_load(&entry->totals[kind].calls);
        if (calls == 0)
            continue;
        text_add(text, "    total %s: %" PRIu64 " call%s, ", collectives[kind].name, calls,
                 calls == 1 ? "" : "s");
        add_amount(text, atomic_load(&entry->totals[kind].bytes));
        text_add(text, "\n");
    }
}

/* False if the page has no entry with that key. */
static bool add_rank(struct text *text, const struct status_page *status_page, uint64_t key,
                     int pid) {
    struct status_identity identity;
    struct status_waits report;
    const struct status_entry *entry = status_find_entry(status_page, key);
    if (!entry)
        return false;
    status_read_identity(entry, &identity);
    status_read_waits(entry, &report);
    text_add(text, " (process %d, %s) ", pid, identity.device[0] ? identity.device : "starting");
    add_latest(text, entry);
    add_waits(text, &identity, &report, pid);
    add_totals(text, entry);
    return true;
}

struct subject {
    int pid;
    const struct status_page *status_page;
};

/* The subject may know itself by another number, in a PID namespace. */
static void add_peer(struct text *text, const struct subject *subject, struct status_peer peer,
                     bool has_left) {
    const struct status_page *status_page = NULL;
    text_add(text, "  rank %d", peer.rank);
    if (add_rank(text, subject->status_page, peer.key, subject->pid))
        return;
    status_page_map(peer.pid, &status_page);
    if (!add_rank(text, status_page, peer.key, peer.pid))
        text_add(text, " (process %d) %s\n", peer.pid,
                 has_left ? "has destroyed the communicator"
                          : "cannot be seen: it has gone, or is in another PID namespace");
    status_page_unmap(status_page);
}

static void add_communicator(struct text *text, const struct subject *subject,
                             const struct status_entry *entry,
                             const struct status_identity *identity) {
    struct status_waits report;
    text_add(text, "\ncommunicator");
    if (identity->tag)
        text_add(text, " %08" PRIx32, identity->tag);
    if (identity->name[0])
        text_add(text, " \"%s\"", identity->name);
    text_add(text, " of %d rank%s\n", identity->size, identity->size == 1 ? "" : "s");
    if (!identity->tag)
        text_add(text, "  rank %d (process %d) is creating it, and has not met all ranks\n",
                 identity->rank, subject->pid);
    status_read_waits(entry, &report);
    for (int local = 0; local < identity->local_size; local++)
        add_peer(text, subject, identity->peers[local], rank_set_has(&report.left, local));
    if (identity->nodes > 1)
        text_add(text, "  not shown: %d of its ranks, on %d other node%s; run this there\n",
                 identity->size - identity->local_size, identity->nodes - 1,
                 identity->nodes == 2 ? "" : "s");
}

/* A process may drive several ranks of one communicator, which all list the same peers. */
static int add_communicators(struct text *text, const struct subject *subject, uint64_t *shown) {
    struct status_identity identity;
    int count = 0;
    for (uint32_t index = 0; index < status_page_top(subject->status_page); index++) {
        const struct status_entry *entry = &subject->status_page->entries[index];
        int earlier = 0;
        status_read_identity(entry, &identity);
        shown[count] = identity.tag ? identity.peers[0].key : identity.key;
        while (shown[earlier] != shown[count])
            earlier++;
        if (identity.key && earlier == count) {
            add_communicator(text, subject, entry, &identity);
            count++;
        }
    }
    if (atomic_load(&subject->status_page->has_overflowed))
        text_add(text, "\nnot shown: ranks that came while the process had %d\n", STATUS_ENTRIES);
    return count;
}

tutti_status report_process(int pid, struct text *text) {
    tutti_status status;
    struct subject subject = {.pid = pid};
    uint64_t *shown = calloc(STATUS_ENTRIES, sizeof *shown);
    if (!shown)
        return error_from_errno("allocate a list of communicators");
    TRY(status_page_map(pid, &subject.status_page));
    text_add(text, "process %d\n", pid);
    if (!subject.status_page || add_communicators(text, &subject, shown) == 0)
        text_add(text, "\nno communicator\n");
done:
    status_page_unmap(subject.status_page);
    free(shown);
    return status;
}
