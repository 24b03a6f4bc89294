/* The one table of calls. Argument checks, lowering and messages all follow from it. */
#ifndef BASE_COLLECTIVE_H
#define BASE_COLLECTIVE_H

#include <stdbool.h>

typedef enum {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    GATHER,
    SCATTER,
    ALLGATHER,
    ALLTOALL,
    GATHERV,
    SCATTERV,
    ALLGATHERV,
    REDUCE_SCATTERV,
    ALLTOALLV,
    BARRIER,
    SEND,
    RECV,
    COLLECTIVE_COUNT
} collective;

struct collective_facts {
    const char *name;
    bool reduces;
    bool from_root, to_root;       /* or else every rank sends, or receives */
    bool send_shares, recv_shares; /* that buffer holds a share for each rank */
    bool variable;                 /* the shares have lengths of their own */
    bool pairwise;                 /* only two ranks take part */
};

extern const struct collective_facts collectives[COLLECTIVE_COUNT];

#endif
