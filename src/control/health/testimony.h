/* All that is known about one rank, in a form that means the same on every node. Any process of its
   node can take it from the rank's seat, so a rank that has stopped gives one too. */
#ifndef CONTROL_HEALTH_TESTIMONY_H
#define CONTROL_HEALTH_TESTIMONY_H

#include "control/health/stall.h"

/* It holds no times, so that it changes only when the rank moves on. */
struct testimony {
    uint64_t begun[ENGAGEMENTS];
    uint64_t engagement; /* as in its stall */
    struct told_wait {
        uint64_t number, places; /* as in its stall */
        int32_t peer;
        uint8_t is_waiting, is_described;
        struct signature call;
    } waits[2];
    struct signature last; /* the latest call that it made, or captured */
    /* Its collective of the number that was asked about. */
    uint64_t asked;
    struct signature answer;
    uint8_t has_last, has_answer, has_counts;
    uint8_t has_captured, has_stopped, has_left;
    uint8_t is_final;            /* it was taken after the rank had left */
    uint8_t is_heard;            /* or else all is zero */
    struct started_call started; /* as in its stall */
    /* Only with at most TABLED_RANKS ranks. */
    uint64_t transfers[2][TABLED_RANKS]; /* as in its history */
    uint64_t counts[TABLED_RANKS];       /* of the answer */
};

/* The part that is in use. */
static inline size_t testimony_bytes(const struct layout *layout) {
    return layout->size <= TABLED_RANKS ? sizeof(struct testimony)
                                        : offsetof(struct testimony, transfers);
}

struct board;

/* Of a place of this node, which has stopped unless it has had a pulse since `alive_since`. */
void testimony_take(const struct board *board, const struct layout *layout, int place,
                    uint64_t asked, int64_t alive_since, struct testimony *testimony);

static inline enum engagement testimony_engagement(const struct testimony *testimony) {
    return (enum engagement)(testimony->engagement % ENGAGEMENTS);
}

/* Whether `rank` has made more sends to `peer`, or receives from it, than that has matched. */
static inline bool testimony_is_ahead(const struct testimony *own, int rank,
                                      const struct testimony *other, int peer, bool sends) {
    return (int32_t)(own->transfers[sends][peer] - other->transfers[!sends][rank]) > 0;
}

/* Whether `rank`, whose testimony it is, has been seen to wait for `peer`. */
bool testimony_awaits(const struct told_wait *wait, const struct layout *layout, int rank,
                      int peer);

/* Such as "recv(16 x f32, peer 0)", or "an allocation". Nothing if the rank does not wait. */
void testimony_describe_wait(const struct testimony *testimony, struct text *text);

/* Such as "call 7, barrier()". */
void testimony_describe_last(const struct testimony *testimony, struct text *text);

#endif
