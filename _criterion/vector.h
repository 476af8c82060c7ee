/* Eight numbers at a time, and bit scans: the only code that depends on the processor.
 * All versions do the same operations in the same order, so they give the same bits.
 * `vector.pxd` says what each function does. */
#pragma once
#include <math.h>
#include <stdint.h>

#ifdef __AVX2__
#include <immintrin.h>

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

static inline void copy_padded(uint32_t *to, const uint32_t *from, int count) {
    Eight wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    store_eight(to, _mm256_maskload_epi32((const int *)from, wanted));
}

/* Half a vector. */
typedef __m256d Half;
static inline double half_sum(Half a) {
    __m128d pair = _mm_add_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
    return _mm_cvtsd_f64(_mm_add_sd(pair, _mm_unpackhi_pd(pair, pair)));
}
static inline double half_max(Half a) {
    __m128d pair = _mm_max_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
    return _mm_cvtsd_f64(_mm_max_sd(pair, _mm_unpackhi_pd(pair, pair)));
}
static inline Half gather_half(const double *table, const uint32_t *entries) {
#define ONE(i) _mm256_set1_pd(table[entries[i] & INT32_MAX])
    return _mm256_blend_pd(_mm256_blend_pd(ONE(0), ONE(1), 2), _mm256_blend_pd(ONE(2), ONE(3), 8), 12);
}

#else

#define HAS_EIGHTS 0
typedef int Eight;
#define load_eight(from) ((void)(from), 0)
#define store_eight(to, a) ((void)(a))
#define top_bits(a) 0
#define without_top_bits(a) (a)
#define either(a, b) (a)
#define rearrange(a, places) ((a) | (places))
#define choose(by, clear, set) ((clear) | (set))
#define look_up(table, entries) 0

static inline void copy_padded(uint32_t *to, const uint32_t *from, int count) {
    for (int i = 0; i < 8; i++) to[i] = i < count ? from[i] : 0;
}

#endif

#if defined(__AVX512DQ__)

typedef __m512d Vector;
#define LOW(a) _mm512_castpd512_pd256(a)
#define HIGH(a) _mm512_extractf64x4_pd(a, 1)
static inline Vector load(const double *from) { return _mm512_loadu_pd(from); }
static inline Vector load_where(const double *from, unsigned mask) { return _mm512_maskz_loadu_pd(mask, from); }
static inline void store(double *to, Vector a) { _mm512_storeu_pd(to, a); }
static inline Vector repeat(double value) { return _mm512_set1_pd(value); }
static inline Vector plus(Vector a, Vector b) { return _mm512_add_pd(a, b); }
static inline Vector minus(Vector a, Vector b) { return _mm512_sub_pd(a, b); }
static inline Vector times(Vector a, Vector b) { return _mm512_mul_pd(a, b); }
static inline Vector over(Vector a, Vector b) { return _mm512_div_pd(a, b); }
static inline Vector larger(Vector a, Vector b) { return _mm512_max_pd(a, b); }
static inline Vector smaller(Vector a, Vector b) { return _mm512_min_pd(a, b); }
static inline Vector magnitude(Vector a) { return _mm512_abs_pd(a); }
static inline Vector magnitude_over(Vector a, Vector floor) { return _mm512_range_pd(a, floor, 11); }
static inline unsigned at_least(Vector a, Vector b) { return _mm512_cmp_pd_mask(a, b, _CMP_GE_OQ); }
static inline double lane_sum(Vector a) { return half_sum(_mm256_add_pd(LOW(a), HIGH(a))); }
static inline double lane_max(Vector a) { return half_max(_mm256_max_pd(LOW(a), HIGH(a))); }
static inline Vector lane_sums(const Vector *a) {
#define FOLD(a, b, first, second) plus(_mm512_shuffle_f64x2(a, b, first), _mm512_shuffle_f64x2(a, b, second))
#define PAIRS(i) FOLD(FOLD(a[i], a[i + 2], 0x44, 0xEE), FOLD(a[i + 4], a[i + 6], 0x44, 0xEE), 0x88, 0xDD)
    Vector even = PAIRS(0), odd = PAIRS(1);
    return plus(_mm512_unpacklo_pd(even, odd), _mm512_unpackhi_pd(even, odd));
}
static inline Vector running_sums(Vector a) {
    a = _mm512_mask_add_pd(a, 0xAA, a, _mm512_movedup_pd(a));
    a = _mm512_mask_add_pd(a, 0xCC, a, _mm512_permutex_pd(a, 0x55));
    return _mm512_mask_add_pd(a, 0xF0, a, _mm512_permutexvar_pd(_mm512_set1_epi64(3), a));
}
static inline Vector repeat_last(Vector a) { return _mm512_permutexvar_pd(_mm512_set1_epi64(7), a); }
static inline Vector gather(const double *table, const uint32_t *entries) {
    return _mm512_insertf64x4(
        _mm512_castpd256_pd512(gather_half(table, entries)), gather_half(table, entries + 4), 1);
}
static inline Vector by_top_bit(const uint32_t *entries, Vector clear, Vector set) {
    return _mm512_mask_blend_pd(_mm256_movepi32_mask(load_eight(entries)), clear, set);
}

