/* What follows the allreduce in tutti_allreduce_rms_norm. C and the kernels read this. */
#ifndef REDUCE_NORM_ARGS_H
#define REDUCE_NORM_ARGS_H

#include <tutti/types.h>

/* X(enumerator, name) */
#define NORM_TYPES(X) X(TUTTI_F32, f32) X(TUTTI_F16, f16) X(TUTTI_BF16, bf16)

/* How many rows a GPU's block works on at once. A team of several warps needs one of 7 barriers. */
#define NORM_TEAMS(block_warps, team_warps)                                                        \
    ((team_warps) == 2 && (block_warps) > 14 ? 7 : (block_warps) / (team_warps))

#define E4M3_LARGEST 448.0F

/* `residual` may be NULL, and so may the two for FP8. Where the allreduce is a step of its own, it
   leaves its sums in `out`. */
struct norm_args {
    const char *residual, *weight;
    char *new_residual, *out, *fp8_out;
    float *row_scales;
    size_t rows, width;
    float epsilon, weight_offset;
    tutti_type type;
};

static inline struct norm_args norm_args_of_rows(const struct norm_args *all, size_t first,
                                                 size_t count) {
    struct norm_args part = *all;
    size_t offset = first * all->width * (all->type == TUTTI_F32 ? 4 : 2);
    part.rows = count;
    part.new_residual += offset;
    part.out += offset;
    if (part.residual)
        part.residual += offset;
    if (part.fp8_out) {
        part.fp8_out += first * all->width;
        part.row_scales += first;
    }
    return part;
}

#endif
