/* One rank's view of its communicator's health. The control thread keeps it current in rounds, so
   that waits end even while the caller's own threads are busy or blocked. */
#ifndef CONTROL_HEALTH_MONITOR_H
#define CONTROL_HEALTH_MONITOR_H

#include "base/settings.h"
#include "control/health/analysis.h"
#include "control/oob/oob.h"

#define RAISE_TIMEOUT "if it is only slow, raise TUTTI_TIMEOUT_MS"

enum diagnosis_kind {
    NOT_DIAGNOSING,
    DIAGNOSE_DELAY,    /* only logs who is missing */
    DIAGNOSE_SLOWNESS, /* a timeout, unless all ranks are in the call, which may then be moving */
    DIAGNOSE_ERROR,    /* of a transport, which often follows from a death. It blames nobody */
    DIAGNOSE_TIMEOUT,
    DIAGNOSE_MISMATCH,
};

struct diagnosis {
    struct error error;
    struct timed_out_wait wait;
    struct phrase what;
    int64_t start, since; /* snapshots count from `since`, on clock_monotonic */
    int64_t asked_at;     /* on the same clock */
    int next_rank;        /* whose snapshot is awaited */
};

/* What this rank has sent to other nodes. */
struct news {
    void *snapshots;
    uint16_t *sent_counts; /* of the ranks in each node's departures_head */
    uint64_t sent_diagnoses;
    _Atomic uint64_t awaited_call; /* the latest in which another node is known to wait */
    bool was_blocked;
};

/* As of the last round. */
struct backlog {
    uint64_t calls;    /* changes with each of this rank's */
    uint64_t progress; /* of the peers through them; 0 if no wait has asked */
    int64_t made_at;   /* the round before the last of them */
    int64_t round_at;
};

struct monitor;

/* What only the core knows, which sees all of a process's communicators. */
struct monitor_hooks {
    void (*end_round)(const struct monitor *); /* on the control thread */
    /* The end of a sentence about these ranks, or "" if the ranks are the global ones. */
    struct phrase (*name_global_ranks)(const struct monitor *, struct blame);
};

struct monitor {
    struct peers peers;
    const struct layout *layout;
    const struct settings *settings;
    struct rank_state *own;
    struct call_log *log; /* in there */
    struct abort_page *abort_page;
    const struct monitor_hooks *hooks;
    const struct member *_Atomic members; /* by rank; NULL during the first steps of set-up */
    _Atomic bool is_watching;             /* from monitor_start to monitor_close */
    _Atomic bool has_gpu_transport;       /* whose waits only the control plane can explain */
    void (*_Atomic tick)(void *);         /* stored after `tick_argument` */
    void *tick_argument;

    pthread_mutex_t failure_lock;
    _Atomic tutti_status failure; /* stored after `error` and `blame` */
    struct error error;
    struct blame blame; /* it outlasts the shared memory; monitor_free frees the ranks */

    pthread_mutex_t round_lock;
    struct wait_tracker tracker;
    _Atomic enum diagnosis_kind diagnosing;
    struct diagnosis diagnosis;
    struct news news;
    uint64_t activity; /* changes with all that the node's ranks do */
    int64_t quiet_since, links_checked_at, death_seen_at;

    /* The control thread's own. */
    uint64_t deadlock; /* that is suspected */
    int64_t deadlock_since, warned_at;
    bool has_warned_of_hold;
    struct backlog backlog;
};

/* Once its peers are attached: joins the event loop, which looks for deaths and relays news. */
void monitor_open(struct monitor *monitor, const struct settings *settings);
/* From now on it also watches the rank's calls. The functions below need that. */
tutti_status monitor_start(struct monitor *monitor, struct abort_page *abort_page,
                           const struct member *members, const struct monitor_hooks *hooks);
/* Tells the peers that this rank has left, and closes them. Its calls must have finished. A zeroed
   or closed monitor is fine. */
