/* Vectors of LANES floats. All that depends on the instruction set is here. */
#include <math.h>
#include <string.h>

#include "abi.h"

#if defined(AVX2) || defined(AVX512)
#include <immintrin.h>
#endif
#ifndef KERNEL
#define KERNEL
#endif
#ifndef INLINE
#define INLINE static inline __attribute__((always_inline, unused)) KERNEL
#define UNROLL _Pragma("GCC unroll 32")
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef float loose_vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t half_vec __attribute__((vector_size(2 * LANES), aligned(4), may_alias));

#if LANES == 16
typedef uint16_t lane_bits;
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#else
typedef uint8_t lane_bits;
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#endif
#if defined(__clang__)
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (ivec){EACH_LANE(f)})
#endif
#define SAME(lane) x
#define NUMBER(lane) lane
#define BIT(lane) 1 << lane
#define ZIP_LOW(lane) lane / 2 + lane % 2 * LANES
#define ZIP_HIGH(lane) lane / 2 + lane % 2 * LANES + LANES / 2

INLINE i64 planes_of(i64 channels) { return ceiling(channels, LANES); }
INLINE vec splat(float x) { return (vec){EACH_LANE(SAME)}; }
INLINE vec keep(ivec mask, vec x) { return (vec)(mask & (ivec)x); }
INLINE vec choose(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE ivec first_lanes(i64 count) { return (ivec){EACH_LANE(NUMBER)} < (int32_t)smaller(count, LANES); }

/* These two return x if it is NaN. */
#if defined(AVX512)
INLINE vec at_least(vec bound, vec x) { return _mm512_max_ps(bound, x); }
INLINE vec at_most(vec bound, vec x) { return _mm512_min_ps(bound, x); }
#elif defined(AVX2)
INLINE vec at_least(vec bound, vec x) { return _mm256_max_ps(bound, x); }
INLINE vec at_most(vec bound, vec x) { return _mm256_min_ps(bound, x); }
#else
INLINE vec at_least(vec bound, vec x) { return choose(bound > x, bound, x); }
INLINE vec at_most(vec bound, vec x) { return choose(bound < x, bound, x); }
#endif

/* One bit a lane: whether it is negative. */
INLINE lane_bits to_bits(ivec mask) {
#if defined(AVX512)
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(AVX2)
    return (lane_bits)_mm256_movemask_ps((__m256)mask);
#else
    const ivec bit = (mask >> 31) & (ivec){EACH_LANE(BIT)};
    int32_t bits = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) bits |= bit[lane];
    return (lane_bits)bits;
#endif
}

INLINE ivec from_bits(lane_bits bits) {
#if defined(AVX512)
    return (ivec)_mm512_movm_epi32(bits);
#else
    const ivec bit = {EACH_LANE(BIT)};
    return (bit & (int32_t)bits) == bit;
#endif
}

/* Up to LANES of `count` floats that lie `stride` apart, and then zeros. */
INLINE vec load_some(const float *from, i64 stride, i64 count) {
    if (stride == 1 && count >= LANES) return *(const loose_vec *)from;
#if defined(AVX512)
    if (stride == 1) return _mm512_maskz_loadu_ps((1 << count) - 1, from);
#endif
    vec x = {0};
    for (i64 lane = 0; lane < smaller(count, LANES); lane++) x[lane] = from[lane * stride];
    return x;
}

INLINE void store_some(float *to, i64 stride, i64 count, vec x) {
    if (stride == 1 && count >= LANES) *(loose_vec *)to = x;
#if defined(AVX512)
    else if (stride == 1) _mm512_mask_storeu_ps(to, (1 << count) - 1, x);
#endif
    else for (i64 lane = 0; lane < smaller(count, LANES); lane++) to[lane * stride] = x[lane];
}

INLINE void transpose(vec m[LANES]) {
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        vec zipped[LANES];
        UNROLL for (int k = 0; k < LANES / 2; k++) {
            zipped[2 * k] = SHUFFLE(m[k], m[k + LANES / 2], ZIP_LOW);
            zipped[2 * k + 1] = SHUFFLE(m[k], m[k + LANES / 2], ZIP_HIGH);
        }
        UNROLL for (int k = 0; k < LANES; k++) m[k] = zipped[k];
    }
}

/* bfloat16 is the upper half of a float. Two of them travel in one lane, and products sum in float32. */

#if defined(BFLOAT16)
#define LOW_PRECISION(batch) ((batch)->low_precision != 0)
#else
#define LOW_PRECISION(batch) 0
#endif

#if defined(AVX512) && defined(BFLOAT16)
INLINE void store_halves(float *to, vec x) { *(half_vec *)to = (half_vec)_mm512_cvtneps_pbh(x); }

INLINE vec paired(vec a, vec b) {
    const uvec order = (uvec){EACH_LANE(NUMBER)} * 0x10001 + (LANES << 16);
    return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)_mm512_cvtne2ps_pbh(b, a));
}

INLINE vec add_pair_products(vec sum, vec a, vec b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
#else
INLINE uvec to_halves(vec x) { return ((uvec)x + 0x7fff + ((uvec)x >> 16 & 1)) >> 16; }
INLINE void store_halves(float *to, vec x) { *(half_vec *)to = __builtin_convertvector(to_halves(x), half_vec); }
INLINE vec paired(vec a, vec b) { return (vec)(to_halves(a) | to_halves(b) << 16); }

INLINE vec add_pair_products(vec sum, vec a, vec b) {
    return sum + (vec)((uvec)a & 0xffff0000) * (vec)((uvec)b & 0xffff0000) + (vec)((uvec)a << 16) * (vec)((uvec)b << 16);
}
#endif

INLINE vec add_product(vec sum, vec a, vec b, const int low) { return low ? add_pair_products(sum, a, b) : sum + a * b; }

/* e to the x, within 2e-7 of it for |x| up to 87, and flat beyond. */
INLINE vec exponential(vec x) {
    const float rounder = 12582912 + 127; /* adding it leaves a biased exponent in the lowest bits */
    x = at_most(splat(87), at_least(splat(-87), x));
    const vec shifted = x * 1.44269504f + rounder, whole = shifted - rounder;
    const vec r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    const vec tail = 0.5f + r * (0.166665770f + r * (4.16665547e-2f + r * (8.36317307e-3f + r * 1.39261761e-3f)));
    return (1 + r * (1 + r * tail)) * (vec)((uvec)shifted << 23);
}
