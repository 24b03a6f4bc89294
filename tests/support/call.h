/* Calls as data, and the one table that says what each collective must do. */
#ifndef SUPPORT_CALL_H
#define SUPPORT_CALL_H

#include "support/rank.h"

enum collective_id { ALLREDUCE, BROADCAST, GATHER, COLLECTIVE_COUNT };

enum { TYPE_COUNT = TUTTI_F8E5M2 + 1, OP_COUNT = TUTTI_BXOR + 1 };

struct call {
    enum collective_id collective;
    size_t count;
    tutti_type type;
    tutti_op op;
    int root;

    /* These may differ between ranks. A skew is a distance in elements from an aligned address. */
    bool in_place;
    size_t send_skew, recv_skew;

    /* Makes the first `count` input elements of a rank. NULL: random ones. */
    void (*fill)(const struct call *call, int rank, void *values, size_t count);
    const void *data; /* for `fill` */
};

/* A rank's buffers, in shares of `count` elements. */
struct shape {
    int send_shares, recv_shares;
    int send_place, recv_place; /* where each starts in the one buffer of the in-place form */
};

enum { EVERY_RANK = -1 };

/* One share of one rank's input, or the reduction of that share over EVERY_RANK. */
struct origin {
    int rank;
    int share;
};

struct collective {
    const char *name;
    bool reduces;
    bool rooted;
    bool same_on_every_rank;
    struct shape (*shape)(const struct call *call, const struct rank *rank);
    /* What a share of `recv` must hold. */
    struct origin (*origin)(const struct call *call, const struct rank *rank, int share);
    tutti_status (*issue)(const struct call *call, tutti_comm *comm, const void *send, void *recv,
                          tutti_stream stream);
};

extern const struct collective collectives[COLLECTIVE_COUNT];

static inline tutti_status call_issue(const struct call *call, tutti_comm *comm, const void *send,
                                      void *recv, tutti_stream stream) {
    return collectives[call->collective].issue(call, comm, send, recv, stream);
}

/* Whether the rank receives nothing from the others, and so need not wait for them. */
bool call_only_sends(const struct call *call, const struct rank *rank);

/* Gives the call a random placement on this rank: aligned or skewed, in place or not. */
void call_scatter(struct call *call, struct rank *rank);

/* The same random call on all ranks, with a share of at most `max_bytes`, placed by call_scatter.
 */
struct call call_random(struct rank *rank, size_t max_bytes);

/* For messages. The text lasts until the thread's next use of this function. */
const char *call_text(const struct call *call);

#endif
