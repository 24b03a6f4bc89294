/* The AVX2 level, with F16C. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define F16_WIDENS_EVEN_AND_ODD false
#include "reduce/convert.h"
#include "reduce/kernels.h"
#include "reduce/norm.h"

INLINE void f16_widen(const void *halves, vector wide[2]) {
    wide[0] = (vector)_mm256_cvtph_ps(_mm_loadu_si128(halves));
    wide[1] = (vector)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)halves + 1));
}

INLINE vector f16_narrow(const vector wide[2]) {
    return (vector)_mm256_set_m128i(_mm256_cvtps_ph((__m256)wide[1], _MM_FROUND_TO_NEAREST_INT),
                                    _mm256_cvtps_ph((__m256)wide[0], _MM_FROUND_TO_NEAREST_INT));
}

void reduce_install_avx2(reduce_table *table) {
    table->convert = convert_shares;
    install_norms(table);
    install_vectors(table);
    install_tails(table);
}
