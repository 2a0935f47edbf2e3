/* Dense convolutions, computed directly from a zero-padded copy of a group of images.
 *
 * The copy is channels-last, so the values under one row of the kernel are one run of words. The weights are
 * the bias, K; the forward matrix, K×(R·S·C); and the backward matrix, C×(R·S·K), with its taps in phases.
 * In low precision a word holds two channels, or for the weights' gradient one channel of two images.
 */

/* Tiles of sums, as rows × planes, that fill the registers: 32 of them with sixteen lanes, and else 16. */
enum { WIDE = LANES == 16 };
enum { ROWS_BY_3 = WIDE ? 8 : 4, ROWS_BY_2 = WIDE ? 8 : 6, ROWS_BY_1 = WIDE ? 12 : 8 };

/* With tiles of two heights, few rows overhang: 16 rows are 6 + 6 + 4, or 8 + 8. */
#define SHORTER(rows) ((rows) * 2 / 3)
INLINE int takes_taller(i64 left, i64 rows) { return left > 2 * SHORTER(rows) || (left > SHORTER(rows) && left <= rows); }

/* extents.c sizes the scratch memory for this. */
typedef struct {
    int32_t *from, *to;
    float *staged;
} Scratch;

INLINE Scratch carve(vec *scratch, i64 table) {
    const i64 size = ceiling(table + TALLEST_TILE, LANES);
    return (Scratch){(int32_t *)scratch, (int32_t *)(scratch + size), (float *)(scratch + 2 * size)};
}

/* start + y·down + x·across, for each pixel. The last one is repeated, for tiles that overhang. */
static KERNEL void tabulate(int32_t *table, i64 height, i64 width, i64 start, i64 down, i64 across) {
    if (down == width * across) width *= height, height = 1;
    for (i64 y = 0; y < height; y++, table += width)
        for (int32_t x = 0, first = start + y * down, step = across; x < width; x++) table[x] = first + x * step;
    for (int r = 0; r < TALLEST_TILE; r++) table[r] = table[-1];
}

enum { FLOATS, CHANNEL_PAIRS, IMAGE_PAIRS };

/* The last plane's stores run over into the next pixel with zeros, so that plane goes first. */
INLINE void stage_image(const vec *a, const vec *b, float *staged, i64 channels, i64 height, i64 width, Padding padding,
                        const int format) {
    const i64 pitch = words(channels, format == CHANNEL_PAIRS);
    for (i64 c = planes_of(channels) - 1; c >= 0; c--) {
        const ivec live = first_lanes(channels - c * LANES);
        for (i64 y = 0, k = c * plane(height * width); y < height; y++) {
            float *to = staged + ((padding.top + y) * padding.columns + padding.left) * pitch +
                        c * words(LANES, format == CHANNEL_PAIRS);
            _Pragma("GCC unroll 4") for (i64 x = 0; x < width; x++, k++, to += pitch) {
                const vec value = keep(live, format == IMAGE_PAIRS ? paired(a[k], b ? b[k] : splat(0)) : a[k]);
                if (format == CHANNEL_PAIRS) store_halves(to, value);
                else *(loose_vec *)to = value;
            }
        }
    }
}

/* Copies the group's `operand`, and returns the words of one image, or pair of images. */
static KERNEL i64 stage(const Frame *f, Operand operand, float *staged, i64 channels, i64 height, i64 width,
                        Padding padding, int format) {
    const i64 size = padding.rows * padding.columns * words(channels, format == CHANNEL_PAIRS);
    for (i64 n = 0; n < f->images; n += format == IMAGE_PAIRS ? 2 : 1, staged += size) {
        const vec *a = locate(f, operand, n), *b = n + 1 < f->images ? locate(f, operand, n + 1) : NULL;
        if (padding.rows > height || padding.columns > width) memset(staged, 0, size * sizeof(float));
        if (format == FLOATS) stage_image(a, b, staged, channels, height, width, padding, FLOATS);
        else if (format == CHANNEL_PAIRS) stage_image(a, b, staged, channels, height, width, padding, CHANNEL_PAIRS);
        else stage_image(a, b, staged, channels, height, width, padding, IMAGE_PAIRS);
    }
    return size;
}

/* A matrix of one row a pixel, times weights. Row p is `depth` words from x[from[p]] on, in runs that are
 * `run` long and `run_pitch` apart. Its result goes to pixel to[p]. Along the image, from[p] grows by `step`. */
