/* The bfloat16 products of dense.h on matrix registers, from the same padded copies and packed weights. */
#include "matrix_registers.h"

/* A register's rows lie evenly in memory. A strip is the 16 rows from word `start` on, and `live` marks those
 * that are pixels, the first being number `first`. The others are padding, and are computed for nothing. */
typedef struct {
    int32_t start, first;
    unsigned live;
} Strip;

#define EACH_LIVE(strip, row, p) \
    for (unsigned rest = (strip).live, p = (strip).first, row; rest && (row = __builtin_ctz(rest), 1); rest &= rest - 1, p++)

/* The strip that starts at pixel *p of a table. It moves *p past its last pixel. */
INLINE Strip next_strip(const int32_t *table, i64 pixels, i64 step, i64 *p) {
    Strip strip = {table[*p], *p, 0};
    for (int row = 0; row < LANES && *p < pixels; row++)
        if (table[*p] == strip.start + row * step) strip.live |= 1u << row, ++*p;
    return strip;
}

/* Sums 0 to 3 are left 4 and 5 by right 6 and 7, as far as there are two of each. */
INLINE void add_products(const void *left, i64 left_gap, i64 left_pitch, const int lefts, const void *right, i64 right_gap,
                         i64 right_pitch, const int rights) {
    LOAD_MATRIX(4, left, left_pitch);
    LOAD_MATRIX(6, right, right_pitch);
    ADD_MATRIX_PRODUCT(0, 4, 6);
    if (rights > 1) {
        LOAD_MATRIX(7, (const float *)right + right_gap, right_pitch);
        ADD_MATRIX_PRODUCT(1, 4, 7);
    }
    if (lefts > 1) {
        LOAD_MATRIX(5, (const float *)left + left_gap, left_pitch);
        ADD_MATRIX_PRODUCT(2, 5, 6);
        if (rights > 1) ADD_MATRIX_PRODUCT(3, 5, 7);
    }
}

INLINE void clear_sums(void) {
    CLEAR_MATRIX(0);
    CLEAR_MATRIX(1);
    CLEAR_MATRIX(2);
    CLEAR_MATRIX(3);
}

INLINE void store_sums(vec sums[2][2][LANES], int lefts, int rights) {
    STORE_MATRIX(0, sums[0][0], LANES);
    if (rights > 1) STORE_MATRIX(1, sums[0][1], LANES);
    if (lefts > 1) STORE_MATRIX(2, sums[1][0], LANES);
    if (lefts > 1 && rights > 1) STORE_MATRIX(3, sums[1][1], LANES);
}

/* A run is taken in pieces of one `depth`. Its last piece starts `overlap` words early, so as to end with the run.
 * If it does, `last` holds that piece's weights for two planes, with zeros for the words already taken. */
enum { MOST_RUNS = 8 };
typedef struct {
    i64 depth, overlap;
    vec last[MOST_RUNS][2][LANES];
} Pieces;

INLINE void copy_last_pieces(const Product *m, i64 b, Pieces *pieces) {
    for (i64 c = 0; c < smaller(m->planes - b, 2); c++)
        for (i64 r = 0; r * m->run < m->depth; r++) {
            const vec *w = m->weights + (b + c) * m->weight_pitch + (r + 1) * m->run - pieces->depth;
            for (i64 k = 0; k < pieces->depth; k++) pieces->last[r][c][k] = k < pieces->overlap ? splat(0) : w[k];
        }
}

/* One or two strips of an image, by one or two planes from b on. */
INLINE void strip_product(const Product *m, const float *x, const Strip *strips, int count, i64 b, const Pieces *pieces,
                          vec *dst, const vec *addend) {
    const int columns = smaller(m->planes - b, 2);
    const i64 gap = strips[count - 1].start - strips[0].start, depth = pieces->depth;
    const vec *w = m->weights + b * m->weight_pitch;
    vec sums[2][2][LANES];
    clear_sums();
    x += strips[0].start;
    for (i64 r = 0; r * m->run < m->depth; r++, x += m->run_pitch, w += m->run) {
        for (i64 k = 0; k + depth <= m->run; k += depth)
            add_products(x + k, gap, m->step, count, w + k, m->weight_pitch * LANES, LANES, columns);
        if (pieces->overlap) add_products(x + m->run - depth, gap, m->step, count, pieces->last[r], LANES * LANES, LANES, columns);
    }
    store_sums(sums, count, columns);
    for (int c = 0; c < columns; c++) {
        const vec bias = m->bias ? m->bias[b + c] : splat(0);
        for (int s = 0; s < count; s++)
            EACH_LIVE(strips[s], row, p) put(dst, addend, (b + c) * m->dst_pitch + m->to[p], sums[s][c][row] + bias);
    }
}

