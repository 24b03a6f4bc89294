/* Routed calls: dispatch, combine, and the alltoallv whose counts lie on the device. C and the
   kernels read this.

   The ranks first exchange their counts, from which each makes a *plan*. The data then moves in
   *rounds*. A *unit* is a piece of a token's row, or of each share of an alltoallv. A round has a
   slot for each of a range of units, so scratch does not grow with the tokens, and all the terms of
   a combined unit arrive together. A slot's header has an entry for each choice, which names its
   row at the expert's rank. So only a token's own rank keeps a record of it. */
#ifndef DEVICE_ROUTED_ARGS_H
#define DEVICE_ROUTED_ARGS_H

#include <tutti/types.h>

#include "device/abort_page.h"

#ifdef __CUDACC__
#define ROUTED_FUNCTION __host__ __device__ __forceinline__
#else
#define ROUTED_FUNCTION static inline
#endif

enum { ROUTED_THREADS = 512, MAX_PIECE_BYTES = 4096, COUNTED_EXPERTS = 8 /* by a block at once */ };

enum routed_kind { ROUTED_DISPATCH, ROUTED_COMBINE, ROUTED_ALLTOALLV };

/* They continue enum fault_kind. A fault's `kind` has the culprit's rank in its upper half, and
   `theirs` and `ours` are the two numbers. */
enum bad_input_kind {
    BAD_EXPERT = 64, /* the token, and the expert */
    BAD_REPEAT,      /* the same */
    BAD_ROWS,        /* the rows, and the capacity */
    BAD_PLAN,
    BAD_COUNT,   /* the count, and max_count */
    BAD_SENT,    /* the elements, and the capacity */
    BAD_RECEIVED /* the same */
};

struct bad_input {
    uint32_t kind, rank; /* the first is 0 if all is well */
    uint64_t first, second;
};

/* What a rank tells another before a plan is made. In a dispatch, its count for each expert
   follows. */
struct routed_summary {
    struct bad_input bad;
    uint64_t longest; /* its tokens, or the bytes of its longest share */
    uint64_t amount;  /* its capacity, or the count that it sends to that rank */
    uint64_t padding[3];
};

/* The start of a plan. For experts, a run for each follows, and then each token's choices. For an
   alltoallv, the bytes before each share sent and after the last, and the same of those received.
 */
struct plan_header {
    uint64_t check; /* the call's, or 0 if its input was bad */
    uint64_t longest;
};

/* An expert's rows, at its rank. `own` is the first that comes from this rank. */
struct expert_run {
    uint32_t first, count, own, padding;
};

struct expert_choice {
    uint32_t expert, position; /* among this rank's tokens that chose the expert */
};

#define NO_ROW UINT32_MAX

/* An entry of a header. In a dispatch `value` is the rank that has the row. In a combine it is the
   weight, and other ranks get NO_ROW. */
#define SLOT_ENTRY(row, value) ((uint64_t)(value) << 32 | (row))

struct routed_args {
    enum routed_kind kind;
    tutti_type type;
    int rank, ranks;
    const char *from, *scales;
    char *to, *row_scales;
    const int64_t *experts;
    const float *weights;
    int32_t *counts, *row_choices;
    const uint64_t *send_counts;
    uint64_t *recv_counts;
    struct plan_header *plan;
    uint64_t check;
    uint64_t length, capacity;       /* tokens and rows, or the elements to send and to receive */
    uint64_t bound;                  /* on tokens or counts, or 0 */
    uint64_t row_bytes, scale_bytes; /* of a token; an alltoallv's row is an element */
    uint32_t num_experts, choices, alignment;
    bool clears_unused;
    bool makes_plan, moves; /* the halves of the call that are to run */
    uint64_t longest;       /* what the host knows of the plan's, on a route that needs it */
    /* This rank's summaries, and those of all ranks. */
    char *sent_summaries, *summaries;
    uint32_t summary_bytes;
    struct abort_page *abort_page;
    struct kernel_faults *faults; /* of a GPU's direct transports, or NULL */
};

