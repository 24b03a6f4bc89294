/* The residual and RMSNorm of docs/arithmetic.md, one element at a time, and inputs for them. */
#ifndef SUPPORT_NORM_REFERENCE_H
#define SUPPORT_NORM_REFERENCE_H

#include <tutti/norm.h>

/* `sums` is the result of the allreduce, and the rest is as for tutti_allreduce_rms_norm. */
void norm_reference(tutti_type type, const void *sums, const void *residual, const void *weight,
                    void *new_residual, void *out, size_t rows, size_t width,
                    const tutti_norm *options);

enum norm_inputs {
    NORM_ORDINARY, /* any fraction, so that the order of additions shows */
    NORM_EXACT,    /* sums over ranks are exact in any order */
    NORM_EXTREME   /* rows of zeros, of tiny and of huge values, and with NaNs and infinities */
};

/* Row r depends on the seed and r alone, and what kind of extreme it is on r alone. */
void norm_fill(tutti_type type, void *values, size_t rows, size_t width, enum norm_inputs inputs,
               uint64_t seed);

#endif