enum { STRIPS = 32 };

INLINE int next_strips(Strip strips[STRIPS], const int32_t *table, i64 pixels, i64 step, i64 *p) {
    int count = 0;
    while (count < STRIPS && *p < pixels) strips[count++] = next_strip(table, pixels, step, p);
    return count;
}

/* False for a product that does not suit them. */
static KERNEL int product_on_matrices(const Product *product, const Instruction *i, const Frame *f) {
    const Product m = *product; /* which no store can change */
    if (m.run < 4 || m.pixels < 4 || m.depth > MOST_RUNS * m.run) return 0;
    Pieces pieces;
    pieces.depth = ceiling(m.run, ceiling(m.run, LANES));
    pieces.overlap = ceiling(m.run, pieces.depth) * pieces.depth - m.run;
    claim_matrices(shapes_for(pieces.depth));
    for (i64 p = 0; p < m.pixels;) {
        Strip strips[STRIPS];
        const int count = next_strips(strips, m.from, m.pixels, m.step, &p);
        for (i64 b = 0; b < m.planes; b += 2) {
            if (pieces.overlap) copy_last_pieces(&m, b, &pieces);
            for (i64 n = 0; n < f->images; n++)
                for (int s = 0; s < count; s += 2)
                    strip_product(&m, m.x + n * m.image_pitch, strips + s, smaller(count - s, 2), b, &pieces,
                                  locate(f, i->dst, n), locate(f, i->addend, n));
        }
    }
    release_matrices();
    return 1;
}

/* A row for each of a plane's channels, with a word for each row of the strip: its slope, or zero. */
INLINE void turn_slopes(const vec *slopes, Strip strip, vec turned[LANES]) {
    vec m[LANES];
    slopes += strip.first;
    UNROLL for (int row = 0; row < LANES; row++) m[row] = strip.live >> row & 1 ? *slopes++ : splat(0);
    transpose(m);
    UNROLL for (int row = 0; row < LANES; row++) turned[row] = m[row];
}

/* Adds the first `count` columns of `sums` to as many vectors. */
INLINE void add_columns(vec *out, const vec sums[LANES], i64 count) {
    vec m[LANES];
    UNROLL for (int row = 0; row < LANES; row++) m[row] = sums[row];
    transpose(m);
    UNROLL for (int k = 0; k < LANES; k++)
        if (k < count) out[k] += m[k];
}

/* Channels × terms, by terms × the words of a run. Rows that are no pixels meet zeros, so they must be finite. */
static KERNEL void weights_on_matrices(const Correlation *m, const Geometry *g, const float *x, i64 down, const vec *slopes, vec *out) {
    const i64 planes = planes_of(g->out_channels), run = g->kernel_w * g->in_channels, step = g->stride_w * g->in_channels;
    claim_matrices(shapes_for(LANES));
    for (i64 t = 0; t < m->terms;) {
        Strip strips[STRIPS];
        const int count = next_strips(strips, m->at, m->terms, step, &t);
        for (i64 b = 0; b < planes; b += 2) {
            const int lefts = smaller(planes - b, 2);
            vec turned[2][STRIPS][LANES], sums[2][2][LANES];
            for (int c = 0; c < lefts; c++)
                for (int s = 0; s < count; s++) turn_slopes(slopes + (b + c) * m->slope_pitch, strips[s], turned[c][s]);
            for (i64 ky = 0; ky < g->kernel_h; ky++)
                for (i64 k = 0; k < run; k += 2 * LANES) {
                    const int rights = run - k > LANES ? 2 : 1;
                    clear_sums();
                    for (int s = 0; s < count; s++)
                        add_products(turned[0][s], STRIPS * LANES * LANES, LANES, lefts, x + strips[s].start + ky * down + k,
                                     LANES, step, rights);
                    store_sums(sums, lefts, rights);
                    for (int c = 0; c < lefts; c++)
                        for (i64 r = 0, word = k; r < rights; r++, word += LANES)
                            add_columns(out + (b + c) * m->out_pitch + ky * run + word, sums[c][r], run - word);
                }
        }
    }
    release_matrices();
}
