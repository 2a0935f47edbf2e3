/* The memory layout and the instructions, which kernels.c and training.c share.
 *
 * A tensor is a row of planes. A plane holds eight channels, one vector a pixel, and is followed by
 * slack. Tiles may spill into the slack, and the vector just before a plane stands for every pixel
 * outside the image. program.py writes the instructions, and must agree with this file on their fields.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#define KERNEL __attribute__((target("avx2,fma")))
#else
#define KERNEL
#endif
#define INLINE static inline __attribute__((always_inline)) KERNEL
#define UNROLL _Pragma("GCC unroll 8")

typedef int64_t i64;
typedef float vec __attribute__((vector_size(32)));
typedef float loose_vec __attribute__((vector_size(32), aligned(4)));
typedef int32_t ivec __attribute__((vector_size(32)));

enum {
    READ, WRITE, ZERO, COPY, SAVE, RELU, RELU_BACK, CONV, CONV_BACK, DEPTHWISE, DEPTHWISE_BACK,
    AVERAGE, AVERAGE_BACK, MAXIMUM, MAXIMUM_BACK, PROBE,
    MOMENTS, MERGE_MOMENTS, NORMALISE, SLOPES, MERGE_SLOPES, NORMALISE_BACK, CONV_WEIGHTS, DEPTHWISE_WEIGHTS
};
enum { CHUNK = 96 }; /* pixels a matrix product takes at once: a multiple of every tile height */

/* `in` and `out` always name the layer's input and output sides, also in a backward instruction. */
typedef struct {
    i64 op, src, dst, accumulate, tape, weights;
    i64 in_channels, in_height, in_width, out_channels, out_height, out_width;
    i64 kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation, windows;
    i64 in_first, out_first, tap, slot;
    i64 saved; /* in training, where the forward pass left the layer's input */
} Instruction;

typedef struct {
    vec *arena, *scratch, *weights;
    const int32_t *windows; /* for each tap and output pixel, the input pixel or -1 */
    const float *input;
    float *output;
    uint8_t *tape;
    double *probes;
} Frame;

INLINE i64 blocks(i64 channels) { return (channels + 7) / 8; }
/* Never a multiple of four vectors, so that planes do not compete for the same cache sets. */
INLINE i64 plane(i64 pixels) { return (pixels + 11) / 4 * 4 + 2; }
INLINE i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
INLINE vec splat(float x) { return (vec){x, x, x, x, x, x, x, x}; }
INLINE vec keep(ivec mask, vec x) { return (vec)(mask & (ivec)x); }
INLINE vec choose(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }

INLINE uint8_t to_bits(ivec mask) {
#if defined(__x86_64__)
    return (uint8_t)_mm256_movemask_ps((__m256)mask);
#else
    ivec bit = mask & (ivec){1, 2, 4, 8, 16, 32, 64, 128};
    return (uint8_t)(bit[0] | bit[1] | bit[2] | bit[3] | bit[4] | bit[5] | bit[6] | bit[7]);
#endif
}

INLINE ivec from_bits(uint8_t bits) {
    const ivec bit = {1, 2, 4, 8, 16, 32, 64, 128};
    return (bit & (int32_t)bits) == bit;
}

#define IN_PIXELS (i->in_height * i->in_width)
#define OUT_PIXELS (i->out_height * i->out_width)
#define TAPS (i->kernel_h * i->kernel_w)

INLINE i64 padded_width(const Instruction *i) { return i->in_width + 2 * i->pad_w + 8 * i->stride_w; }

/* Spreads `height` x `width` vectors over the padded plane, `step` apart. */
INLINE void pad_plane(const Instruction *i, const vec *src, vec *padded, i64 height, i64 width, i64 step) {
    for (i64 y = 0; y < height; y++) {
        vec *row = padded + (y * step + i->pad_h) * padded_width(i) + i->pad_w;
        for (i64 x = 0; x < width; x++) row[x * step] = src[y * width + x];
    }
}

/* Vanishing gradients would otherwise crawl through denormals. */
#if defined(__x86_64__)
static inline unsigned flush_denormals(void) {
    unsigned control = _mm_getcsr();
    _mm_setcsr(control | 0x8040);
    return control;
}
static inline void restore_denormals(unsigned control) { _mm_setcsr(control); }
#else
static inline unsigned flush_denormals(void) { return 0; }
static inline void restore_denormals(unsigned control) { (void)control; }
#endif

/* A layer's place among the packed weights, and its PyTorch tensors. */
typedef struct {
    i64 offset, in_channels, out_channels, taps, depthwise;
    float *weight, *bias, *mean, *variance, *gamma, *beta; /* each may be absent */
} Source;

KERNEL void robustnas_execute(const Instruction *i, Frame *f);
