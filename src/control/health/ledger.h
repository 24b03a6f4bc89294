/* What `tutti status` reads: a page for each rank that the process drives.

   The board would do, but only root may open a mapping that has no descriptor. The ledger is one
   sealed memfd for the whole process, so any number of communicators hold one descriptor. A reader
   opens it through /proc, and needs nothing of the process, which may be stopped at any point. */
#ifndef CONTROL_HEALTH_LEDGER_H
#define CONTROL_HEALTH_LEDGER_H

#include "base/seqlock.h"
#include "base/settings.h"
#include "control/health/monitor.h"

#define LEDGER_NAME "tutti-status"
enum { LEDGER_PAGES = 4096, WAIT_TEXT_SIZE = 128 };

struct ledger_identity {
    uint64_t key; /* unlike any other page's, in any process; 0 if the page is free */
    uint32_t tag; /* the communicator's; 0 while it is being created */
    int32_t rank, size, nodes, places;
    char name[SETTING_TEXT_SIZE], device[DEVICE_NAME_SIZE];
    struct ledger_neighbour {
        uint64_t key;
        int32_t rank, pid;
    } neighbours[TUTTI_MAX_NODE_RANKS]; /* by place */
};

/* From the watchdog, at each round. Times are on clock_monotonic. */
struct ledger_outlook {
    int64_t pulse;
    uint64_t left; /* as on the board */
    struct ledger_wait {
        struct stalled_wait facts;
        char call[WAIT_TEXT_SIZE];
    } waits[2];
    int64_t failure;
    char reason[ERROR_TEXT_SIZE];
};

/* From the caller: the last call of its latest submission. */
struct ledger_call {
    struct signature signature;
    uint64_t number; /* 0 where that is not known */
    uint64_t calls;  /* in the submission */
    uint64_t captured;
};

struct ledger_page {
    _Alignas(64) seqlock latest[SEQLOCK_WORDS(sizeof(struct ledger_call))];
    _Atomic uint64_t is_inside; /* the caller has not returned from that submission */
    struct ledger_total {
        _Atomic uint64_t calls, bytes;
    } totals[COLLECTIVE_COUNT];
    seqlock identity[SEQLOCK_WORDS(sizeof(struct ledger_identity))];
    seqlock outlook[SEQLOCK_WORDS(sizeof(struct ledger_outlook))];
};

struct ledger {
    char version[16];     /* of Tutti. It comes first, in every version */
    uint64_t page_bytes;  /* which tells apart builds of one version */
    _Atomic uint32_t top; /* no page from here on has been used */
    _Atomic uint32_t has_overflowed;
    struct ledger_page pages[LEDGER_PAGES];
};

/* Sets the key. If the process can have no ledger, or that is full, it gives a page that nobody
   else sees. NULL if there is no memory even for that. */
struct ledger_page *ledger_take(struct ledger_identity *identity);
/* NULL is fine. */
void ledger_return(struct ledger_page *page);

/* From the watchdog, at the end of each round. */
void ledger_publish(const struct monitor *monitor);

/* ledger_read.c */

/* Maps the ledger of a process of this user. ledger_unmap follows success. A process that has no
   ledger gives TUTTI_OK and NULL. */
tutti_status ledger_map(int pid, const struct ledger **mapped);
void ledger_unmap(const struct ledger *ledger);

/* Whatever the page holds, the counts are in range and the texts end and are safe to print. */
void ledger_read_identity(const struct ledger_page *page, struct ledger_identity *identity);
void ledger_read_outlook(const struct ledger_page *page, struct ledger_outlook *outlook);

static inline uint32_t ledger_top(const struct ledger *ledger) {
    uint32_t top = atomic_load(&ledger->top);
    return top < LEDGER_PAGES ? top : LEDGER_PAGES;
}

#endif
