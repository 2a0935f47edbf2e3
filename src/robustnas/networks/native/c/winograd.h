/* 3×3 convolutions of stride 1 by Winograd's F(4×4, 3×3), in float32 (Lavin and Gray, 2016).
 *
 * A tile of 4×4 results is Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A, for the filter g and the 6×6 pixels d under the tile. Each
 * of the 36 points is one matrix product over tiles and channels, so the whole takes a quarter of dense.h's
 * products. The weights and their gradients are laid out as there, with points in place of taps.
 */

/* The transforms of one row or column. Each reads x[0], x[from] … and writes y[0], y[to] … */

INLINE void by_b_transposed(const vec *x, i64 from, vec *y, i64 to) {
    const vec x0 = x[0], x1 = x[from], x2 = x[2 * from], x3 = x[3 * from], x4 = x[4 * from], x5 = x[5 * from];
    const vec even = x4 - 4 * x2, odd = x3 - 4 * x1, near_even = x4 - x2, near_odd = x3 - x1;
    y[0] = near_even + 4 * (x0 - x2);
    y[to] = even + odd, y[2 * to] = even - odd;
    y[3 * to] = near_even + 2 * near_odd, y[4 * to] = near_even - 2 * near_odd;
    y[5 * to] = x5 - x3 - 4 * near_odd;
}

INLINE void by_a_transposed(const vec *x, i64 from, vec *y, i64 to) {
    const vec sum = x[from] + x[2 * from], difference = x[from] - x[2 * from];
    const vec far_sum = x[3 * from] + x[4 * from], far_difference = x[3 * from] - x[4 * from];
    y[0] = x[0] + sum + far_sum, y[to] = difference + 2 * far_difference;
    y[2 * to] = sum + 4 * far_sum, y[3 * to] = difference + 8 * far_difference + x[5 * from];
}

INLINE void by_a(const vec *x, i64 from, vec *y, i64 to) {
    const vec x0 = x[0], x1 = x[from], x2 = x[2 * from], x3 = x[3 * from];
    const vec even = x0 + x2, odd = x1 + x3, far_even = x0 + 4 * x2, far_odd = x1 + 4 * x3;
    y[0] = x0, y[to] = even + odd, y[2 * to] = even - odd;
    y[3 * to] = far_even + 2 * far_odd, y[4 * to] = far_even - 2 * far_odd, y[5 * to] = x3;
}

INLINE void by_g(const vec *x, i64 from, vec *y, i64 to) {
    const vec x0 = x[0], x1 = x[from], x2 = x[2 * from];
    const vec even = (x0 + x2) * (-1.f / 6), far_even = (x0 + 4 * x2) * (1.f / 24);
    y[0] = x0 * 0.25f, y[to] = even - x1 * (1.f / 6), y[2 * to] = even + x1 * (1.f / 6);
    y[3 * to] = far_even + x1 * (1.f / 12), y[4 * to] = far_even - x1 * (1.f / 12), y[5 * to] = x2;
}

INLINE void by_g_transposed(const vec *x, i64 from, vec *y, i64 to) {
    const vec sum = (x[from] + x[2 * from]) * (-1.f / 6), far_sum = (x[3 * from] + x[4 * from]) * (1.f / 24);
    y[0] = x[0] * 0.25f + sum + far_sum;
    y[to] = (x[2 * from] - x[from]) * (1.f / 6) + (x[3 * from] - x[4 * from]) * (1.f / 12);
    y[2 * to] = sum + 4 * far_sum + x[5 * from];
}

/* y = M·x·Mᵀ, where `by` multiplies by M, which is `outs`×`ins`. The rows of x are `down` apart, and its entries
 * `across`. Those of y follow each other, `to` apart. */
#define ON_BOTH_SIDES(by, ins, outs, x, down, across, y, to) do { \
        vec half[(outs) * (ins)]; \
        UNROLL for (int column = 0; column < (ins); column++) by((x) + column * (across), down, half + column, ins); \
        UNROLL for (int row = 0; row < (outs); row++) by(half + row * (ins), 1, (y) + row * (outs) * (to), to); \
    } while (0)

/* Runs `top` and `left` over the corners of an image's tiles, and counts them in `t`. */
#define EACH_TILE(t) \
    for (i64 top = 0; top < g->out_height; top += TILE) for (i64 left = 0; left < g->out_width; left += TILE, t++)

/* extents.c sizes the scratch memory for this. */
typedef struct {
    i64 tiles, tile_pitch;
    int32_t *from, *to;
    vec *padded;   /* one plane, with zeros around it */
    vec *inputs;   /* tiles × points × channels */
    vec *outputs;  /* of a few planes */
} Tiling;

static KERNEL void copy_to_padded(const Geometry *g, const vec *src, vec *padded) {
    for (i64 y = 0; y < g->in_height; y++) {
        vec *row = padded + (y + 1) * padded_side(g->in_width) + 1;
        _Pragma("GCC unroll 4") for (i64 x = 0; x < g->in_width; x++) row[x] = *src++;
    }
}

