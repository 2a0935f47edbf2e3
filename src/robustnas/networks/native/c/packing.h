/* Between PyTorch's tensors and the layouts that dense.h, winograd.h, depthwise.h and activations.h describe. */

INLINE vec channels_of(Array array, i64 b, float otherwise) {
    return array.data ? load_some((const float *)array.data + b * LANES, 1, array.count - b * LANES) : splat(otherwise);
}

INLINE void store_channels(Array array, i64 b, vec x) {
    if (array.data) store_some((float *)array.data + b * LANES, 1, array.count - b * LANES, x);
}

INLINE float *weight_at(const Source *s, i64 out, i64 in, i64 tap) {
    const i64 channel = s->unrolled == 1 ? in * s->in_stride : in / s->unrolled * s->in_stride + in % s->unrolled * s->row_stride;
    return (float *)s->weight.data + out * s->out_stride + channel + tap * s->tap_stride;
}

/* One filter's weights under `tap`, for LANES input channels from `in` on. */
INLINE vec load_inputs(const Source *s, i64 out, i64 in, i64 tap) {
    const i64 count = s->geometry.in_channels - in;
    if (s->unrolled == 1) return load_some(weight_at(s, out, in, tap), s->in_stride, count);
    vec x = {0};
    for (i64 lane = 0; lane < smaller(count, LANES); lane++) x[lane] = *weight_at(s, out, in + lane, tap);
    return x;
}

INLINE void store_inputs(const Source *s, i64 out, i64 in, i64 tap, vec x) {
    const i64 count = s->geometry.in_channels - in;
    if (s->unrolled == 1) store_some(weight_at(s, out, in, tap), s->in_stride, count, x);
    else for (i64 lane = 0; lane < smaller(count, LANES); lane++) *weight_at(s, out, in + lane, tap) = x[lane];
}

/* The bias of plane b with the BN that follows folded in, and the factor for its filters. */
static KERNEL void fold(const Source *s, i64 b, vec *bias, vec *scale) {
    *scale = channels_of(s->gamma, b, 1);
    const vec variance = channels_of(s->variance, b, 1);
    for (int lane = 0; s->variance.data && lane < LANES; lane++) (*scale)[lane] /= sqrtf(variance[lane] + (float)s->epsilon);
    *bias = (channels_of(s->bias, b, 0) - channels_of(s->mean, b, 0)) * *scale + channels_of(s->beta, b, 0);
}

/* The first `count` of m, as words. */
INLINE void store_words(vec *to, const vec m[LANES], i64 count, int low) {
    if (low) {
        UNROLL for (int k = 0; k < LANES; k += 2)
            if (k < count) to[k / 2] = paired(m[k], m[k + 1]);
    } else {
        UNROLL for (int k = 0; k < LANES; k++)
            if (k < count) to[k] = m[k];
    }
}

/* One tap of LANES output channels, from `out` on, into both matrices. */
static KERNEL void pack_tap(const Source *s, i64 out, i64 tap, const float *scale, vec *forward, vec *backward, int low) {
    const i64 ins = s->geometry.in_channels, outs = s->geometry.out_channels;
    const i64 backward_pitch = taps(&s->geometry) * words(outs, low);
    for (i64 in = 0; in < ins; in += LANES) {
        vec m[LANES] = {0};
        for (i64 k = 0; k < smaller(outs - out, LANES); k++)
            m[k] = load_inputs(s, out + k, in, tap) * scale[k];
        store_words(backward + in / LANES * backward_pitch, m, outs - out, low);
        transpose(m);
        store_words(forward + words(in, low), m, ins - in, low);
    }
}

static KERNEL void pack_dense(const Source *s, const Geometry *g, vec *bias, int low) {
    const i64 in_words = words(g->in_channels, low), out_words = words(g->out_channels, low);
    EACH_PLANE(b) {
        vec scale, *forward = bias + planes + b * taps(g) * in_words;
        vec *backward = bias + planes * (1 + taps(g) * in_words) + words(b * LANES, low);
        fold(s, b, bias + b, &scale);
        /* In the order of conv_back: phase by phase, and within one from the last tap to the first. */
        for (i64 phase = 0; phase < g->stride_h * g->stride_w; phase++)
            for (i64 tap = taps(g) - 1; tap >= 0; tap--)
                if (tap / g->kernel_w % g->stride_h * g->stride_w + tap % g->kernel_w % g->stride_w == phase) {
                    pack_tap(s, b * LANES, tap, (const float *)&scale, forward + tap * in_words, backward, low);
                    backward += out_words;
                }
    }
}

/* G·g·Gᵀ for the first `count` filters of a block. A negative `turn` reads their taps from the last to the first. */
static KERNEL void pack_points(const vec *first_tap, i64 turn, i64 count, vec *to, i64 pitch) {
    for (i64 k = 0; k < smaller(count, LANES); k++)
        ON_BOTH_SIDES(by_g, 3, 6, first_tap + k, 3 * turn * LANES, turn * LANES, to + k, pitch);
}