void monitor_close(struct monitor *monitor);
void monitor_free(struct monitor *monitor);

/* From now on, the control thread calls `tick` at each round, and soon after a failure. */
static inline void monitor_set_tick(struct monitor *monitor, void (*tick)(void *), void *argument) {
    monitor->tick_argument = argument;
    atomic_store(&monitor->tick, tick);
}

/* After a failure, on a GPU transport: whether every rank that can has set its failure word. */
bool monitor_all_saw_failure(const struct monitor *monitor);

/* TUTTI_OK, or the failure, which also becomes this thread's last error. Any thread may ask. After
   a fault it waits for the diagnosis. */
tutti_status monitor_status(struct monitor *monitor);
/* The same, but it leaves the diagnosis to the control thread. Unless that ends at once, it gives
   this rank's own fault, or what a transport has `found` with this thread's last error. */
tutti_status monitor_peek(struct monitor *monitor, tutti_status found);
/* Fails every rank, on every node, with `status` and this thread's last error, unless a failure
   came first. Returns as monitor_status. */
tutti_status monitor_blame(struct monitor *monitor, tutti_status status, struct blame blame);
/* The same. An abort is this rank's fault, and so is a failure of the system unless it came from a
   peer. Any other is nobody's. */
tutti_status monitor_fail(struct monitor *monitor, tutti_status status);

/* Starts a diagnosis, unless one of the same or a later kind is under way. If it adds nothing, this
   thread's last error stands, and the wait's peer is at fault unless that is -1.

   The control thread gets `status` at once, and the diagnosis goes on in its later rounds. Any
   other thread waits for the failure, and gets it as from monitor_status. */
tutti_status diagnose(struct monitor *monitor, enum diagnosis_kind kind, tutti_status status,
                      struct timed_out_wait wait);

static inline tutti_status diagnose_mismatch(struct monitor *monitor, uint64_t call, int peer) {
    return diagnose(monitor, DIAGNOSE_MISMATCH, TUTTI_ERR_MISMATCH,
                    (struct timed_out_wait){.call = call, .peer = peer});
}

static inline tutti_status diagnose_timeout(struct monitor *monitor, struct timed_out_wait wait) {
    return diagnose(monitor, DIAGNOSE_TIMEOUT, TUTTI_ERR_TIMEOUT, wait);
}

static inline tutti_status diagnose_error(struct monitor *monitor, tutti_status status) {
    return diagnose(monitor, DIAGNOSE_ERROR, status,
                    (struct timed_out_wait){0, ANY_CALL, .peer = -1});
}

/* The parts of a round. */

/* Publishes the heartbeat, looks for deaths, advances a diagnosis and sends news. A thread that
   waits for a diagnosis does this too. Gives the time until the next round is due. */
int64_t monitor_round(struct monitor *monitor);
void diagnosis_advance(struct monitor *monitor);
/* backlog.c */
void backlog_watch(struct monitor *monitor);
/* Looks for what no single wait can see. */
void cross_check(struct monitor *monitor);
/* Starts a diagnosis if this rank's collective of that number, if any, is not the peer's. */
void cross_check_call(struct monitor *monitor, int peer, uint64_t number, uint64_t hash);
/* explain.c. Gives the fault's status, with its description as this thread's last error. */
tutti_status explain_fault(const struct monitor *monitor, struct fault fault);
/* liveness.c. The first gives the node's dead. The second also asks whether links are silent,
   unless `silence_ms` is 0, but not those to nodes whose snapshots came since `quiet_since`. */
struct rank_set liveness_check(struct monitor *monitor, int64_t now);
void liveness_check_links(struct monitor *monitor, int64_t silence_ms, int64_t quiet_since);
/* news.c. The last is a handler's `receive`. */
tutti_status news_open(struct news *news, const struct layout *layout);
void news_send(struct monitor *monitor);
bool news_receive(struct handler *handler, struct connection *from, const struct frame *frame,
                  const void *body);

#endif
