/* Allreduce, residual and RMSNorm in one call: the end of a tensor-parallel layer. */
#ifndef TUTTI_NORM_H
#define TUTTI_NORM_H

#include <tutti/collectives.h>

/* Start from TUTTI_NORM_INIT. The call copies it, and it may differ between ranks. */
typedef struct tutti_norm {
    size_t size;         /* of this struct, as the caller was compiled */
    float epsilon;       /* finite, and not negative */
    float weight_offset; /* added to each weight; 1 for Gemma */
    /* Both or neither. Besides `out`, the call then writes its rows as TUTTI_F8E4M3, each divided
       by its scale: the row's largest magnitude over 448, and at least FLT_MIN. A row of `out` that
       is not all finite in F32 has NaN for its scale and its elements. */
    void *fp8_out;     /* rows x width bytes */
    float *row_scales; /* one for each row */
} tutti_norm;

#define TUTTI_NORM_INIT                                                                            \
    { sizeof(tutti_norm), 1e-6F, 0, NULL, NULL }

/* `weight` has `width` elements, and the other buffers `rows` packed rows of that width. All have
   `type`, which is TUTTI_F32, TUTTI_F16 or TUTTI_BF16. Ranks agree on type, rows and width.

       new_residual = the sum of all ranks' `send`, plus `residual`
       out = r / sqrt(mean(r * r) + epsilon) * (weight + weight_offset), for each row r of that

   A row's bits do not depend on the other rows or on the device (docs/arithmetic.md). `residual`
   and `options` may be NULL. In place: new_residual == residual, and one output == send. */
TUTTI_API tutti_status tutti_allreduce_rms_norm(tutti_comm *comm, const void *send,
                                                const void *residual, const void *weight,
                                                void *new_residual, void *out, size_t rows,
                                                size_t width, tutti_type type,
                                                const tutti_norm *options, tutti_stream stream);

#endif