static KERNEL void pack_winograd(const Source *s, const Geometry *g, vec *bias) {
    const i64 ins = g->in_channels, outs = g->out_channels;
    EACH_PLANE(b) {
        const i64 out = b * LANES;
        vec scale, *forward = bias + planes + b * POINTS * ins, *backward = bias + planes * (1 + POINTS * ins) + out;
        fold(s, b, bias + b, &scale);
        for (i64 in = 0; in < ins; in += LANES, backward += POINTS * outs) {
            vec block[9 * LANES];
            for (i64 k = 0; k < LANES; k++)
                for (i64 tap = 0; tap < 9; tap++)
                    block[tap * LANES + k] = out + k < outs ? load_inputs(s, out + k, in, tap) * scale[k] : splat(0);
            pack_points(block + 8 * LANES, -1, outs - out, backward, outs);
            for (i64 tap = 0; tap < 9; tap++) transpose(block + tap * LANES);
            pack_points(block, 1, ins - in, forward + in, ins);
        }
    }
}

static KERNEL void pack_layer(const Batch *batch, const Source *s) {
    const Geometry *g = &s->geometry;
    const Operands o = {.weights = (vec *)batch->weights.data + s->weights.offset};
    if (s->packing == PACKING_DENSE) pack_dense(s, g, o.weights, LOW_PRECISION(batch));
    if (s->packing == PACKING_WINOGRAD) pack_winograd(s, g, o.weights);
    if (s->packing == PACKING_DEPTHWISE) EACH_PLANE(b) {
        vec scale, *forward = o.weights + planes + b * taps(g), *backward = forward + planes * taps(g);
        fold(s, b, o.weights + b, &scale);
        for (i64 tap = 0; tap < taps(g); tap++)
            forward[tap] = backward[taps(g) - 1 - tap] =
                scale * load_some(weight_at(s, b * LANES, 0, tap), s->out_stride, g->out_channels - b * LANES);
    }
    if (s->packing == PACKING_NORM) EACH_PLANE(b) {
        ROW(GAMMA)[b] = channels_of(s->gamma, b, 1), ROW(BETA)[b] = channels_of(s->beta, b, 0);
        ROW(EPSILON)[b] = splat((float)s->epsilon);
        set_statistics(g, o, b, channels_of(s->mean, b, 0), channels_of(s->variance, b, 1));
    }
}

INLINE vec over_shares(const Batch *batch, const Source *s, i64 k) {
    const vec *gradient = (const vec *)batch->gradients.data + s->gradients.offset + k;
    vec sum = *gradient;
    for (i64 share = 1; share < batch->shares; share++) sum += gradient[share * batch->gradient_size];
    return sum;
}

/* The gradients of LANES filters, from `out` on, under one tap. `m` has a vector of them for each input from `in` on. */
static KERNEL void unpack_tap(const Source *s, i64 out, i64 in, i64 tap, vec m[LANES]) {
    transpose(m);
    for (i64 k = 0; k < smaller(s->geometry.out_channels - out, LANES); k++) store_inputs(s, out + k, in, tap, m[k]);
}

/* Gᵀ·u·G, for the gradients u of plane b's points. */
static KERNEL void unpack_winograd(const Batch *batch, const Source *s, i64 b) {
    const i64 ins = s->geometry.in_channels, first = planes_of(s->geometry.out_channels) + b * POINTS * ins;
    for (i64 in = 0; in < ins; in += LANES) {
        vec block[9 * LANES] = {0}, points[POINTS];
        for (i64 k = 0; k < smaller(ins - in, LANES); k++) {
            for (i64 point = 0; point < POINTS; point++) points[point] = over_shares(batch, s, first + point * ins + in + k);
            ON_BOTH_SIDES(by_g_transposed, 6, 3, points, 6, 1, block + k, LANES);
        }
        for (i64 tap = 0; tap < 9; tap++) unpack_tap(s, b * LANES, in, tap, block + tap * LANES);
    }
}

/* Sums the shares' gradients, and writes them to `weight` and `bias`, or `gamma` and `beta`. */
static KERNEL void unpack_layer(const Batch *batch, const Source *s) {
    const Geometry *g = &s->geometry;
    const i64 ins = g->in_channels;
    EACH_PLANE(b) {
        const i64 out = b * LANES, outs = g->out_channels - out;
        store_channels(s->packing == PACKING_NORM ? s->beta : s->bias, b, over_shares(batch, s, b));
        if (s->packing == PACKING_NORM) store_channels(s->gamma, b, over_shares(batch, s, planes + b));
        for (i64 tap = 0; s->packing == PACKING_DEPTHWISE && tap < taps(g); tap++)
            store_some(weight_at(s, out, 0, tap), s->out_stride, outs, over_shares(batch, s, planes + b * taps(g) + tap));
        for (i64 tap = 0; s->packing == PACKING_DENSE && tap < taps(g); tap++)
            for (i64 in = 0; in < ins; in += LANES) {
                vec m[LANES] = {0};
                for (i64 k = 0; k < smaller(ins - in, LANES); k++)
                    m[k] = over_shares(batch, s, planes + (b * taps(g) + tap) * ins + in + k);
                unpack_tap(s, out, in, tap, m);
            }
        if (s->packing == PACKING_WINOGRAD) unpack_winograd(batch, s, b);
    }
}