/* A round's message from one rank to another: `slots` headers, and then as many pieces. */
struct round_layout {
    uint32_t slots, header_bytes, piece, pieces_at;
    uint32_t row_pieces, token_pieces; /* the second with those of the scales */
};

/* A step reads the messages of the last step, and writes those of the next. Rank r's lies r strides
   on. An `out_stride` of 0 means that one message serves all ranks. */
struct routed_step {
    const char *in;
    char *out;
    uint64_t in_stride, out_stride;
    uint64_t number, rounds;
    uint64_t first_unit, round_units; /* of round 0, and from each round to the next */
};

struct step_args {
    struct routed_args call;
    struct round_layout layout;
    struct routed_step step;
};

/* X(name) for each kernel that takes steps. Variants that shared one would spill registers. */
#define ROUTED_VARIANTS(X)                                                                         \
    X(dispatch)                                                                                    \
    X(dispatch_unaligned)                                                                          \
    X(combine_f32)                                                                                 \
    X(combine_f32_unaligned)                                                                       \
    X(combine_f16) X(combine_f16_unaligned) X(combine_bf16) X(combine_bf16_unaligned) X(alltoallv)

enum routed_variant {
#define VARIANT_ID(name) VARIANT_##name,
    ROUTED_VARIANTS(VARIANT_ID) VARIANT_COUNT
};

static inline int routed_variant_of(const struct routed_args *args) {
    uintptr_t bits = (uintptr_t)args->from | (uintptr_t)args->to | (uintptr_t)args->scales |
                     (uintptr_t)args->row_scales | args->row_bytes | args->scale_bytes;
    if (args->kind == ROUTED_ALLTOALLV)
        return VARIANT_alltoallv;
    return (bits % 16 != 0) + (args->kind == ROUTED_DISPATCH ? VARIANT_dispatch
                               : args->type == TUTTI_F32     ? VARIANT_combine_f32
                               : args->type == TUTTI_F16     ? VARIANT_combine_f16
                                                             : VARIANT_combine_bf16);
}

ROUTED_FUNCTION uint64_t routed_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

ROUTED_FUNCTION uint64_t routed_divide_up(uint64_t value, uint64_t unit) {
    return (value + unit - 1) / unit;
}

static inline size_t routed_plan_bytes(size_t tokens, size_t choices, size_t num_experts) {
    return sizeof(struct plan_header) + num_experts * sizeof(struct expert_run) +
           tokens * choices * sizeof(struct expert_choice);
}

ROUTED_FUNCTION struct expert_run *expert_runs(const struct routed_args *args) {
    return (struct expert_run *)(args->plan + 1);
}

ROUTED_FUNCTION struct expert_choice *plan_choices(const struct routed_args *args) {
    return (struct expert_choice *)(expert_runs(args) + args->num_experts);
}

ROUTED_FUNCTION uint64_t *plan_offsets(const struct routed_args *args, bool received) {
    return (uint64_t *)(args->plan + 1) + (received ? args->ranks + 1 : 0);
}

ROUTED_FUNCTION uint32_t experts_per_rank(const struct routed_args *args) {
    return args->num_experts / (uint32_t)args->ranks;
}

ROUTED_FUNCTION uint64_t padded_count(const struct routed_args *args, uint32_t count) {
    return count + (uint64_t)((args->alignment - count % args->alignment) % args->alignment);
}

/* Where the rank's rows end, with their padding. */
ROUTED_FUNCTION uint64_t plan_end(const struct routed_args *args) {
    const struct expert_run *last =
        expert_runs(args) + (size_t)(args->rank + 1) * experts_per_rank(args) - 1;
    return last->first + padded_count(args, last->count);
}