#elif defined(__AVX2__)

typedef struct { Half low, high; } Vector;
#define HALVES(first, second) Vector r = {first, second}; return r
#define BOTH(operation) HALVES(operation(a.low, b.low), operation(a.high, b.high))
static inline Vector load(const double *from) { HALVES(_mm256_loadu_pd(from), _mm256_loadu_pd(from + 4)); }
static inline Vector load_where(const double *from, unsigned mask) {
#define WHERE(i) _mm256_maskload_pd(from + i, _mm256_sllv_epi64( \
        _mm256_set1_epi64x(mask), _mm256_setr_epi64x(63 - i, 62 - i, 61 - i, 60 - i)))
    HALVES(WHERE(0), WHERE(4));
}
static inline void store(double *to, Vector a) { _mm256_storeu_pd(to, a.low); _mm256_storeu_pd(to + 4, a.high); }
static inline Vector repeat(double value) { HALVES(_mm256_set1_pd(value), _mm256_set1_pd(value)); }
static inline Vector plus(Vector a, Vector b) { BOTH(_mm256_add_pd); }
static inline Vector minus(Vector a, Vector b) { BOTH(_mm256_sub_pd); }
static inline Vector times(Vector a, Vector b) { BOTH(_mm256_mul_pd); }
static inline Vector over(Vector a, Vector b) { BOTH(_mm256_div_pd); }
static inline Vector larger(Vector a, Vector b) { BOTH(_mm256_max_pd); }
static inline Vector smaller(Vector a, Vector b) { BOTH(_mm256_min_pd); }
static inline Vector magnitude(Vector b) { Vector a = repeat(-0.0); BOTH(_mm256_andnot_pd); }
static inline Vector magnitude_over(Vector a, Vector floor) { return larger(magnitude(a), floor); }
static inline unsigned at_least(Vector a, Vector b) {
#define AT_LEAST(half) _mm256_movemask_pd(_mm256_cmp_pd(a.half, b.half, _CMP_GE_OQ))
    return AT_LEAST(low) | AT_LEAST(high) << 4;
}
static inline double lane_sum(Vector a) { return half_sum(_mm256_add_pd(a.low, a.high)); }
static inline double lane_max(Vector a) { return half_max(_mm256_max_pd(a.low, a.high)); }
static inline Half fold_pair(Vector first, Vector second) {
    Half a = _mm256_add_pd(first.low, first.high), b = _mm256_add_pd(second.low, second.high);
    return _mm256_add_pd(_mm256_blend_pd(a, b, 12), _mm256_permute2f128_pd(a, b, 0x21));
}
static inline Half four_sums(const Vector *a) {
    Half even = fold_pair(a[0], a[2]), odd = fold_pair(a[1], a[3]);
    return _mm256_add_pd(_mm256_unpacklo_pd(even, odd), _mm256_unpackhi_pd(even, odd));
}
static inline Vector lane_sums(const Vector *a) { HALVES(four_sums(a), four_sums(a + 4)); }
static inline Half running_half(Half a) {
    a = _mm256_blend_pd(a, _mm256_add_pd(a, _mm256_movedup_pd(a)), 10);
    return _mm256_blend_pd(a, _mm256_add_pd(a, _mm256_permute4x64_pd(a, 0x55)), 12);
}
static inline Vector running_sums(Vector a) {
    Half low = running_half(a.low);
    HALVES(low, _mm256_add_pd(running_half(a.high), _mm256_permute4x64_pd(low, 0xFF)));
}
static inline Vector repeat_last(Vector a) { Half last = _mm256_permute4x64_pd(a.high, 0xFF); HALVES(last, last); }
static inline Vector gather(const double *table, const uint32_t *entries) {
    HALVES(gather_half(table, entries), gather_half(table, entries + 4));
}
static inline Vector by_top_bit(const uint32_t *entries, Vector clear, Vector set) {
#define BY(half, i) _mm256_blendv_pd(clear.half, set.half, _mm256_castsi256_pd( \
        _mm256_cvtepi32_epi64(_mm_loadu_si128((const __m128i *)(entries + i)))))
    HALVES(BY(low, 0), BY(high, 4));
}

