/* One tutti_allreduce_rms_norm, with its buffers between guard bytes and its expected results. */
#ifndef CONFORMANCE_NORM_CASE_H
#define CONFORMANCE_NORM_CASE_H

#include "support/memory.h"
#include "support/norm_reference.h"
#include "support/rank.h"

enum norm_buffer {
    SEND_BUFFER,
    RESIDUAL,
    WEIGHT,
    NEW_RESIDUAL,
    OUT,
    FP8_OUT,
    ROW_SCALES,
    NORM_BUFFERS
};

struct norm_case {
    /* The same on all ranks. */
    tutti_type type;
    size_t rows, width;
    bool is_extreme;

    /* Each rank's own. */
    bool lacks_residual, has_fp8, lacks_options, is_skewed;
    /* Whose memory these two share, or else themselves. */
    enum norm_buffer new_residual_in, out_in;
    float epsilon, weight_offset;

    struct rank *rank;
    struct memory memory;
    unsigned char *expected; /* all of the memory, after the call */
    size_t offsets[NORM_BUFFERS];
};

/* Collective. The second chooses this rank's options at random, and which buffers are skewed. */
struct norm_case norm_case_plain(struct rank *rank, tutti_type type, size_t rows, size_t width);
struct norm_case norm_case_random(struct rank *rank, tutti_type type, size_t rows, size_t width,
                                  bool is_extreme, bool is_skewed);

/* New inputs, from a seed that all ranks share, and poison elsewhere. */
void norm_case_load(struct norm_case *norm, uint64_t seed);
void norm_case_issue(const struct norm_case *norm, tutti_stream stream);
/* Waits for the communicator, and checks every byte. */
void norm_case_verify(const struct norm_case *norm);
void norm_case_destroy(struct norm_case *norm);

#endif