typedef struct {
    const float *x;
    const int32_t *from, *to;
    i64 pixels, image_pitch, depth, run, run_pitch, step;
    const vec *weights, *bias;
    i64 planes, weight_pitch, dst_pitch;
} Product;

/* The weights' gradient sums over `terms` pixels of a group: word x[at[t]] times vector slopes[t]. */
typedef struct {
    const int32_t *at;
    i64 terms, slope_pitch, out_pitch;
} Correlation;

#if defined(MATRICES)
#include "matrix_products.h"
#endif

INLINE void product_tile(const Product *m, const float *x, i64 b, i64 p, vec *dst, const vec *addend, const int rows,
                         const int columns, const int low) {
    const i64 weight_pitch = m->weight_pitch, dst_pitch = m->dst_pitch;
    vec sum[TALLEST_TILE][3];
    const float *row[TALLEST_TILE];
    const vec *w = m->weights + b * weight_pitch;
    UNROLL for (int r = 0; r < rows; r++) row[r] = x + m->from[p + r];
    UNROLL for (int c = 0; c < columns; c++) {
        const vec bias = m->bias ? m->bias[b + c] : splat(0);
        UNROLL for (int r = 0; r < rows; r++) sum[r][c] = bias;
    }
    for (i64 left = m->depth, start = 0; left > 0; left -= m->run, start += m->run_pitch)
        _Pragma("GCC unroll 1") for (i64 k = start, end = start + smaller(left, m->run); k < end; k++, w++)
            UNROLL for (int r = 0; r < rows; r++) {
                const vec value = splat(row[r][k]);
                UNROLL for (int c = 0; c < columns; c++)
                    sum[r][c] = add_product(sum[r][c], w[c * weight_pitch], value, low);
            }
    /* Every load comes before any store, since an overhanging tile has its last pixel several times. */
    if (addend)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int c = 0; c < columns; c++) sum[r][c] += addend[(b + c) * dst_pitch + m->to[p + r]];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++) dst[(b + c) * dst_pitch + m->to[p + r]] = sum[r][c];
}

/* Each shape of tile is a function of its own, so that it has all the registers. */
typedef void ProductTiles(const Product *, const float *, i64, vec *, const vec *);
#define PRODUCT_TILES(name, rows, columns, low) \
    static KERNEL void name(const Product *m, const float *x, i64 b, vec *dst, const vec *addend) { \
        const Product copy = *m; /* which no store can change */ \
        i64 p = 0; \
        for (; rows % 3 ? p < copy.pixels : takes_taller(copy.pixels - p, rows); p += rows) \
            product_tile(&copy, x, b, p, dst, addend, rows, columns, low); \
        for (; rows % 3 == 0 && p < copy.pixels; p += SHORTER(rows)) \
            product_tile(&copy, x, b, p, dst, addend, SHORTER(rows), columns, low); \
    }
PRODUCT_TILES(floats_by_1, ROWS_BY_1, 1, 0)
PRODUCT_TILES(floats_by_2, ROWS_BY_2, 2, 0)
PRODUCT_TILES(floats_by_3, ROWS_BY_3, 3, 0)
#if defined(BFLOAT16)
PRODUCT_TILES(pairs_by_1, ROWS_BY_1, 1, 1)
PRODUCT_TILES(pairs_by_2, ROWS_BY_2, 2, 1)
PRODUCT_TILES(pairs_by_3, ROWS_BY_3, 3, 1)
#endif
static ProductTiles *const PRODUCTS[][3] = {
    {floats_by_1, floats_by_2, floats_by_3},
#if defined(BFLOAT16)
    {pairs_by_1, pairs_by_2, pairs_by_3},
#endif
};

INLINE i64 tile_planes(i64 left) { return left == 4 ? 2 : smaller(left, 3); }

/* A few planes' weights serve the whole group while they are in cache. */
static KERNEL void product(const Product *m, const Instruction *i, const Frame *f) {
#if defined(MATRICES)
    if (uses_matrices(f->batch) && product_on_matrices(m, i, f)) return;
#endif
    for (i64 b = 0, columns; b < m->planes; b += columns) {
        columns = tile_planes(m->planes - b);
        for (i64 n = 0; n < f->images; n++)
            PRODUCTS[LOW_PRECISION(f->batch)][columns - 1](m, m->x + n * m->image_pitch, b, locate(f, i->dst, n),
                                                           locate(f, i->addend, n));
    }
}

