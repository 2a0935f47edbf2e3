/* Kernels that move, add and multiply whole tensors. */

INLINE float *port_of(const Instruction *i, Operands o) {
    const Array port = o.batch->ports[i->slot];
    return (float *)port.data + o.image * port.count + i->in_first;
}

/* Images have too few channels to fill a vector, so for a first convolution of R rows they are unrolled: channel
 * c·R + r of output row p is the row of channel c that lies under the kernel's row r. Any other tensor has
 * R = 1, and is taken as one long row. */
typedef struct {
    i64 rows, width;
} Strips;

INLINE int unrolls(const Geometry *g) { return g->kernel_h > 1; }
INLINE Strips strips(const Geometry *g) {
    return unrolls(g) ? (Strips){g->out_height, g->in_width} : (Strips){1, in_pixels(g)};
}

/* Where in the port each lane of plane b starts its row p, or −1 if it has none. */
INLINE void find_rows(const Geometry *g, i64 b, i64 p, i64 starts[LANES], i64 channels[LANES]) {
    for (i64 lane = 0, c = b * LANES / g->kernel_h, r = b * LANES % g->kernel_h; lane < LANES; lane++) {
        const i64 y = p * g->stride_h - g->pad_h + r;
        starts[lane] = c < g->in_channels && y >= 0 && y < g->in_height ? (c * g->in_height + y) * g->in_width : -1;
        channels[lane] = c;
        if (++r == g->kernel_h) r = 0, c++;
    }
}

/* Port `slot`, C×H×W as PyTorch has it, from float `in_first` on → dst (C·R)×P×W. Images are normalised. */
IMAGE_KERNEL(read_port) {
    const Strips s = strips(g);
    const float *from = port_of(i, o), *std = o.batch->pixel_std.data;
    const float *mean = i->slot == PORT_IMAGES ? o.batch->pixel_mean.data : NULL;
    EACH_PLANE(b) for (i64 p = 0, starts[LANES], channels[LANES]; p < s.rows; p++) {
        find_rows(g, b, p, starts, channels);
        for (i64 x = 0; x < s.width; x += LANES) {
            vec m[LANES], *dst = o.dst + b * plane(out_pixels(g)) + p * s.width + x;
            UNROLL for (int k = 0; k < LANES; k++) {
                m[k] = starts[k] < 0 ? splat(0) : load_some(from + starts[k] + x, 1, s.width - x);
                if (mean && starts[k] >= 0) m[k] = (m[k] - mean[channels[k]]) / std[channels[k]];
            }
            transpose(m);
            UNROLL for (int k = 0; k < LANES; k++)
                if (x + k < s.width) dst[k] = m[k];
        }
    }
}

/* src (C·R)×P×W → port `slot`, C×H×W, from float `in_first` on. Unrolled rows are summed, and the images'
 * gradient passes back through normalising. */
IMAGE_KERNEL(write_port) {
    const Strips s = strips(g);
    const float *std = i->slot == PORT_IMAGE_GRADIENT ? o.batch->pixel_std.data : NULL;
    float *to = memset(port_of(i, o), 0, g->in_channels * in_pixels(g) * sizeof(float));
    EACH_PLANE(b) for (i64 p = 0, starts[LANES], channels[LANES]; p < s.rows; p++) {
        find_rows(g, b, p, starts, channels);
        for (i64 x = 0; x < s.width; x += LANES) {
            const vec *src = o.src + b * plane(out_pixels(g)) + p * s.width;
            vec m[LANES];
            UNROLL for (int k = 0; k < LANES; k++) m[k] = src[smaller(x + k, s.width - 1)];
            transpose(m);
            for (int k = 0; k < LANES; k++)
                if (starts[k] >= 0) {
                    const vec before = load_some(to + starts[k] + x, 1, s.width - x);
                    store_some(to + starts[k] + x, 1, s.width - x, before + (std ? m[k] / std[channels[k]] : m[k]));
                }
        }
    }
}

