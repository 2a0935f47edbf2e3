/* Depthwise convolutions, on a zero-padded copy of one plane. The weights are the bias, K; the filters,
 * K×R×S; and the filters turned about, for the backward pass. */

/* Spreads `height` × `width` vectors over the padded plane, `step` apart. */
INLINE void pad_plane(const Geometry *g, const vec *src, vec *padded, i64 height, i64 width, i64 step) {
    for (i64 y = 0; y < height; y++) {
        vec *row = padded + (y * step + g->pad_h) * depthwise_pitch(g) + g->pad_w;
        for (i64 x = 0; x < width; x++) row[x * step] = src[y * width + x];
    }
}

/* Clears what pad_plane will not write. */
INLINE void clear_padding(const Geometry *g, vec *padded, i64 step) {
    const i64 pad = g->pad_w, pitch = depthwise_pitch(g), width = g->in_width + 2 * pad;
    for (i64 y = -pad; y < g->in_height + pad; y++, padded += pitch)
        if (y < 0 || y >= g->in_height || step > 1) memset(padded, 0, width * sizeof(vec));
        else for (i64 x = 0; x < pad; x++) padded[x] = padded[width - 1 - x] = splat(0);
}

/* Eight pixels at a time. Where the last three are constants, neighbouring taps share their loads. */
INLINE void filter_tiles(const vec *padded, i64 pitch, const vec *weights, vec bias, vec *dst, const vec *addend,
                         i64 height, i64 width, const i64 side, const i64 dilation, const i64 stride) {
    for (i64 y = 0; y < height; y++)
        for (i64 x = 0; x < width; x += 8) {
            vec sum[8];
            const vec *row = padded + (y * pitch + x) * stride, *w = weights;
            UNROLL for (int r = 0; r < 8; r++) sum[r] = bias;
            _Pragma("GCC unroll 1") for (i64 ky = 0; ky < side; ky++, row += dilation * pitch, w += side)
                _Pragma("GCC unroll 5") for (i64 kx = 0; kx < side; kx++)
                    UNROLL for (int r = 0; r < 8; r++) sum[r] += w[kx] * row[r * stride + kx * dilation];
            UNROLL for (int r = 0; r < 8; r++)
                if (x + r < width) put(dst, addend, y * width + x + r, sum[r]);
        }
}

static KERNEL void filter_plane(const Geometry *g, const vec *padded, const vec *weights, const vec *bias, vec *dst,
                                const vec *addend, i64 height, i64 width, i64 stride) {
    const i64 side = g->kernel_w, dilation = g->dilation;
#define FILTER(...) \
    filter_tiles(padded, depthwise_pitch(g), weights, bias ? *bias : splat(0), dst, addend, height, width, __VA_ARGS__)
    if (stride == 2) FILTER(side, dilation, 2);
    else if (side == 3 && dilation == 1) FILTER(3, 1, 1);
    else if (side == 5 && dilation == 1) FILTER(5, 1, 1);
    else if (side == 3 && dilation == 2) FILTER(3, 2, 1);
    else if (side == 5 && dilation == 2) FILTER(5, 2, 1);
    else FILTER(side, dilation, 1);
}

/* src C×H×W → dst C×P×Q */
IMAGE_KERNEL(depthwise) {
    clear_padding(g, o.scratch, 1);
    EACH_PLANE(b) {
        const i64 at = b * plane(out_pixels(g));
        pad_plane(g, o.src + b * plane(in_pixels(g)), o.scratch, g->in_height, g->in_width, 1);
        filter_plane(g, o.scratch, o.weights + planes + b * taps(g), o.weights + b, o.dst + at,
                     o.addend ? o.addend + at : NULL, g->out_height, g->out_width, g->stride_w);
    }
}

/* gradient src C×P×Q → gradient dst C×H×W */
IMAGE_KERNEL(depthwise_back) {
    clear_padding(g, o.scratch, g->stride_w);
    EACH_PLANE(b) {
        const i64 at = b * plane(in_pixels(g));
        pad_plane(g, o.src + b * plane(out_pixels(g)), o.scratch, g->out_height, g->out_width, g->stride_w);
        filter_plane(g, o.scratch, o.weights + planes + (planes + b) * taps(g), NULL, o.dst + at,
                     o.addend ? o.addend + at : NULL, g->in_height, g->in_width, 1);
    }
}

/* `rows` × `columns` neighbouring taps. */
INLINE void tap_block(const Geometry *g, const vec *padded, const vec *slope, vec *out, const int rows, const int columns) {
    const i64 stride = g->stride_w, dilation = g->dilation, width = g->out_width, pitch = depthwise_pitch(g);
    vec sum[3][5] = {0};
    for (i64 y = 0; y < g->out_height; y++, slope += width) {
        const vec *at = padded + y * stride * pitch;
        for (i64 x = 0; x < width; x++, at += stride)
            UNROLL for (int ky = 0; ky < rows; ky++)
                UNROLL for (int kx = 0; kx < columns; kx++) sum[ky][kx] += slope[x] * at[(ky * pitch + kx) * dilation];
    }
    UNROLL for (int ky = 0; ky < rows; ky++)
        UNROLL for (int kx = 0; kx < columns; kx++) out[ky * g->kernel_w + kx] += sum[ky][kx];
}

/* gradient src C×P×Q, input saved C×H×W → added to gradients: the bias's, C, and the filters', C×R×S */
IMAGE_KERNEL(depthwise_weights) {
    const i64 side = g->kernel_w;
    clear_padding(g, o.scratch, 1);
    EACH_PLANE(b) {
        const vec *slope = o.src + b * plane(out_pixels(g));
        vec *filter = o.gradients + planes + b * taps(g);
        if (i->has_bias) o.gradients[b] += total(slope, NULL, out_pixels(g));
        pad_plane(g, o.saved + b * plane(in_pixels(g)), o.scratch, g->in_height, g->in_width, 1);
        if (side == 3) tap_block(g, o.scratch, slope, filter, 3, 3);
        for (i64 ky = 0; side != 3 && ky < side; ky++)
            for (i64 kx = 0, run; kx < side; kx += run) {
                const vec *padded = o.scratch + (ky * depthwise_pitch(g) + kx) * g->dilation;
                run = side - kx >= 5 ? 5 : 1;
                if (run == 5) tap_block(g, padded, slope, filter + ky * side + kx, 1, 5);
                else tap_block(g, padded, slope, filter + ky * side + kx, 1, 1);
            }
    }
}