/* Points `m` at a tensor's own planes if the kernel is one pixel, or else at a padded copy. Returns the words
 * from one pixel to the next. The caller sets the length of runs that span several taps. */
static KERNEL i64 prepare(Product *m, const Instruction *i, const Frame *f, float *staged, i64 channels, i64 height,
                          i64 width, Padding padding) {
    const int low = LOW_PRECISION(f->batch);
    if (!low && taps(&i->geometry) == 1 && padding.rows == height && padding.columns == width) {
        m->x = (const float *)locate(f, i->src, 0), m->image_pitch = f->pitch[i->src.space] * LANES;
        m->run_pitch = plane(height * width) * LANES;
        return LANES;
    }
    m->x = staged, m->image_pitch = stage(f, i->src, staged, channels, height, width, padding, low ? CHANNEL_PAIRS : FLOATS);
    m->run_pitch = padding.columns * words(channels, low);
    return words(channels, low);
}

#define GROUP_KERNEL(name) static KERNEL void name(const Instruction *i, const Geometry *g, const Frame *f)

/* src C×H×W → dst K×P×Q */
GROUP_KERNEL(conv) {
    const Padding padding = input_padding(g);
    const Scratch s = carve(f->scratch, out_pixels(g));
    const i64 planes = planes_of(g->out_channels), depth = taps(g) * words(g->in_channels, LOW_PRECISION(f->batch));
    const vec *bias = locate(f, i->weights, 0);
    Product m = {.from = s.from, .to = s.to, .pixels = out_pixels(g), .depth = depth, .weights = bias + planes,
                 .bias = bias, .planes = planes, .weight_pitch = depth, .dst_pitch = plane(out_pixels(g))};
    const i64 across = prepare(&m, i, f, s.staged, g->in_channels, g->in_height, g->in_width, padding);
    const i64 down = padding.columns * across, start = (padding.top - g->pad_h) * down + (padding.left - g->pad_w) * across;
    m.run = g->kernel_w * across, m.step = g->stride_w * across;
    tabulate(s.from, g->out_height, g->out_width, start, g->stride_h * down, m.step);
    tabulate(s.to, 1, m.pixels, 0, 0, 1);
    product(&m, i, f);
}

/* Along one axis, the input pixels that taps `tap`, `tap` + stride … reach, and where in the padded gradient
 * the window of the first of them starts. */
typedef struct {
    i64 taps, first, count, window;
} Phase;

INLINE Phase phase(i64 tap, i64 side, i64 kernel, i64 stride, i64 pad, i64 margin) {
    const i64 taps = ceiling(kernel - tap, stride), first = ((tap - pad) % stride + stride) % stride;
    return (Phase){taps, first, ceiling(side - first, stride), margin + (first + pad - tap) / stride - (taps - 1)};
}

/* gradient src K×P×Q → gradient dst C×H×W. Each phase of a stride is a convolution of stride 1 with some taps. */
GROUP_KERNEL(conv_back) {
    const int low = LOW_PRECISION(f->batch);
    const Padding padding = gradient_padding(g);
    const Scratch s = carve(f->scratch, in_pixels(g));
    const i64 forward_size = planes_of(g->out_channels) * (1 + taps(g) * words(g->in_channels, low));
    Product m = {.from = s.from, .to = s.to, .weights = locate(f, i->weights, 0) + forward_size,
                 .planes = planes_of(g->in_channels), .weight_pitch = taps(g) * words(g->out_channels, low),
                 .dst_pitch = plane(in_pixels(g))};
    const i64 across = prepare(&m, i, f, s.staged, g->out_channels, g->out_height, g->out_width, padding);
    const i64 down = padding.columns * across;
    m.step = across;
    for (i64 ky = 0; ky < g->stride_h; ky++)
        for (i64 kx = 0; kx < g->stride_w; kx++, m.weights += m.depth) {
            const Phase y = phase(ky, g->in_height, g->kernel_h, g->stride_h, g->pad_h, padding.top);
            const Phase x = phase(kx, g->in_width, g->kernel_w, g->stride_w, g->pad_w, padding.left);
            m.pixels = y.count * x.count, m.run = x.taps * across, m.depth = y.taps * x.taps * words(g->out_channels, low);
            if (!m.pixels) continue;
            tabulate(s.from, y.count, x.count, y.window * down + x.window * across, down, across);
            tabulate(s.to, y.count, x.count, y.first * g->in_width + x.first, g->stride_h * g->in_width, g->stride_w);
            product(&m, i, f);
        }
}

