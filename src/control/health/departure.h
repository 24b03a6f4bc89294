/* What a rank had called when it left. Its data may arrive long after the news of its departure, so
   only these counts show whether a wait for it is in vain. */
#ifndef CONTROL_HEALTH_DEPARTURE_H
#define CONTROL_HEALTH_DEPARTURE_H

#include "control/health/history.h"
#include "control/meet/layout.h"

struct departure {
    uint64_t collectives;
    uint32_t transfers[2][TABLED_RANKS]; /* as in its history; only with at most so many ranks */
};

/* The part that is in use. */
static inline size_t departure_bytes(const struct layout *layout) {
    return layout->size <= TABLED_RANKS ? sizeof(struct departure)
                                        : offsetof(struct departure, transfers);
}

struct board;

/* Whether `rank` has left without making the collective of that number. */
bool departure_lacks_call(struct board *board, const struct layout *layout, int rank,
                          uint64_t number);

/* Whether `rank` has left after fewer than `count` sends to this rank, or receives from it. False
   where that is not known. */
bool departure_lacks_transfer(struct board *board, const struct layout *layout, int rank,
                              bool sends, uint64_t count);

#endif