/* → dst C×H×W */
IMAGE_KERNEL(zero) { memset(o.dst, 0, OUT_SIZE * sizeof(vec)); }

/* So many `channels` of src C×H×W, from `in_first` on → those of dst K×H×W from `out_first` on.
 * The channels after them in the same plane are cleared, so copy in rising order. */
IMAGE_KERNEL(copy_channels) {
    const i64 pixels = in_pixels(g);
    for (i64 done = 0, run; done < i->channels; done += run) {
        const i64 from = i->in_first + done, to = i->out_first + done;
        run = smaller(i->channels - done, LANES - larger(from % LANES, to % LANES));
        const float *first = (const float *)(o.src + from / LANES * plane(pixels));
        const loose_vec *src = (const loose_vec *)(first + from % LANES - to % LANES);
        const ivec before = first_lanes(to % LANES), lanes = first_lanes(to % LANES + run);
        vec *dst = o.dst + to / LANES * plane(pixels);
        if (to % LANES)
            for (i64 p = 0; p < pixels; p++) dst[p] = choose(before, dst[p], keep(lanes, src[p]));
        else
            for (i64 p = 0; p < pixels; p++) dst[p] = keep(lanes, src[p]);
    }
}

/* src C×H×W, addend C×H×W → dst C×H×W */
IMAGE_KERNEL(add) {
    EACH_PLANE(b) EACH_PIXEL(k, b) o.dst[k] = o.src[k] + o.addend[k];
}

/* src K×P×Q, times saved K×P×Q or K×1×1 → dst K×P×Q */
IMAGE_KERNEL(multiply) {
    const int gate = in_pixels(g) == 1;
    EACH_PLANE(b) EACH_PIXEL(k, b) put(o.dst, o.addend, k, o.src[k] * o.saved[gate ? b : k]);
}

/* A gate's gradient: src K×P×Q times saved K×P×Q, summed over pixels → dst K×1×1 */
IMAGE_KERNEL(multiply_sum) {
    const i64 pixels = out_pixels(g);
    EACH_PLANE(b) put(o.dst, o.addend, b, total(o.src + b * plane(pixels), o.saved + b * plane(pixels), pixels));
}

/* src C×H×W, times this image's factor `slot` → dst C×H×W. It is its own backward pass. */
IMAGE_KERNEL(drop_path) {
    const float factor = ((const float *)o.batch->factors.data)[o.image * o.batch->factors.count + i->slot];
    EACH_PLANE(b) EACH_PIXEL(k, b) put(o.dst, o.addend, k, o.src[k] * factor);
}

/* The gradients of LANES weights under `tap` → this image's probes, from LANES·`slot` on.
 * They are the plane of src K×P×Q that has channel `out_first`, or if `channels` is 1 that channel alone,
 * against the plane of saved C×H×W that has `in_first`, or against ones if that is negative. */
IMAGE_KERNEL(probe) {
    const vec *slope = o.src + i->out_first / LANES * plane(out_pixels(g));
    const vec *input = o.saved ? o.saved + i->in_first / LANES * plane(in_pixels(g)) : NULL;
    const i64 top = i->tap / g->kernel_w * g->dilation - g->pad_h, left = i->tap % g->kernel_w * g->dilation - g->pad_w;
    vec sum = input ? splat(0) : total(slope, NULL, out_pixels(g));
    for (i64 p = 0, y = top; input && p < g->out_height; p++, y += g->stride_h) {
        vec row = {0};
        for (i64 q = 0, x = left; q < g->out_width; q++, x += g->stride_w, slope++)
            if (y >= 0 && y < g->in_height && x >= 0 && x < g->in_width)
                row += input[y * g->in_width + x] *
                       (i->channels == 1 ? splat(((const float *)slope)[i->out_first % LANES]) : *slope);
        sum += row;
    }
    *(loose_vec *)((float *)o.batch->probes.data + o.image * o.batch->probes.count + i->slot * LANES) += sum;
}
