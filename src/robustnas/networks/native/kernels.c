/* Runs a compiled network one image at a time, so that its activations stay in cache. */
#include "kernels.h"

/* Moving values */

static KERNEL void read_tensor(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    vec *dst = f->arena + i->dst;
    memset(dst + (blocks(i->in_channels) - 1) * plane(pixels), 0, pixels * sizeof(vec));
    for (i64 c = 0; c < i->in_channels; c++) {
        float *lane = (float *)(dst + c / 8 * plane(pixels)) + c % 8;
        for (i64 p = 0; p < pixels; p++) lane[p * 8] = f->input[c * pixels + p];
    }
}

static KERNEL void write_tensor(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 c = 0; c < i->in_channels; c++) {
        const float *lane = (const float *)(f->arena + i->src + c / 8 * plane(pixels)) + c % 8;
        for (i64 p = 0; p < pixels; p++) f->output[c * pixels + p] = lane[p * 8];
    }
}

/* Copies or adds `in_channels` channels, from `in_first` on, to `out_first` on.
 * A run that starts a plane clears the plane's other lanes, so copy in rising order. */
static KERNEL void copy_channels(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 done = 0, run; done < i->in_channels; done += run) {
        i64 from = i->in_first + done, to = i->out_first + done;
        run = smaller(i->in_channels - done, smaller(8 - from % 8, 8 - to % 8));
        const float *first = (const float *)(f->arena + i->src + from / 8 * plane(pixels));
        const loose_vec *src = (const loose_vec *)(first + from % 8 - to % 8);
        vec *dst = f->arena + i->dst + to / 8 * plane(pixels);
        ivec lanes = from_bits((uint8_t)(((1 << run) - 1) << to % 8));
        if (i->accumulate || to % 8)
            for (i64 p = 0; p < pixels; p++) dst[p] += keep(lanes, src[p]);
        else
            for (i64 p = 0; p < pixels; p++) dst[p] = keep(lanes, src[p]);
    }
}

/* ReLU keeps one bit a value for the backward pass. NaN passes through, as in PyTorch. */

static KERNEL void relu(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 b = blocks(i->in_channels) - 1; b >= 0; b--) {
        const vec *src = f->arena + i->src + b * plane(pixels);
        vec *dst = f->arena + i->dst + b * plane(pixels);
        uint8_t *bits = f->tape + i->tape + b * pixels;
        for (i64 p = 0; p < pixels; p++) {
            ivec on = ~(src[p] <= splat(0));
            dst[p] = keep(on, src[p]);
            bits[p] = to_bits(on);
        }
    }
}

static KERNEL void relu_back(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 b = blocks(i->in_channels) - 1; b >= 0; b--) {
        const vec *src = f->arena + i->src + b * plane(pixels);
        vec *dst = f->arena + i->dst + b * plane(pixels);
        const uint8_t *bits = f->tape + i->tape + b * pixels;
        if (i->accumulate)
            for (i64 p = 0; p < pixels; p++) dst[p] += keep(from_bits(bits[p]), src[p]);
        else
            for (i64 p = 0; p < pixels; p++) dst[p] = keep(from_bits(bits[p]), src[p]);
    }
}

/* Dense convolutions, as matrix products */

typedef struct {
    i64 channels, groups; /* the input is `groups` tensors of `channels` channels, one after another */
    i64 src_plane, dst_plane, accumulate;
} Product;

/* `rows` pixels of `columns` output planes, held in registers. */
INLINE void product_tiles(const Product *m, const vec *src, const vec *weights, const vec *bias, vec *dst,
                          i64 pixels, const int rows, const int columns) {
    const i64 depth = m->groups * m->channels;
    for (i64 p = 0; p < pixels; p += rows) {
        vec sum[8][3];
        UNROLL for (int c = 0; c < columns; c++)
            UNROLL for (int r = 0; r < rows; r++)
                sum[r][c] = m->accumulate ? dst[c * m->dst_plane + p + r] : bias ? bias[c] : splat(0);
        const vec *w = weights, *block = src + p;
        for (i64 group = 0; group < m->groups; group++)
            for (i64 left = m->channels; left > 0; left -= 8, block += m->src_plane) {
                const float *x = (const float *)block, *end = x + smaller(left, 8);
                _Pragma("GCC unroll 1") for (; x < end; x++, w++)
                    UNROLL for (int r = 0; r < rows; r++) {
                        vec value = splat(x[r * 8]);
                        UNROLL for (int c = 0; c < columns; c++) sum[r][c] += value * w[c * depth];
                    }
            }
        UNROLL for (int c = 0; c < columns; c++)
            UNROLL for (int r = 0; r < rows; r++) dst[c * m->dst_plane + p + r] = sum[r][c];
    }
}

