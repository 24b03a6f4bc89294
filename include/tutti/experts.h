/* Exchanges whose lengths only the device knows: dispatch and combine for mixtures of experts, and
   an alltoallv. docs/experts.md introduces them.

   Every array lies in the communicator's kind of memory, and no output overlaps another array. Bad
   values in an array fail the communicator with TUTTI_ERR_MISMATCH, and name their rank.

   GPUs on several nodes, and ranks that share both a GPU and a process, need a bound on the host:
   `max_tokens` or `max_count`. If that is 0, the call there waits for its stream to learn it, and
   is refused in a group or a capture. Elsewhere no call waits for its stream. */
#ifndef TUTTI_EXPERTS_H
#define TUTTI_EXPERTS_H

#include <stdint.h>

#include <tutti/buffer.h>
#include <tutti/collectives.h>

enum { TUTTI_MAX_EXPERTS = 4096, TUTTI_MAX_CHOICES = 32 };

/* Start from TUTTI_ROUTING_INIT. Each call copies it. */
typedef struct tutti_routing {
    size_t size; /* of this struct, as the caller was compiled */
    /* Ranks agree on these. */
    size_t num_experts; /* rank r holds the r-th equal run of them */
    size_t choices;     /* of each token */
    size_t alignment;   /* each expert's run of rows is padded with zeroes to a multiple of this */
    size_t max_tokens;  /* of any rank, or 0 */
    /* These may differ. */
    size_t tokens;
    size_t capacity; /* in rows */
    void *plan;      /* of tutti_plan_bytes, aligned to 8. A dispatch fills it. */
} tutti_routing;

#define TUTTI_ROUTING_INIT                                                                         \
    { sizeof(tutti_routing), 0, 0, 1, 0, 0, 0, NULL }

TUTTI_API size_t tutti_plan_bytes(size_t tokens, size_t choices, size_t num_experts);

/* Start from TUTTI_DISPATCH_OPTIONS_INIT. Ranks agree on `scales_per_token` and `reuses_plan`. */
typedef struct tutti_dispatch_options {
    size_t size; /* of this struct, as the caller was compiled */
    /* Floats that travel with each token, such as the scales of FP8 rows. */
    size_t scales_per_token;
    const float *scales; /* tokens x scales_per_token */
    float *row_scales;   /* capacity x scales_per_token */
    /* Optional. For each row of the capacity, which of its token's choices it is, or -1. */
    int32_t *row_choices;
    bool clears_unused; /* rows after the last run become zeroes; otherwise they are not touched */
    /* The tokens go where those of the plan's dispatch went, as gradients do. `experts` and
       `counts` are then ignored. */
    bool reuses_plan;
} tutti_dispatch_options;

#define TUTTI_DISPATCH_OPTIONS_INIT                                                                \
    { sizeof(tutti_dispatch_options), 0, NULL, NULL, NULL, false, false }

/* `x` is tokens x width, of any type, and `experts` is tokens x choices, with -1 for none. `rows`
   is capacity x width. It gets a row for each choice of one of this rank's experts, ordered by
   expert, then by source rank, then by token. `counts` gets the number for each of those experts,
   without padding. `options` may be NULL. */
TUTTI_API tutti_status tutti_dispatch(tutti_comm *comm, const tutti_routing *routing,
                                      const int64_t *experts, const void *x, void *rows,
                                      int32_t *counts, size_t width, tutti_type type,
                                      const tutti_dispatch_options *options, tutti_stream stream);

/* Row t of `y` is the sum of token t's rows, times their `weights`: tokens x choices, or NULL for
   ones. `routing` is that of a dispatch, and `type` is TUTTI_F32, TUTTI_F16 or TUTTI_BF16.

   Each rank sums its rows of the token in F32, in the order of the choices, and rounds to `type`.
   Those sums are added in F32, in rank order, and rounded again. */
TUTTI_API tutti_status tutti_combine(tutti_comm *comm, const tutti_routing *routing,
                                     const void *rows, const float *weights, void *y, size_t width,
                                     tutti_type type, tutti_stream stream);

/* An alltoallv that reads `send_counts` when it runs, and writes `recv_counts`. Shares are packed
   from the start of each buffer, which has room for its capacity in elements. Ranks agree on type
   and on `max_count`, which no count exceeds unless it is 0. */
TUTTI_API tutti_status tutti_alltoallv_device(tutti_comm *comm, const void *send,
                                              size_t send_capacity, const uint64_t *send_counts,
                                              void *recv, size_t recv_capacity,
                                              uint64_t *recv_counts, size_t max_count,
                                              tutti_type type, tutti_stream stream);

/* The same on distributed or variable buffers. The counts are distributed buffers of TUTTI_U64,
   with an element for each rank. */
TUTTI_API tutti_status tutti_buffer_alltoallv_device(tutti_comm *comm, tutti_buffer *send,
                                                     tutti_buffer *send_counts, tutti_buffer *recv,
                                                     tutti_buffer *recv_counts, size_t max_count,
                                                     const tutti_stream *streams);

#endif
