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

/* Eight 32-bit entries at a time. Other processors do better with the plain loops. */
#define HAS_EIGHTS 1
typedef __m256i Eight;
static inline Eight load_eight(const uint32_t *from) { return _mm256_loadu_si256((const Eight *)from); }
static inline void store_eight(uint32_t *to, Eight a) { _mm256_storeu_si256((Eight *)to, a); }
static inline unsigned top_bits(Eight a) { return _mm256_movemask_ps(_mm256_castsi256_ps(a)); }
static inline Eight without_top_bits(Eight a) { return _mm256_and_si256(a, _mm256_set1_epi32(INT32_MAX)); }
static inline Eight either(Eight a, Eight b) { return _mm256_or_si256(a, b); }
static inline Eight rearrange(Eight a, Eight places) { return _mm256_permutevar8x32_epi32(a, places); }
static inline Eight look_up(const uint32_t *table, Eight places) {
    return _mm256_i32gather_epi32((const int *)table, places, 4);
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
#define look_up(table, places) (places)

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