static KERNEL void product(const Product *m, const vec *src, const vec *weights, const vec *bias, vec *dst,
                           i64 planes, i64 pixels) {
    for (i64 b = 0, columns; b < planes; b += columns) {
        i64 left = planes - b;
        const vec *w = weights + b * m->groups * m->channels, *shift = bias ? bias + b : NULL;
        vec *out = dst + b * m->dst_plane;
        columns = left == 4 ? 2 : smaller(left, 3);
        if (columns == 3) product_tiles(m, src, w, shift, out, pixels, 4, 3);
        else if (columns == 2) product_tiles(m, src, w, shift, out, pixels, 6, 2);
        else product_tiles(m, src, w, shift, out, pixels, 8, 1);
    }
}

INLINE int pointwise(const Instruction *i) { return TAPS * i->stride_h * i->stride_w == 1 && i->pad_h == 0; }

/* A layer's weights are its bias, its forward matrix, then its backward matrix. */
static KERNEL void conv(const Instruction *i, Frame *f) {
    i64 in_planes = blocks(i->in_channels), out_planes = blocks(i->out_channels), pixels = OUT_PIXELS;
    i64 in_plane = plane(IN_PIXELS);
    vec *src = f->arena + i->src;
    const vec *bias = f->weights + i->weights;
    Product m = {i->in_channels, TAPS, pointwise(i) ? in_plane : plane(CHUNK), plane(pixels), 0};
    for (i64 b = 0; b < in_planes; b++) src[b * in_plane - 1] = splat(0);
    for (i64 start = 0; start < pixels; start += CHUNK) {
        i64 count = smaller(CHUNK, pixels - start);
        for (i64 tap = 0; !pointwise(i) && tap < TAPS; tap++) {
            const int32_t *at = f->windows + i->windows + tap * pixels + start;
            for (i64 b = 0; b < in_planes; b++) {
                vec *column = f->scratch + (tap * in_planes + b) * plane(CHUNK);
                const vec *x = src + b * in_plane;
                for (i64 p = 0; p < count; p++) column[p] = x[at[p]];
            }
        }
        const vec *x = pointwise(i) ? src + start : f->scratch;
        product(&m, x, bias + out_planes, bias, f->arena + i->dst + start, out_planes, count);
    }
}

static KERNEL void conv_back(const Instruction *i, Frame *f) {
    i64 in_planes = blocks(i->in_channels), pixels = OUT_PIXELS, in_plane = plane(IN_PIXELS);
    const vec *src = f->arena + i->src;
    const vec *weights = f->weights + i->weights + blocks(i->out_channels) * (1 + TAPS * i->in_channels);
    vec *dst = f->arena + i->dst;
    Product m = {i->out_channels, 1, plane(pixels), in_plane, i->accumulate};
    if (pointwise(i)) {
        for (i64 start = 0; start < pixels; start += CHUNK)
            product(&m, src + start, weights, NULL, dst + start, in_planes, smaller(CHUNK, pixels - start));
        return;
    }
    m.dst_plane = plane(CHUNK), m.accumulate = 0;
    if (!i->accumulate) memset(dst, 0, (in_planes * in_plane - 1) * sizeof(vec));
    for (i64 start = 0; start < pixels; start += CHUNK) {
        i64 count = smaller(CHUNK, pixels - start);
        for (i64 tap = 0; tap < TAPS; tap++) {
            const int32_t *at = f->windows + i->windows + tap * pixels + start;
            product(&m, src + start, weights + tap * in_planes * i->out_channels, NULL, f->scratch, in_planes, count);
            for (i64 b = 0; b < in_planes; b++) {
                const vec *column = f->scratch + b * plane(CHUNK);
                vec *x = dst + b * in_plane;
                for (i64 p = 0; p < count; p++) x[at[p]] += column[p];
            }
        }
    }
}

/* Depthwise convolutions, on a zero-padded copy of one plane. A lone BN is a 1x1 one. */

INLINE void filter_plane(const Instruction *i, const vec *padded, const vec *weights, vec bias, vec *dst,
                         i64 height, i64 width, const int stride) {
    const i64 pitch = padded_width(i), dilation = i->dilation, side = i->kernel_w, accumulate = i->accumulate;
    for (i64 y = 0; y < height; y++)
        for (i64 x = 0; x < width; x += 8) {
            vec sum[8], *out = dst + y * width + x;
            const vec *row = padded + (y * pitch + x) * stride, *w = weights;
            UNROLL for (int r = 0; r < 8; r++) sum[r] = bias;
            for (i64 ky = 0; ky < side; ky++, row += dilation * pitch) {
                const vec *at = row;
                for (i64 kx = 0; kx < side; kx++, w++, at += dilation)
                    UNROLL for (int r = 0; r < 8; r++) sum[r] += *w * at[r * stride];
            }
            UNROLL for (int r = 0; r < 8; r++)
                if (x + r < width) out[r] = accumulate ? out[r] + sum[r] : sum[r];
        }
}