/* Bᵀ·d·B for every tile of the group's `operand`. */
static KERNEL Tiling transform_inputs(const Geometry *g, const Frame *f, Operand operand, i64 channels) {
    const i64 planes = planes_of(channels), count = f->images * tiles(g), down = padded_side(g->in_width);
    const i64 padded_size = padded_side(g->in_height) * down, pitch = plane(POINTS * planes);
    const Scratch tables = carve(f->scratch, count);
    vec *padded = memset(tables.staged, 0, padded_size * sizeof(vec));
    const Tiling s = {count, pitch, tables.from, tables.to, padded, padded + padded_size, padded + padded_size + count * pitch};
    tabulate(s.from, 1, count, 0, 0, pitch * LANES);
    for (i64 n = 0; n < f->images; n++)
        for (i64 b = 0; b < planes; b++) {
            i64 t = n * tiles(g);
            copy_to_padded(g, locate(f, operand, n) + b * plane(in_pixels(g)), padded);
            EACH_TILE(t) ON_BOTH_SIDES(by_b_transposed, 6, 6, padded + top * down + left, down, 1, s.inputs + t * pitch + b, planes);
        }
    return s;
}

/* Aᵀ·m·A for every tile of one image's plane, whose points m follow each other. */
static KERNEL void transform_outputs(const Geometry *g, const vec *points, vec bias, vec *dst, const vec *addend) {
    const i64 width = g->out_width;
    i64 t = 0;
    EACH_TILE(t) {
        vec tile[TILE * TILE];
        ON_BOTH_SIDES(by_a_transposed, 6, TILE, points + t * POINTS, 6, 1, tile, 1);
        const i64 rows = g->out_height - top, columns = width - left;
        UNROLL for (int y = 0; y < TILE; y++)
            UNROLL for (int x = 0; x < TILE; x++)
                if (y < rows && x < columns) put(dst, addend, (top + y) * width + left + x, tile[y * TILE + x] + bias);
    }
}

/* The group's src, of `ins` channels → dst, of `outs` */
static KERNEL void tiled_product(const Instruction *i, const Frame *f, i64 ins, i64 outs, const vec *weights, const vec *bias) {
    const Geometry *g = &i->geometry;
    const Tiling s = transform_inputs(g, f, i->src, ins);
    Product m = {.from = s.from, .to = s.to, .pixels = s.tiles, .depth = ins, .run = ins, .weight_pitch = POINTS * ins,
                 .dst_pitch = plane(s.tiles * POINTS)};
    tabulate(s.to, 1, s.tiles, 0, 0, POINTS);
    for (i64 b = 0, columns; b < planes_of(outs); b += columns) {
        columns = tile_planes(planes_of(outs) - b);
        for (i64 point = 0; point < POINTS; point++) {
            m.weights = weights + b * m.weight_pitch + point * ins;
            PRODUCTS[0][columns - 1](&m, (const float *)(s.inputs + point * planes_of(ins)), 0, s.outputs + point, NULL);
        }
        for (i64 c = 0; c < columns; c++)
            for (i64 n = 0, k = (b + c) * plane(out_pixels(g)); n < f->images; n++) {
                const vec *addend = locate(f, i->addend, n);
                transform_outputs(g, s.outputs + c * m.dst_pitch + n * tiles(g) * POINTS, bias ? bias[b + c] : splat(0),
                                  locate(f, i->dst, n) + k, addend ? addend + k : NULL);
            }
    }
}

/* src C×H×W → dst K×H×W */
GROUP_KERNEL(winograd) {
    const vec *bias = locate(f, i->weights, 0);
    tiled_product(i, f, g->in_channels, g->out_channels, bias + planes_of(g->out_channels), bias);
}

/* gradient src K×H×W → gradient dst C×H×W. It is a convolution too, with the filters turned round. */
GROUP_KERNEL(winograd_back) {
    const i64 forward_size = planes_of(g->out_channels) * (1 + POINTS * g->in_channels);
    tiled_product(i, f, g->out_channels, g->in_channels, locate(f, i->weights, 0) + forward_size, NULL);
}

/* gradient src K×H×W, input saved C×H×W → added to gradients: the bias's, K, and those of G·g·Gᵀ, K×(36·C) */
GROUP_KERNEL(winograd_weights) {
    const i64 ins = g->in_channels, planes = planes_of(g->out_channels), down = padded_side(g->in_width);
    const Tiling s = transform_inputs(g, f, i->saved, ins);
    const Correlation m = {s.from, s.tiles, POINTS * plane(s.tiles), POINTS * ins};
    vec *bias = locate(f, i->gradients, 0);
    for (i64 b = 0; b < planes; b += 2) {
        for (i64 c = 0; c < smaller(2, planes - b); c++)
            for (i64 n = 0, t = 0; n < f->images; n++) {
                const vec *slopes = locate(f, i->src, n) + (b + c) * plane(out_pixels(g));
                if (i->has_bias) bias[b + c] += total(slopes, NULL, out_pixels(g));
                copy_to_padded(g, slopes, s.padded);
                EACH_TILE(t) ON_BOTH_SIDES(by_a, TILE, 6, s.padded + (top + 1) * down + left + 1, down, 1,
                                           s.outputs + c * m.slope_pitch + t, plane(s.tiles));
            }
        for (i64 point = 0; point < POINTS; point++)
            float_weight_runs(&m, (const float *)(s.inputs + point * planes_of(ins)), s.outputs + point * plane(s.tiles),
                              bias + planes + b * m.out_pitch + point * ins, ins, b + 1 < planes);
    }
}
