/* Four doubles at a time, and bit scans: the only code that depends on the processor.
 * Both versions do the same operations in the same order, so they give the same bits. */
#pragma once
#include <math.h>
#include <stdint.h>

#ifdef __AVX2__
#include <immintrin.h>

typedef __m256d Vector;
static inline Vector load(const double *from) { return _mm256_loadu_pd(from); }
static inline void store(double *to, Vector a) { _mm256_storeu_pd(to, a); }
static inline Vector repeat(double value) { return _mm256_set1_pd(value); }
static inline Vector plus(Vector a, Vector b) { return _mm256_add_pd(a, b); }
static inline Vector times(Vector a, Vector b) { return _mm256_mul_pd(a, b); }
static inline Vector larger(Vector a, Vector b) { return _mm256_max_pd(a, b); }
static inline Vector magnitude(Vector a) { return _mm256_andnot_pd(repeat(-0.0), a); }
static inline double lane_sum(Vector a) {
    __m128d pair = _mm_add_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
    return _mm_cvtsd_f64(_mm_add_sd(pair, _mm_unpackhi_pd(pair, pair)));
}
static inline Vector lane_sums(Vector a, Vector b, Vector c, Vector d) {
    Vector ac = plus(_mm256_blend_pd(a, c, 12), _mm256_permute2f128_pd(a, c, 0x21));
    Vector bd = plus(_mm256_blend_pd(b, d, 12), _mm256_permute2f128_pd(b, d, 0x21));
    return plus(_mm256_unpacklo_pd(ac, bd), _mm256_unpackhi_pd(ac, bd));
}
static inline double lane_max(Vector a) {
    __m128d pair = _mm_max_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
    return _mm_cvtsd_f64(_mm_max_sd(pair, _mm_unpackhi_pd(pair, pair)));
}
static inline Vector by_top_bit(const uint32_t *entries, Vector clear, Vector set) {
    __m256i wide = _mm256_cvtepi32_epi64(_mm_loadu_si128((const __m128i *)entries));
    return _mm256_blendv_pd(clear, set, _mm256_castsi256_pd(wide));
}

/* Eight 32-bit entries at a time. Other processors do better with the plain loops. */
#define HAS_EIGHTS 1
typedef __m256i Eight;
static inline Eight load_eight(const uint32_t *from) { return _mm256_loadu_si256((const Eight *)from); }
static inline void store_eight(uint32_t *to, Eight a) { _mm256_storeu_si256((Eight *)to, a); }
static inline unsigned top_bits(Eight a) { return _mm256_movemask_ps(_mm256_castsi256_ps(a)); }
static inline Eight without_top_bits(Eight a) { return _mm256_and_si256(a, _mm256_set1_epi32(INT32_MAX)); }
static inline Eight either(Eight a, Eight b) { return _mm256_or_si256(a, b); }
static inline Eight rearrange(Eight a, Eight places) { return _mm256_permutevar8x32_epi32(a, places); }
static inline Eight choose(Eight by, Eight clear, Eight set) {
    return _mm256_castps_si256(_mm256_blendv_ps(
        _mm256_castsi256_ps(clear), _mm256_castsi256_ps(set), _mm256_castsi256_ps(by)));
}
/* Not the gather instruction, which is slower than this on many processors. */
static inline Eight look_up(const uint32_t *table, const uint32_t *entries) {
#define AT(i) _mm256_set1_epi32((int)table[entries[i] & INT32_MAX])
#define PAIR(i) _mm256_blend_epi32(AT(i), AT(i + 1), 0xAA)
#define FOUR(i) _mm256_blend_epi32(PAIR(i), PAIR(i + 2), 0xCC)
    return _mm256_blend_epi32(FOUR(0), FOUR(4), 0xF0);
}

#else

#define HAS_EIGHTS 0
typedef int Eight;
#define load_eight(from) 0
#define store_eight(to, a) ((void)(a))
#define top_bits(a) 0
#define without_top_bits(a) (a)
#define either(a, b) (a)
#define rearrange(a, places) (a)
#define choose(by, clear, set) ((clear) | (set))
#define look_up(table, entries) 0

typedef struct { double at[4]; } Vector;
#define EACH_LANE(value) Vector r; for (int i = 0; i < 4; i++) r.at[i] = (value); return r
static inline Vector load(const double *from) { EACH_LANE(from[i]); }
static inline void store(double *to, Vector a) { for (int i = 0; i < 4; i++) to[i] = a.at[i]; }
static inline Vector repeat(double value) { EACH_LANE(value); }
static inline Vector plus(Vector a, Vector b) { EACH_LANE(a.at[i] + b.at[i]); }
static inline Vector times(Vector a, Vector b) { EACH_LANE(a.at[i] * b.at[i]); }
static inline Vector larger(Vector a, Vector b) { EACH_LANE(a.at[i] > b.at[i] ? a.at[i] : b.at[i]); }
static inline Vector magnitude(Vector a) { EACH_LANE(fabs(a.at[i])); }
static inline double lane_sum(Vector a) { return (a.at[0] + a.at[2]) + (a.at[1] + a.at[3]); }
static inline Vector lane_sums(Vector a, Vector b, Vector c, Vector d) {
    Vector sums = {{lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)}};
    return sums;
}
static inline double lane_max(Vector a) {
    double most = a.at[0];
    for (int i = 1; i < 4; i++) most = a.at[i] > most ? a.at[i] : most;
    return most;
}
static inline Vector by_top_bit(const uint32_t *entries, Vector clear, Vector set) {
    EACH_LANE(entries[i] >> 31 ? set.at[i] : clear.at[i]);
}

#endif

#ifdef _MSC_VER
#include <intrin.h>
#define prefetch(address) ((void)0)
static inline int lowest_bit(uint64_t word) { unsigned long i; _BitScanForward64(&i, word); return i; }
static inline int highest_bit(uint64_t word) { unsigned long i; _BitScanReverse64(&i, word); return i; }
#else
#define prefetch(address) __builtin_prefetch(address)
static inline int lowest_bit(uint64_t word) { return __builtin_ctzll(word); }
static inline int highest_bit(uint64_t word) { return 63 - __builtin_clzll(word); }
#endif
