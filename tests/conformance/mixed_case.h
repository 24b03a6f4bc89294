/* One mixed call, with its buffers between guard bytes and its expected results. */
#ifndef CONFORMANCE_MIXED_CASE_H
#define CONFORMANCE_MIXED_CASE_H

#include "support/memory.h"
#include "support/rank.h"

enum mixed_kind { MIXED_ALLREDUCE, MIXED_REDUCE_SCATTER, MIXED_ALLGATHER, MIXED_KINDS };

struct mixed_case {
    /* The same on all ranks. */
    enum mixed_kind kind;
    size_t count;
    tutti_type send_type, recv_type;
    tutti_op op;
    tutti_wire wire;
    bool is_extreme; /* or else the inputs are normally distributed */

    /* Each rank's own. The first counts only where the types allow it. */
    bool in_place, is_skewed;

    struct rank *rank;
    struct memory memory;
    size_t send_at, recv_at;
    unsigned char *expected; /* all of the memory, after the call */
};

/* Gives `mixed` its memory, and loads it. */
struct mixed_case mixed_case_create(struct rank *rank, struct mixed_case mixed);
/* New inputs, from the ranks' shared seed, and poison elsewhere. */
void mixed_case_load(struct mixed_case *mixed);
tutti_status mixed_case_issue(const struct mixed_case *mixed, tutti_stream stream);
/* Waits for the communicator, and checks every byte. */
void mixed_case_verify(const struct mixed_case *mixed);
void mixed_case_destroy(struct mixed_case *mixed);

#endif
