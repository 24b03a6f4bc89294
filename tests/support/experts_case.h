/* A dispatch, a combine and an alltoallv with counts on the device, and their plain reference.
   Every rank makes all ranks' inputs, from its shared seed. */
#ifndef SUPPORT_EXPERTS_CASE_H
#define SUPPORT_EXPERTS_CASE_H

#include "support/memory.h"
#include "support/rank.h"

enum experts_array {
    ARRAY_EXPERTS,
    ARRAY_X,
    ARRAY_SCALES,
    ARRAY_WEIGHTS,
    ARRAY_ANSWERS, /* the rows that the combine takes */
    ARRAY_SEND_COUNTS,
    ARRAY_ROWS,
    ARRAY_COUNTS,
    ARRAY_ROW_SCALES,
    ARRAY_ROW_CHOICES,
    ARRAY_Y,
    ARRAY_RECV, /* the alltoallv sends the first elements of x */
    ARRAY_RECV_COUNTS,
    ARRAY_PLAN,
    EXPERTS_ARRAYS,
    FIRST_OUTPUT_ARRAY = ARRAY_ROWS
};

struct experts_case {
    size_t most_tokens, width, local_experts, choices, alignment, scales;
    tutti_type type; /* a combine is made only of the types that it takes */
    bool is_even;    /* all ranks have the most tokens, and make every choice */
    bool is_skewed;  /* half of the choices go to rank 0 */
    bool is_bounded; /* it has max_tokens and max_count */
    bool is_shifted; /* its rows start an element late */
    bool clears_unused, has_unit_weights;

    struct rank *rank;
    size_t *tokens; /* of each rank */
    tutti_routing routing;
    size_t crossings; /* the other ranks that each token needs, summed over all tokens */
    struct memory arrays[EXPERTS_ARRAYS];
    unsigned char *expected[EXPERTS_ARRAYS];
};

/* `own` has the fields before `rank`. */
struct experts_case experts_case_create(struct rank *rank, struct experts_case own);
/* New inputs, of the same shape. */
void experts_case_load(struct experts_case *own);
tutti_status experts_case_dispatch(const struct experts_case *own, bool reuses_plan,
                                   tutti_stream stream);
tutti_status experts_case_combine(const struct experts_case *own, tutti_stream stream);
tutti_status experts_case_alltoallv(const struct experts_case *own, tutti_stream stream);
/* All three. */
void experts_case_issue(const struct experts_case *own, tutti_stream stream);
/* Waits, and checks every byte of the outputs from `first` to `last`, and those around them. */
void experts_case_verify(const struct experts_case *own, enum experts_array first,
                         enum experts_array last);
void experts_case_destroy(struct experts_case *own);

/* Where the array starts in its memory. */
size_t experts_case_offset(const struct experts_case *own, enum experts_array array);

#endif