static KERNEL void depthwise(const Instruction *i, Frame *f, int backward) {
    i64 planes = blocks(i->in_channels), in_plane = plane(IN_PIXELS), out_plane = plane(OUT_PIXELS);
    const vec *bias = f->weights + i->weights, *src = f->arena + i->src;
    vec *dst = f->arena + i->dst;
    memset(f->scratch, 0, (i->in_height + 2 * i->pad_h) * padded_width(i) * sizeof(vec));
    for (i64 b = 0; b < planes; b++) {
        const vec *w = bias + planes + (backward * planes + b) * TAPS;
        if (backward) {
            pad_plane(i, src + b * out_plane, f->scratch, i->out_height, i->out_width, i->stride_w);
            filter_plane(i, f->scratch, w, splat(0), dst + b * in_plane, i->in_height, i->in_width, 1);
            continue;
        }
        pad_plane(i, src + b * in_plane, f->scratch, i->in_height, i->in_width, 1);
        if (i->stride_w == 1)
            filter_plane(i, f->scratch, w, bias[b], dst + b * out_plane, i->out_height, i->out_width, 1);
        else
            filter_plane(i, f->scratch, w, bias[b], dst + b * out_plane, i->out_height, i->out_width, 2);
    }
}

/* Pools. After a window table's taps comes a row that counts each window's pixels. */

static KERNEL void average(const Instruction *i, Frame *f) {
    i64 pixels = OUT_PIXELS, taps = TAPS;
    const int32_t *at = f->windows + i->windows;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        vec *src = f->arena + i->src + b * plane(IN_PIXELS), *dst = f->arena + i->dst + b * plane(pixels);
        src[-1] = splat(0);
        for (i64 p = 0; p < pixels; p++) {
            vec sum = splat(0);
            for (i64 tap = 0; tap < taps; tap++) sum += src[at[tap * pixels + p]];
            dst[p] = sum / splat((float)at[taps * pixels + p]);
        }
    }
}

/* The tape holds the winning tap of each lane, as four bit masks: at most 16 taps. */
static KERNEL void maximum(const Instruction *i, Frame *f) {
    i64 pixels = OUT_PIXELS, taps = TAPS;
    const int32_t *at = f->windows + i->windows;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        vec *src = f->arena + i->src + b * plane(IN_PIXELS), *dst = f->arena + i->dst + b * plane(pixels);
        uint8_t *winners = f->tape + i->tape + b * pixels * 4;
        src[-1] = splat(-INFINITY);
        for (i64 p = 0; p < pixels; p++) {
            vec best = splat(-INFINITY);
            ivec winner = {0}, tap_number = {0};
            for (i64 tap = 0; tap < taps; tap++, tap_number += 1) {
                vec x = src[at[tap * pixels + p]];
                ivec better = (x > best) | (x != x);
                best = choose(better, x, best);
                winner = (better & tap_number) | (~better & winner);
            }
            dst[p] = best;
            UNROLL for (int bit = 0; bit < 4; bit++) winners[p * 4 + bit] = to_bits((winner << (31 - bit)) >> 31);
        }
    }
}

INLINE void pool_back(const Instruction *i, Frame *f, const int is_maximum) {
    i64 pixels = OUT_PIXELS, taps = TAPS;
    const int32_t *at = f->windows + i->windows;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        const vec *src = f->arena + i->src + b * plane(pixels);
        vec *dst = f->arena + i->dst + b * plane(IN_PIXELS), *shares = f->scratch;
        ivec *winner = (ivec *)f->scratch;
        const uint8_t *bits = f->tape + i->tape + b * pixels * 4;
        if (!i->accumulate) memset(dst, 0, IN_PIXELS * sizeof(vec));
        for (i64 p = 0; p < pixels; p++, bits += 4)
            if (is_maximum)
                winner[p] = (from_bits(bits[0]) & 1) | (from_bits(bits[1]) & 2) | (from_bits(bits[2]) & 4) |
                            (from_bits(bits[3]) & 8);
            else
                shares[p] = src[p] / splat((float)at[taps * pixels + p]);
        for (i64 tap = 0; tap < taps; tap++)
            for (i64 p = 0; p < pixels; p++)
                dst[at[tap * pixels + p]] += is_maximum ? keep(winner[p] == (int32_t)tap, src[p]) : shares[p];
    }
}