/* `rows` neighbouring words of a run, of which `live` exist, against `columns` planes. */
INLINE void weight_tile(const Correlation *m, const float *x, const vec *slopes, vec *out, i64 live, const int rows,
                        const int columns, const int low) {
    const i64 pitch = m->slope_pitch;
    vec sum[TALLEST_TILE][2];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++) sum[r][c] = splat(0);
    for (i64 t = 0; t < m->terms; t++) {
        const float *pixel = x + m->at[t];
        __asm__("" : "+r"(pixel)); /* or GCC spends a register on each row's address */
        UNROLL for (int r = 0; r < rows; r++) {
            const vec value = splat(pixel[r]);
            UNROLL for (int c = 0; c < columns; c++) sum[r][c] = add_product(sum[r][c], slopes[c * pitch + t], value, low);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++)
            if (r < live) out[c * m->out_pitch + r] += sum[r][c];
}

/* The taller tile is the faster, so it takes all but the end of the run. */
INLINE void weight_run(const Correlation *m, const float *x, const vec *slopes, vec *out, i64 run, const int rows,
                       const int columns, const int low) {
    i64 k = 0;
    for (; takes_taller(run - k, rows); k += rows) weight_tile(m, x + k, slopes, out + k, run - k, rows, columns, low);
    for (; k < run; k += SHORTER(rows)) weight_tile(m, x + k, slopes, out + k, run - k, SHORTER(rows), columns, low);
}

#define WEIGHT_RUNS(name, low) \
    static KERNEL void name(const Correlation *m, const float *x, const vec *slopes, vec *out, i64 run, int two_planes) { \
        if (two_planes) weight_run(m, x, slopes, out, run, WIDE ? 12 : 6, 2, low); \
        else weight_run(m, x, slopes, out, run, 12, 1, low); \
    }
WEIGHT_RUNS(float_weight_runs, 0)
WEIGHT_RUNS(pair_weight_runs, 1)

/* gradient src K×P×Q, input saved C×H×W → added to gradients: the bias's, K, and the filters', K×(R·S·C) */
GROUP_KERNEL(conv_weights) {
    const int low = LOW_PRECISION(f->batch);
    const Padding padding = input_padding(g);
    const i64 planes = planes_of(g->out_channels), pixels = out_pixels(g), terms = words(f->images, low) * pixels;
    const i64 across = g->in_channels, down = padding.columns * across, run = g->kernel_w * across;
    const i64 start = (padding.top - g->pad_h) * down + (padding.left - g->pad_w) * across;
    const Scratch s = carve(f->scratch + planes * plane(terms), terms);
    const i64 image_size = stage(f, i->saved, s.staged, across, g->in_height, g->in_width, padding, low ? IMAGE_PAIRS : FLOATS);
    vec *slopes = f->scratch, *bias = locate(f, i->gradients, 0);

    for (i64 n = 0, t = 0; n < f->images; n += low ? 2 : 1, t += pixels) {
        const vec *a = locate(f, i->src, n), *next = low && n + 1 < f->images ? locate(f, i->src, n + 1) : NULL;
        tabulate(s.from + t, g->out_height, g->out_width, t / pixels * image_size + start, g->stride_h * down,
                 g->stride_w * across);
        for (i64 b = 0; b < planes; b++)
            for (i64 p = 0, k = b * plane(pixels); p < pixels; p++, k++)
                slopes[b * plane(terms) + t + p] = low ? paired(a[k], next ? next[k] : splat(0)) : a[k];
    }
    for (i64 n = 0; i->has_bias && n < f->images; n++)
        for (i64 b = 0; b < planes; b++) bias[b] += total(locate(f, i->src, n) + b * plane(pixels), NULL, pixels);

    const Correlation m = {s.from, terms, plane(terms), g->kernel_h * run};
#if defined(MATRICES)
    if (uses_matrices(f->batch)) {
        memset(s.staged + words(f->images, low) * image_size, 0, strip_overhang(g->stride_w * across) * sizeof(float));
        weights_on_matrices(&m, g, s.staged, down, slopes, bias + planes);
        return;
    }
#endif
    for (i64 b = 0; b < planes; b += 2)
        for (i64 ky = 0; ky < g->kernel_h; ky++) {
            vec *out = bias + planes + b * m.out_pitch + ky * run;
            (low ? pair_weight_runs : float_weight_runs)(&m, s.staged + ky * down, slopes + b * m.slope_pitch, out, run, b + 1 < planes);
        }
}
