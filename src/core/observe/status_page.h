/* What `tutti status` reads: an entry for each rank that the process drives.

   The node's shared memory would do, but only root may open a mapping that has no descriptor. The
   status page is one sealed memfd for all of the process's communicators. A reader opens it through
   /proc, and needs nothing of the process, which may be stopped at any point. */
#ifndef CORE_OBSERVE_STATUS_PAGE_H
#define CORE_OBSERVE_STATUS_PAGE_H

#include "base/numbers.h"
#include "control/health/monitor.h"

#define STATUS_NAME "tutti-status"
enum { STATUS_ENTRIES = 4096, STATUS_ROWS = 16384 };

struct status_identity {
    uint64_t key; /* unlike any other entry's, in any process; 0 if the entry is free */
    uint32_t tag; /* the communicator's; 0 while it is being created */
    int32_t rank, size, node, nodes, local_size;
    int32_t root_rank; /* as in summary.h */
    char name[SETTING_TEXT_SIZE], device[DEVICE_NAME_SIZE];
    struct status_peer {
        uint64_t key;
        int32_t rank, pid;
    } peers[TUTTI_MAX_NODE_RANKS]; /* by local rank */
};

/* From the control thread, at each round. Times are on clock_monotonic. */
struct status_waits {
    int64_t beat_at;
    struct rank_set left;
    struct status_wait {
        int64_t since; /* or 0 */
        struct wait_info info;
        struct phrase name;
    } waits[2];
    int64_t failure;
    char reason[ERROR_TEXT_SIZE];
};

/* From the caller: the last call of its latest submission. */
struct status_call {
    struct signature signature;
    uint64_t number;          /* 0 where that is not known */
    uint64_t calls, captured; /* how many it had, and whether they went into a graph */
};

struct status_entry {
    _Alignas(64) seqlock latest[SEQLOCK_WORDS(sizeof(struct status_call))];
    _Atomic uint64_t is_inside; /* the caller has not returned from that submission */
    struct status_total {
        _Atomic uint64_t calls, bytes;
    } totals[COLLECTIVE_COUNT];
    seqlock report[SEQLOCK_WORDS(sizeof(struct status_waits))];
    seqlock identity[SEQLOCK_WORDS(sizeof(struct status_identity))]; /* up to the last peer */
};

/* The process's job: see summary.h. */
struct status_job {
    uint64_t key;      /* of its entry */
    int64_t listed_at; /* or 0, if it has no rows */
    int64_t rows;
};

/* A rank of the job, on any node. */
struct status_row {
    struct summary summary;
    char host[sizeof((struct member){0}.host)];
    int32_t rank, pid, node; /* the first is global */
    uint8_t has_left, has_stopped, is_blamed;
};

struct status_page {
    char version[16];     /* of Tutti. It comes first, in every version */
    uint64_t entry_bytes; /* which tells apart builds of one version */
    _Atomic uint32_t top; /* no entry from here on has been used */
    _Atomic uint32_t has_overflowed;
    seqlock job[SEQLOCK_WORDS(sizeof(struct status_job))];
    struct status_entry entries[STATUS_ENTRIES];
    seqlock rows[STATUS_ROWS][SEQLOCK_WORDS(sizeof(struct status_row))]; /* by rank in the job */
};

/* Sets the key. If the process can have no status page, or that is full, it gives an entry that
   nobody else sees. NULL if there is no memory even for that. */
struct status_entry *status_entry_take(struct status_identity *identity);
/* NULL is fine. */
void status_entry_return(struct status_entry *entry);
/* NULL for an entry that nobody else sees. It lasts as long as the entry. */
struct status_page *status_page_of(const struct status_entry *entry);

/* For the control thread, at the end of a round. */
struct status_waits status_waits_of(const struct monitor *monitor);

/* status_read.c */

/* Maps the status page of a process of this user. status_page_unmap follows success. A process that
   has none gives TUTTI_OK and NULL. */
tutti_status status_page_map(int pid, const struct status_page **mapped);
void status_page_unmap(const struct status_page *page);

/* Whatever the entry holds, the counts are in range and the texts end and are safe to print. */
void status_read_identity(const struct status_entry *entry, struct status_identity *identity);
void status_read_waits(const struct status_entry *entry, struct status_waits *report);
void status_read_row(const struct status_page *page, int rank, int ranks, struct status_row *row);
/* NULL without a page, or if it has none with that key. */
const struct status_entry *status_find_entry(const struct status_page *page, uint64_t key);

/* It is the identity's first word. */
static inline uint64_t status_key_of(const struct status_entry *entry) {
    return atomic_load(&entry->identity[1]);
}

static inline uint32_t status_page_top(const struct status_page *page) {
    return (uint32_t)min_size(atomic_load(&page->top), STATUS_ENTRIES);
}

#endif