/* One weight's gradient: an output channel's gradient against a saved input channel, or against ones. */
static KERNEL void probe(const Instruction *i, Frame *f) {
    i64 pixels = OUT_PIXELS;
    const float *gradient = (const float *)(f->arena + i->src + i->out_first / 8 * plane(pixels)) + i->out_first % 8;
    double sum = 0;
    if (i->in_first < 0) {
        for (i64 p = 0; p < pixels; p++) sum += gradient[p * 8];
    } else {
        const float *x = (const float *)(f->tape + i->tape) + i->in_first / 8 * plane(IN_PIXELS) * 8 + i->in_first % 8;
        const int32_t *at = f->windows + i->windows + i->tap * pixels;
        for (i64 p = 0; p < pixels; p++)
            if (at[p] >= 0) sum += (double)gradient[p * 8] * x[at[p] * 8];
    }
    f->probes[i->slot] += sum;
}

KERNEL void robustnas_execute(const Instruction *i, Frame *f) {
    size_t bytes = (blocks(i->in_channels) * plane(IN_PIXELS) - 1) * sizeof(vec);
    switch (i->op) {
    case READ: read_tensor(i, f); break;
    case WRITE: write_tensor(i, f); break;
    case ZERO: memset(f->arena + i->dst, 0, bytes); break;
    case COPY: copy_channels(i, f); break;
    case SAVE: memcpy(f->tape + i->tape, f->arena + i->src, bytes); break;
    case RELU: relu(i, f); break;
    case RELU_BACK: relu_back(i, f); break;
    case CONV: conv(i, f); break;
    case CONV_BACK: conv_back(i, f); break;
    case DEPTHWISE: depthwise(i, f, 0); break;
    case DEPTHWISE_BACK: depthwise(i, f, 1); break;
    case AVERAGE: average(i, f); break;
    case AVERAGE_BACK: pool_back(i, f, 0); break;
    case MAXIMUM: maximum(i, f); break;
    case MAXIMUM_BACK: pool_back(i, f, 1); break;
    case PROBE: probe(i, f); break;
    }
}

/* Entry points */

int robustnas_supported(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return 1;
#endif
}

/* Each thread calls this with a frame of its own, and takes images from the shared counter `next`.
 * `sizes` are one image's input floats, output floats, tape bytes and probes. */
void robustnas_run(const Instruction *program, i64 length, const Frame *first, const i64 *sizes, i64 images,
                   i64 *next) {
    unsigned control = flush_denormals();
    for (i64 n; (n = __atomic_fetch_add(next, 1, __ATOMIC_RELAXED)) < images;) {
        Frame frame = *first;
        frame.input += n * sizes[0], frame.output += n * sizes[1];
        frame.tape += n * sizes[2], frame.probes += n * sizes[3];
        for (i64 k = 0; k < length; k++) robustnas_execute(program + k, &frame);
    }
    restore_denormals(control);
}

/* Folds each layer's BN into its weights, and lays them out for the kernels in zeroed memory. */
void robustnas_pack(const Source *layers, const double *epsilons, i64 count, float *packed) {
    for (const Source *s = layers; s < layers + count; s++) {
        i64 ins = s->depthwise ? 1 : s->in_channels, outs = s->out_channels, taps = s->taps;
        i64 out_planes = (outs + 7) / 8, in_planes = (ins + 7) / 8;
        float *bias = packed + s->offset * 8, *forward = bias + out_planes * 8;
        float *backward = forward + out_planes * taps * ins * 8;
        for (i64 o = 0; o < outs; o++) {
            double scale = s->variance ? 1 / sqrt(s->variance[o] + epsilons[s - layers]) : 1;
            if (s->gamma) scale *= s->gamma[o];
            double centred = (s->bias ? s->bias[o] : 0.0) - (s->mean ? s->mean[o] : 0.0);
            bias[o] = (float)(centred * scale + (s->beta ? s->beta[o] : 0.0));
            for (i64 c = 0; c < ins; c++)
                for (i64 tap = 0; tap < taps; tap++) {
                    float w = (float)(scale * (s->weight ? s->weight[(o * ins + c) * taps + tap] : 1.0));
                    forward[((o / 8 * taps + tap) * ins + c) * 8 + o % 8] = w;
                    if (s->depthwise) backward[(o / 8 * taps + taps - 1 - tap) * 8 + o % 8] = w;
                    else backward[((tap * in_planes + c / 8) * outs + o) * 8 + c % 8] = w;
                }
        }
    }
}
