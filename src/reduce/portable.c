/* The portable level: 16-byte vectors, for any CPU, and F16 without hardware. */
#define VECTOR_BYTES 16
#define F16_WIDENS_EVEN_AND_ODD true
#include "reduce/convert.h"
#include "reduce/kernels.h"
#include "reduce/norm.h"
#include "reduce/partial.h"

/* F32's bias less F16's, in the place of F32's exponent. */
#define REBIAS ((127U - 15) << 23)

/* No F32 subnormal appears on the way, since some CPUs take a hundred cycles over one. */
INLINE vector widen_low_halves(vector halves) {
    i32v code = (i32v)(halves & 0x7fff);
    vector normal = (((vector)code << 13) + REBIAS) | ((vector)(code >= 0x7c00) & 0x7f800000);
    vector subnormal = (vector)(__builtin_convertvector(code, f32v) * 0x1p-24F);
    return vector_select((vector)(code < 0x400), subnormal, normal) | ((halves & 0x8000) << 16);
}

INLINE vector narrow_to_low_halves(vector wide) {
    vector magnitude = wide & 0x7fffffff;
    vector normal = (magnitude - REBIAS + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    /* The last place of 0.5 is that of an F16 subnormal, so the addition rounds. */
    vector subnormal = (vector)((f32v)magnitude + 0.5F) - f32_repeat(0.5F);
    vector code = vector_select(vector_below(4, true, magnitude, f32_repeat(0x1p-14F)), subnormal,
                                vector_min(4, true, normal, vector_repeat(4, 0x7c00)));
    vector is_nan = (vector)((i32v)magnitude > 0x7f800000);
    return code | (is_nan & 0x7fff) | ((wide >> 16) & 0x8000);
}

INLINE void f16_widen(const void *halves, vector wide[2]) {
    wide[0] = widen_low_halves(vector_load(halves));
    wide[1] = widen_low_halves(vector_load(halves) >> 16);
}

INLINE vector f16_narrow(const vector wide[2]) {
    return narrow_to_low_halves(wide[0]) | (narrow_to_low_halves(wide[1]) << 16);
}

void reduce_install_portable(reduce_table *table) {
    table->partial = reduce_partial;
    table->convert = convert_shares;
    install_norms(table);
    install_vectors(table);
    install_tails(table);
}
