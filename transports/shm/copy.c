/* Copies past the caches. Non-temporal stores neither read the old contents nor push the staging
   buffers out of the cache. */
#include "copy.h"

#ifdef __x86_64__
#include <immintrin.h>

/* A store of a whole line is the fastest, so there is a copy for each width. */
#define DEFINE_STREAMING(name, features, vector, store, load)                                      \
    __attribute__((target(features))) static void name(char *to, const char *from, size_t bytes) { \
        size_t done = min_size(-(uintptr_t)to % SHM_CACHE_LINE, bytes);                            \
        if (done > 0)                                                                              \
            memcpy(to, from, done);                                                                \
        for (; done + SHM_CACHE_LINE <= bytes; done += SHM_CACHE_LINE) {                           \
            __builtin_prefetch(from + done + 2 * KIB, 0, 2);                                       \
            for (size_t at = 0; at < SHM_CACHE_LINE; at += sizeof(vector))                         \
                store((void *)(to + done + at), load((const void *)(from + done + at)));           \
        }                                                                                          \
        if (done < bytes)                                                                          \
            memcpy(to + done, from + done, bytes - done);                                          \
    }

DEFINE_STREAMING(stream_sse2, "sse2", __m128i, _mm_stream_si128, _mm_loadu_si128)
DEFINE_STREAMING(stream_avx2, "avx2", __m256i, _mm256_stream_si256, _mm256_loadu_si256)
DEFINE_STREAMING(stream_avx512, "avx512f", __m512i, _mm512_stream_si512, _mm512_loadu_si512)

shm_copier *shm_streaming_copier(reduce_level level) {
    return level == REDUCE_AVX512 ? stream_avx512
           : level == REDUCE_AVX2 ? stream_avx2
                                  : stream_sse2;
}
#else
/* Arm cores notice a stream of whole lines by themselves. */
shm_copier *shm_streaming_copier(reduce_level level) {
    return shm_copy;
}
#endif
