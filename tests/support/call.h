/* Calls as data, and the one table that says what each collective must do. */
#ifndef SUPPORT_CALL_H
#define SUPPORT_CALL_H

#include "support/rank.h"

enum collective_id {
    ALLREDUCE,
    REDUCE,
    BROADCAST,
    GATHER,
    ALLGATHER,
    SCATTER,
    REDUCE_SCATTER,
    ALLTOALL,
    GATHERV,
    ALLGATHERV,
    SCATTERV,
    REDUCE_SCATTERV,
    ALLTOALLV,
    BARRIER,
    SEND,
    RECV,
    CALL_KIND_COUNT,
    COLLECTIVE_COUNT = SEND,
};

enum { TYPE_COUNT = TUTTI_F8E5M2 + 1, OP_COUNT = TUTTI_MAXIMUM + 1 };

/* Where the ranks keep the scalars of a scaled sum. */
enum scaling { UNSCALED, HOST_SCALARS, DEVICE_SCALARS, MIXED_SCALARS, SCALING_COUNT };

struct call {
    enum collective_id collective;
    size_t count; /* in a variable form, the most that a share holds */
    tutti_type type;
    tutti_op op;
    int root;             /* or the peer */
    enum scaling scaling; /* a batch then makes the operation */

    /* A variable form takes `lengths` (in alltoallv, a row for each sender), or else draws them
       from `length_seed`. With neither, each is `count`. */
    const size_t *lengths;
    uint64_t length_seed;

    /* These may differ between ranks. A skew is a distance in elements from an aligned address. */
    bool in_place;
    uint32_t offset_seed; /* shuffles the shares and leaves gaps; 0 passes NULL offsets */
    size_t send_skew, recv_skew;

    /* Makes the first `count` input elements of a rank. NULL: random ones. */
    void (*fill)(const struct call *call, int rank, void *values, size_t count);
    const void *data; /* for `fill` */
};

enum direction { SENDING, RECEIVING };

enum users { EVERYONE, THE_ROOT, NOBODY };

struct collective {
    const char *name;
    /* Of each buffer, by direction. One that is shared out holds a share for each rank. */
    enum users users[2];
    bool shared_out[2];
    bool reduces;
    bool variable;
};

extern const struct collective collective_specs[CALL_KIND_COUNT];

static inline bool collective_is_rooted(enum collective_id id) {
    return collective_specs[id].users[SENDING] == THE_ROOT ||
           collective_specs[id].users[RECEIVING] == THE_ROOT;
}

static inline bool collective_uses(enum collective_id id, enum direction direction) {
    return collective_specs[id].users[direction] != NOBODY;
}

static inline bool call_shares_out(const struct call *call, enum direction direction) {
    return collective_specs[call->collective].shared_out[direction];
}

tutti_status call_issue(const struct call *call, const struct rank *rank, const void *send,
                        void *recv, tutti_stream stream);

/* A call whose largest buffer holds about `count` elements, with a random root and, in a variable
   form, random lengths and offsets. */
struct call call_of(struct rank *rank, size_t collective, size_t count, tutti_type type);

/* Gives the call a random placement on this rank: aligned or skewed, in place or not. */
void call_scatter(struct call *call, struct rank *rank);

/* The same random collective on all ranks, with buffers of at most about `max_bytes`, placed by
   call_scatter. */
struct call call_random(struct rank *rank, size_t max_bytes);

/* Every magnitude is as likely as any other, and counts next to a power of two are common. */
size_t call_random_count(uint64_t *random, size_t most);

/* For messages. The text lasts until the thread's next use of this function. */
const char *call_text(const struct call *call);

#endif