/* For messages of up to `room` bytes, which is at least 512. */
ROUTED_FUNCTION struct round_layout round_layout_of(const struct routed_args *args, uint64_t room) {
    const uint64_t line = 128, header = (uint64_t)args->choices * sizeof(uint64_t);
    uint64_t piece = routed_min((room - line - header) / line * line, MAX_PIECE_BYTES);
    if (args->kind != ROUTED_ALLTOALLV) {
        uint64_t even = routed_divide_up(args->row_bytes, routed_divide_up(args->row_bytes, piece));
        uint64_t unit = even < 4 * line ? 16 : line;
        piece = routed_divide_up(even, unit) * unit;
    }
    uint32_t row_pieces = (uint32_t)routed_divide_up(args->row_bytes, piece);
    struct round_layout layout = {(uint32_t)((room - line) / (header + piece)),
                                  (uint32_t)header,
                                  (uint32_t)piece,
                                  0,
                                  row_pieces,
                                  row_pieces +
                                      (uint32_t)routed_divide_up(args->scale_bytes, piece)};
    return layout;
}

/* Spreads the units evenly over `parts` that each have that layout, and places the pieces. Gives
   the number of rounds, which is never 0. */
ROUTED_FUNCTION uint64_t round_layout_fit(struct round_layout *layout,
                                          const struct routed_args *args, uint64_t longest,
                                          uint64_t parts) {
    uint64_t units = args->kind == ROUTED_ALLTOALLV ? routed_divide_up(longest, layout->piece)
                                                    : longest * layout->token_pieces;
    units += units == 0;
    uint64_t rounds = routed_divide_up(units, parts * layout->slots);
    layout->slots = (uint32_t)routed_divide_up(units, parts * rounds);
    layout->pieces_at = (layout->slots * layout->header_bytes + 127) / 128 * 128;
    return rounds;
}

/* A combine's headers go one step ahead of the sums that answer them. One more step follows the
   last exchange. */
ROUTED_FUNCTION uint64_t routed_exchanges(const struct routed_args *args, uint64_t rounds) {
    return rounds + (args->kind == ROUTED_COMBINE);
}

/* Of the round that began `age` steps ago. False if there is none. */
ROUTED_FUNCTION bool step_first_unit(const struct routed_step *step, unsigned age, uint64_t *unit) {
    *unit = step->first_unit + (step->number - age) * step->round_units;
    return step->number >= age && step->number - age < step->rounds;
}

/* A unit of a dispatch or a combine. */
struct token_piece {
    uint64_t token, offset, stride;
    int bytes;
    bool is_scales;
};

ROUTED_FUNCTION struct token_piece
token_piece_of(const struct routed_args *args, const struct round_layout *layout, uint64_t unit) {
    struct token_piece piece;
    piece.token = unit >> 32 ? unit / layout->token_pieces : (uint32_t)unit / layout->token_pieces;
    uint64_t index = unit - piece.token * layout->token_pieces;
    piece.is_scales = index >= layout->row_pieces;
    piece.offset = (piece.is_scales ? index - layout->row_pieces : index) * layout->piece;
    piece.stride = piece.is_scales ? args->scale_bytes : args->row_bytes;
    piece.bytes = (int)routed_min(piece.stride - piece.offset, layout->piece);
    return piece;
}

/* The dispatch's entry for a choice. Its rank is NO_ROW too if there is none. */
ROUTED_FUNCTION uint64_t plan_entry(const struct routed_args *args, uint64_t token,
                                    uint32_t choice) {
    if (token >= args->length || choice >= args->choices)
        return SLOT_ENTRY(NO_ROW, NO_ROW);
    struct expert_choice chosen = plan_choices(args)[token * args->choices + choice];
    if (chosen.expert >= args->num_experts)
        return SLOT_ENTRY(NO_ROW, NO_ROW);
    return SLOT_ENTRY(expert_runs(args)[chosen.expert].own + chosen.position,
                      chosen.expert / experts_per_rank(args));
}

/* A unit of an alltoallv: gives its bytes in the share for `peer`, or from it. */
ROUTED_FUNCTION int share_piece(const struct routed_args *args, const struct round_layout *layout,
                                bool received, int peer, uint64_t unit, uint64_t *offset) {
    const uint64_t *offsets = plan_offsets(args, received) + peer;
    *offset = routed_min(offsets[0] + unit * layout->piece, offsets[1]);
    return (int)routed_min(offsets[1] - *offset, layout->piece);
}

#endif