#else

typedef struct { double at[8]; } Vector;
#define EACH_LANE(value) Vector r; for (int i = 0; i < 8; i++) r.at[i] = (value); return r
static inline Vector load(const double *from) { EACH_LANE(from[i]); }
static inline Vector load_where(const double *from, unsigned mask) { EACH_LANE(mask >> i & 1 ? from[i] : 0); }
static inline void store(double *to, Vector a) { for (int i = 0; i < 8; i++) to[i] = a.at[i]; }
static inline Vector repeat(double value) { EACH_LANE(value); }
static inline Vector plus(Vector a, Vector b) { EACH_LANE(a.at[i] + b.at[i]); }
static inline Vector minus(Vector a, Vector b) { EACH_LANE(a.at[i] - b.at[i]); }
static inline Vector times(Vector a, Vector b) { EACH_LANE(a.at[i] * b.at[i]); }
static inline Vector over(Vector a, Vector b) { EACH_LANE(a.at[i] / b.at[i]); }
static inline Vector larger(Vector a, Vector b) { EACH_LANE(a.at[i] > b.at[i] ? a.at[i] : b.at[i]); }
static inline Vector smaller(Vector a, Vector b) { EACH_LANE(a.at[i] < b.at[i] ? a.at[i] : b.at[i]); }
static inline Vector magnitude(Vector a) { EACH_LANE(fabs(a.at[i])); }
static inline Vector magnitude_over(Vector a, Vector floor) { return larger(magnitude(a), floor); }
static inline unsigned at_least(Vector a, Vector b) {
    unsigned mask = 0;
    for (int i = 0; i < 8; i++) mask |= (unsigned)(a.at[i] >= b.at[i]) << i;
    return mask;
}
static inline double lane_sum(Vector a) {
    return ((a.at[0] + a.at[4]) + (a.at[2] + a.at[6])) + ((a.at[1] + a.at[5]) + (a.at[3] + a.at[7]));
}
static inline double lane_max(Vector a) {
    double most = a.at[0];
    for (int i = 1; i < 8; i++) most = a.at[i] > most ? a.at[i] : most;
    return most;
}
static inline Vector lane_sums(const Vector *a) { EACH_LANE(lane_sum(a[i])); }
static inline Vector add_earlier(Vector a, int step) { EACH_LANE(i & step ? a.at[i] + a.at[(i & -step) - 1] : a.at[i]); }
static inline Vector running_sums(Vector a) { return add_earlier(add_earlier(add_earlier(a, 1), 2), 4); }
static inline Vector repeat_last(Vector a) { return repeat(a.at[7]); }
static inline Vector gather(const double *table, const uint32_t *entries) { EACH_LANE(table[entries[i] & INT32_MAX]); }
static inline Vector by_top_bit(const uint32_t *entries, Vector clear, Vector set) {
    EACH_LANE(entries[i] >> 31 ? set.at[i] : clear.at[i]);
}

#endif

#ifdef _MSC_VER
#include <intrin.h>
#define prefetch(address) ((void)0)
static inline int lowest_bit(uint64_t word) { unsigned long i; _BitScanForward64(&i, word); return i; }
static inline int highest_bit(uint64_t word) { unsigned long i; _BitScanReverse64(&i, word); return i; }
static inline int count_bits(uint64_t word) {
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return (int)((word + (word >> 4) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}
#else
#define prefetch(address) __builtin_prefetch(address)
static inline int lowest_bit(uint64_t word) { return __builtin_ctzll(word); }
static inline int highest_bit(uint64_t word) { return 63 - __builtin_clzll(word); }
static inline int count_bits(uint64_t word) { return __builtin_popcountll(word); }
#endif
