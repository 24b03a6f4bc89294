/* The arguments of the algorithms of allreduce_rms_norm. */
#ifndef CUDA_IPC_NORM_WORK_H
#define CUDA_IPC_NORM_WORK_H

#include "../scratch.h"
#include "reduce/norm_args.h"

/* The most packs of a row that a thread holds. */
enum { NORM_PACKS = 4 };

/* The lone kernels of each type: X(algorithm, ranks, packs). Those of 0 ranks serve other numbers.
 */
#define NORM_KERNELS_WITH(X, algorithm, packs)                                                     \
    X(algorithm, 4, packs) X(algorithm, 8, packs) X(algorithm, 0, packs)
/* clang-format off */
#define NORM_KERNELS(X)                                                                            \
    X(one_shot, 2, 2) X(one_shot, 2, 4) X(one_shot, 4, 1) X(one_shot, 8, 1)                        \
    NORM_KERNELS_WITH(X, two_shot, 1) NORM_KERNELS_WITH(X, two_shot, 2)                            \
    NORM_KERNELS_WITH(X, two_shot, 4) X(pipelined, 2, 4) NORM_KERNELS_WITH(X, pipelined, 4)
/* clang-format on */

/* Divides by multiplying, which a small call notices. That is exact while both numbers' product
   is below 2^DIVISOR_SHIFT. */
enum { DIVISOR_SHIFT = 20 };
struct divisor {
    uint32_t value, multiplier;
};

struct norm_work {
    size_t row_bytes;
    struct divisor team_warps; /* that hold a row */
    uint32_t packs;            /* that a thread holds */

    /* On packets. The teams fill the channels in order. */
    uint32_t block_warps;           /* that hold packs */
    struct divisor share_threads;   /* whose packs one rank sums */
    struct norm_exchange *exchange; /* NULL unless a row spreads over several channels */

    /* Pipelined. */
    size_t channel_rows; /* consecutive ones, of each channel */
    uint32_t piece_rows, teams;
    uint32_t share; /* the bytes of a piece that one rank sums */

    struct norm_args norm;
};

#endif
