/* The AVX-512 level: F, BW, DQ and VL. The BF16 extension is no use, as it flushes subnormals. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define F16_WIDENS_EVEN_AND_ODD false
#include "reduce/convert.h"
#include "reduce/kernels.h"
#include "reduce/norm.h"

INLINE void f16_widen(const void *halves, vector wide[2]) {
    wide[0] = (vector)_mm512_cvtph_ps(_mm256_loadu_si256(halves));
    wide[1] = (vector)_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)halves + 1));
}

INLINE vector f16_narrow(const vector wide[2]) {
    __m256i low = _mm512_cvtps_ph((__m512)wide[0], _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_cvtps_ph((__m512)wide[1], _MM_FROUND_TO_NEAREST_INT);
    return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

/* Tails stay with AVX2: they are too small to wake the 512-bit units for. */
void reduce_install_avx512(reduce_table *table) {
    table->convert = convert_shares;
    install_norms(table);
    install_vectors(table);
}
