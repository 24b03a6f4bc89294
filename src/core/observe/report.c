/* Puts a process's ledger, and those of its neighbours, into words. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "core/observe/observer.h"

/* A watchdog that has been quiet for this long is not running. */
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

static bool is_stopped(int pid) {
    char path[64], line[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const char *after_name = fread(line, 1, sizeof line - 1, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return after_name && after_name[1] && (after_name[2] == 'T' || after_name[2] == 't');
}

static void add_latest(struct text *text, const struct ledger_page *page) {
    struct ledger_call latest;
    bool is_inside = atomic_load(&page->is_inside);
    seqlock_read(page->latest, &latest, sizeof latest);
    if (latest.calls == 0) {
        text_add(text, atomic_load(page->latest) ? "is starting a call\n" : "has made no call\n");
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

static void add_awaited(struct text *text, const struct ledger_identity *identity,
                        const struct stalled_wait *wait) {
    int ranks[TUTTI_MAX_NODE_RANKS], count = 0;
    bool is_peer_listed = wait->peer < 0;
    for (int place = 0; place < identity->places; place++)
        if (wait->places >> place & 1) {
            ranks[count++] = identity->neighbours[place].rank;
            is_peer_listed |= identity->neighbours[place].rank == wait->peer;
        }
    if (count > 0) {
        text_add(text, " for ");
        text_add_ranks(text, ranks, count);
    }
    if (!is_peer_listed)
        text_add(text, " %s rank %" PRId64, count > 0 ? "and" : "for", wait->peer);
}

static void add_outlook(struct text *text, const struct ledger_identity *identity,
                        const struct ledger_outlook *outlook, int pid) {
    int64_t silence = clock_monotonic() - outlook->pulse;
    bool has_stopped = is_stopped(pid), is_stale = has_stopped || silence > SILENCE;
    if (is_stale && outlook->pulse > 0) {
        text_add(text, "    %s; last heard from ", has_stopped ? "stopped" : "not running");
        add_time(text, silence > 0 ? silence : 0);
        text_add(text, " ago\n");
    }
    for (const struct ledger_wait *wait = outlook->waits; wait < outlook->waits + 2; wait++) {
        if (wait->facts.since == 0)
            continue;
        text_add(text, "    %s waited ", is_stale ? "had then" : "has");
        add_time(text, outlook->pulse - wait->facts.since);
        add_awaited(text, identity, &wait->facts);
        text_add(text, " in ");
        if (wait->facts.number > 0)
            text_add(text, "call %" PRIu64 ", ", wait->facts.number);
        text_add(text, "%s\n", wait->call);
    }
    if (outlook->failure != TUTTI_OK)
        text_add(text, "    failed with %s: %s\n",
                 tutti_status_name((tutti_status)outlook->failure), outlook->reason);
}

static void add_totals(struct text *text, const struct ledger_page *page) {
    for (int kind = 0; kind < COLLECTIVE_COUNT; kind++) {
        uint64_t calls = atomic_load(&page->totals[kind].calls);
        if (calls == 0)
            continue;
        text_add(text, "    total %s: %" PRIu64 " call%s, ", collectives[kind].name, calls,
                 calls == 1 ? "" : "s");
        add_amount(text, atomic_load(&page->totals[kind].bytes));
        text_add(text, "\n");
    }
}

/* False if the ledger has no page with that key. */
static bool add_rank(struct text *text, const struct ledger *ledger, uint64_t key, int pid) {
    struct ledger_identity identity;
    struct ledger_outlook outlook;
    for (uint32_t index = 0; ledger && key && index < ledger_top(ledger); index++) {
        const struct ledger_page *page = &ledger->pages[index];
        /* The key is the record's first word. */
        if (atomic_load(&page->identity[1]) != key)
            continue;
        ledger_read_identity(page, &identity);
        ledger_read_outlook(page, &outlook);
        text_add(text, " (process %d, %s) ", pid,
                 identity.device[0] ? identity.device : "starting");
        add_latest(text, page);
        add_outlook(text, &identity, &outlook, pid);
        add_totals(text, page);
        return true;
    }
    return false;
}

struct subject {
    int pid;
    const struct ledger *ledger;
};

/* The subject may know itself by another number, in a PID namespace. */
static void add_neighbour(struct text *text, const struct subject *subject,
                          struct ledger_neighbour neighbour, bool has_left) {
    const struct ledger *ledger = NULL;
    text_add(text, "  rank %d", neighbour.rank);
    if (add_rank(text, subject->ledger, neighbour.key, subject->pid))
        return;
    ledger_map(neighbour.pid, &ledger);
    if (!add_rank(text, ledger, neighbour.key, neighbour.pid))
        text_add(text, " (process %d) %s\n", neighbour.pid,
                 has_left ? "has destroyed the communicator"
                          : "cannot be seen: it has gone, or is in another PID namespace");
    ledger_unmap(ledger);
}

static void add_communicator(struct text *text, const struct subject *subject,
                             const struct ledger_page *page,
                             const struct ledger_identity *identity) {
    struct ledger_outlook outlook;
    text_add(text, "\ncommunicator");
    if (identity->tag)
        text_add(text, " %08" PRIx32, identity->tag);
    if (identity->name[0])
        text_add(text, " \"%s\"", identity->name);
    text_add(text, " of %d rank%s\n", identity->size, identity->size == 1 ? "" : "s");
    if (!identity->tag)
        text_add(text, "  rank %d (process %d) is creating it, and has not met all ranks\n",
                 identity->rank, subject->pid);
    ledger_read_outlook(page, &outlook);
    for (int place = 0; place < identity->places; place++)
        add_neighbour(text, subject, identity->neighbours[place], outlook.left >> place & 1);
    if (identity->nodes > 1)
        text_add(text, "  not shown: %d of its ranks, on %d other node%s; run this there\n",
                 identity->size - identity->places, identity->nodes - 1,
                 identity->nodes == 2 ? "" : "s");
}

/* A process may drive several ranks of one communicator, which all list the same neighbours. */
static int add_communicators(struct text *text, const struct subject *subject, uint64_t *shown) {
    struct ledger_identity identity;
    int count = 0;
    for (uint32_t index = 0; index < ledger_top(subject->ledger); index++) {
        const struct ledger_page *page = &subject->ledger->pages[index];
        int earlier = 0;
        ledger_read_identity(page, &identity);
        shown[count] = identity.tag ? identity.neighbours[0].key : identity.key;
        while (shown[earlier] != shown[count])
            earlier++;
        if (identity.key && earlier == count) {
            add_communicator(text, subject, page, &identity);
            count++;
        }
    }
    if (atomic_load(&subject->ledger->has_overflowed))
        text_add(text, "\nnot shown: ranks that came while the process had %d\n", LEDGER_PAGES);
    return count;
}

tutti_status report_process(int pid, struct text *text) {
    tutti_status status;
    struct subject subject = {.pid = pid};
    uint64_t *shown = calloc(LEDGER_PAGES, sizeof *shown);
    if (!shown)
        return error_from_errno("allocate a list of communicators");
    TRY(ledger_map(pid, &subject.ledger));
    text_add(text, "process %d\n", pid);
    if (!subject.ledger || add_communicators(text, &subject, shown) == 0)
        text_add(text,
                 "\nno communicator; if this is a launcher, give the number of a rank's process\n");
done:
    ledger_unmap(subject.ledger);
    free(shown);
    return status;
}
