/* The NEON level. The portable kernels already compile to NEON, but for F16's conversions. So it
   replaces only those of F16, and of the F8 types, which convert by way of it. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define F16_WIDENS_EVEN_AND_ODD false
#include "reduce/convert.h"
#include "reduce/kernels.h"
#include "reduce/norm.h"

INLINE void f16_widen(const void *halves, vector wide[2]) {
    float16x8_t all = (float16x8_t)vector_load(halves);
    wide[0] = (vector)vcvt_f32_f16(vget_low_f16(all));
    wide[1] = (vector)vcvt_high_f32_f16(all);
}

INLINE vector f16_narrow(const vector wide[2]) {
    return (vector)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)wide[0]), (float32x4_t)wide[1]);
}

#define SET_KERNELS(...) SET_VECTORS(__VA_ARGS__) SET_TAIL(__VA_ARGS__)

void reduce_install_neon(reduce_table *table) {
    table->convert = convert_shares;
    install_norms(table);
    ARITHMETIC_OPS(SET_KERNELS, TUTTI_F16, f16)
    ARITHMETIC_OPS(SET_KERNELS, TUTTI_F8E4M3, f8e4m3)
    ARITHMETIC_OPS(SET_KERNELS, TUTTI_F8E5M2, f8e5m2)
}
