/* Memory that a communicator's ranks on one node share: who is alive, what each has called, and
   the first failure. */
#ifndef CONTROL_HEALTH_BOARD_H
#define CONTROL_HEALTH_BOARD_H

#include <pthread.h>

#include "base/clock.h"
#include "base/seqlock.h"
#include "control/health/ballot.h"
#include "control/health/departure.h"
#include "control/health/testimony.h"
#include "control/meet/hub.h"
#include "control/shrink/candidacy.h"

struct seat {
    struct history history;
    /* A robust lock that the rank's watchdog holds. The kernel marks it when the process dies,
       across PID namespaces too, and a forked child does not keep it alive. */
    pthread_mutex_t life;
    int pid;
    seqlock stall[SEQLOCK_WORDS(sizeof(struct stall))];
    struct journal journal;
    struct ballot ballots[2];
    struct candidacy candidacy;
};

/* Who is at fault for a failure, and in which collective; 0 for none. */
struct blame {
    uint64_t call;
    const int *ranks;
    int count;
};

struct board {
    _Atomic uint32_t news; /* counts changes; the watchdogs sleep on it */
    _Atomic uint32_t failure_claimed;
    _Atomic int32_t failure; /* stored after `reason`, `failed_call` and the blamed */
    uint64_t failed_call;
    _Atomic uint64_t left;           /* a bit for each rank that destroyed its handle */
    _Atomic uint64_t dead;           /* a bit for each that has been found dead */
    _Atomic uint32_t council_asleep; /* not 0 if a rank may be; they sleep on it */
    /* Of inquests: how many were opened, when the latest was, and the first call that differs. */
    _Atomic uint32_t inquests, told_inquests;
    _Atomic int64_t inquest_at;
    _Atomic uint64_t asked;
    _Atomic int timeouts; /* inquests under way on a wait that has passed the timeout */
    /* Of the relay: 1 + the place that runs it, or 0; and what it has told the other nodes. */
    _Atomic int32_t on_duty;
    _Atomic bool told_failure;
    _Atomic bool bypassed_failure; /* told by another rank, which cannot reach every link */
    _Atomic uint64_t told_left, told_heard;
    _Atomic uint32_t reads; /* of its links; odd unless all are between two frames */
    struct succession succession;
    char reason[ERROR_TEXT_SIZE];
    _Alignas(128) struct seat seats[]; /* by place; then what the functions below find */
};

size_t board_bytes(const struct layout *layout);

/* Collective. */
tutti_status board_open(struct hub *hub, const struct layout *layout, struct board **opened);
void board_close(struct board *board, const struct layout *layout);

static inline _Atomic uint64_t *board_left_on(struct board *board, const struct layout *layout,
                                              int node) {
    return node == layout->node ? &board->left
                                : (_Atomic uint64_t *)&board->seats[layout->local_size] + node;
}

/* Of another node's rank. The relay writes it once, before that rank's bit above. */
void *board_departure_of(struct board *board, const struct layout *layout, int rank);

/* A bit for each place whose failure word is set, or that has died. Only GPU transports need it. */
static inline _Atomic uint64_t *board_heard_on(struct board *board, const struct layout *layout,
                                               int node) {
    return (_Atomic uint64_t *)&board->seats[layout->local_size] + layout->nodes + node;
}

/* A bit for each rank, of any node, that is at fault for the failure. */
static inline uint64_t *board_blamed(struct board *board, const struct layout *layout) {
    return (uint64_t *)board_heard_on(board, layout, layout->nodes);
}

static inline size_t board_blamed_words(const struct layout *layout) {
    return ((size_t)layout->size + 63) / 64;
}

/* Once the board has a failure. */
static inline bool board_blames(struct board *board, const struct layout *layout, int rank) {
    return board_blamed(board, layout)[rank / 64] >> rank % 64 & 1;
}

/* Wakes the watchdogs. */
void board_announce(struct board *board);

/* Only the first failure is kept. The second form blames nobody. */
void board_post_blame(struct board *board, const struct layout *layout, tutti_status status,
                      const char *reason, struct blame blame);
void board_post_failure(struct board *board, tutti_status status, const char *reason);
void board_leave(struct board *board, int place);

bool board_is_dead(struct board *board, int place);

/* What is no older than this counts for an inquest. */
#define INQUEST_SLACK (250 * MILLISECOND)

/* Has every node tell of its ranks for a while, and of their `call` unless that is 0. False if an
   inquest that has just been opened serves as well. */
bool board_open_inquest(struct board *board, uint64_t call);
bool board_has_inquest(const struct board *board);

/* Keeps the testimony of another node's rank. Only the relay may. */
void board_file(struct board *board, const struct layout *layout, int rank, const void *testimony);

/* Of any rank. One of another node is heard if its testimony has come `since` that time; one of
   this node has stopped unless it has had a pulse since then. The time is on clock_monotonic. The
   second takes what there is. */
void board_hear(struct board *board, const struct layout *layout, int rank, int64_t since,
                struct testimony *testimony);
void board_glance(struct board *board, const struct layout *layout, int rank,
                  struct testimony *testimony);

#endif
