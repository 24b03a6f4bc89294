/* The arithmetic of docs/arithmetic.md, one element at a time, sharing no code with the library. */
#ifndef SUPPORT_REFERENCE_H
#define SUPPORT_REFERENCE_H

#include <stdbool.h>

#include <tutti/types.h>

bool reference_is_float(tutti_type type);

/* These two take float types only. */
struct float_limits {
    long double rounding; /* the largest relative error of one */
    long double least_normal, largest;
};
struct float_limits reference_limits(tutti_type type);
double reference_value(tutti_type type, const void *values, size_t index);
void reference_store(tutti_type type, void *values, size_t index, double value); /* rounded */

/* Whether the type and the operation are a valid pair. */
bool reference_takes(tutti_type type, tutti_op op);

/* `out` may be one of the inputs. Needs the default floating-point mode. */
void reference_reduce(tutti_type type, tutti_op op, void *out, const void *const *inputs,
                      int input_count, size_t count);

/* Likewise the sum of each input times its scalar, an element of `type` in the low bits. */
void reference_scaled_sum(tutti_type type, void *out, const void *const *inputs,
                          const uint64_t *scalars, int input_count, size_t count);

/* Element i depends on the type, the seed and i alone. Floats are mostly moderate values whose
   order of addition matters, mixed with arbitrary bits, signed zeros, subnormals, infinities, NaNs
   and largest values. Integers are arbitrary bits mixed with small and extreme values. */
void reference_fill(tutti_type type, void *values, size_t count, uint64_t seed);

/* The first index that differs, or `count`. Bit for bit, except that any NaN equals any NaN. */
size_t reference_first_difference(tutti_type type, const void *a, const void *b, size_t count);

#endif
