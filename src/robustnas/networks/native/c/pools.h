/* Pools. A window is cut to the part of it that lies inside the image. */

typedef struct {
    i64 first, length;
} Span;

INLINE Span span(i64 place, i64 in_side, i64 out_side, i64 kernel, i64 stride, i64 pad) {
    const i64 first = kernel ? larger(place * stride - pad, 0) : place * in_side / out_side;
    const i64 end = kernel ? smaller(place * stride - pad + kernel, in_side) : ceiling((place + 1) * in_side, out_side);
    return (Span){first, end - first};
}

/* The window of output vector `k` is `rows` × `columns` from input vector `corner`. Whole 3×3 and 2×2 ones
 * are compiled apart. The tape holds each lane's winning tap as four bit masks. */
INLINE void pool_window(Operands o, i64 k, lane_bits *winners, i64 corner, i64 pitch, const i64 rows, const i64 columns,
                        const int op) {
    const float share = 1.0f / (float)(rows * columns);
    vec result = op == OP_AVERAGE ? splat(0) : op == OP_MAXIMUM ? splat(-INFINITY) : o.src[k];
    ivec winner = {0}, tap = {0};
    if (op == OP_MAXIMUM_BACK)
        UNROLL for (int bit = 0; bit < 4; bit++) winner |= from_bits(winners[bit]) & (1 << bit);
    for (i64 y = 0; y < rows; y++)
        for (i64 at = corner + y * pitch, x = 0; x < columns; x++, at++, tap += 1) {
            if (op == OP_AVERAGE) result += o.src[at];
            if (op == OP_AVERAGE_BACK) o.dst[at] += result * share;
            if (op == OP_MAXIMUM_BACK) o.dst[at] += keep(winner == tap, result);
            if (op == OP_MAXIMUM) {
                const ivec better = (o.src[at] > result) | (o.src[at] != o.src[at]);
                result = choose(better, o.src[at], result), winner = (ivec)choose(better, (vec)tap, (vec)winner);
            }
        }
    if (op == OP_AVERAGE) put(o.dst, o.addend, k, result * share);
    if (op == OP_MAXIMUM) {
        put(o.dst, o.addend, k, result);
        UNROLL for (int bit = 0; bit < 4; bit++) winners[bit] = to_bits((ivec)((uvec)winner << (31 - bit)));
    }
}

INLINE void pool(const Geometry *shapes, Operands o, const int op) {
    const Geometry copy = *shapes, *g = &copy;
    const i64 pitch = g->in_width;
    lane_bits *winners = (lane_bits *)o.tape;
    if (op == OP_AVERAGE_BACK || op == OP_MAXIMUM_BACK) start_from_addend(o, IN_SIZE);
    EACH_PLANE(b)
        for (i64 p = 0, k = b * plane(out_pixels(g)); p < g->out_height; p++) {
            const Span y = span(p, g->in_height, g->out_height, g->kernel_h, g->stride_h, g->pad_h);
            for (i64 q = 0; q < g->out_width; q++, k++) {
                const Span x = span(q, g->in_width, g->out_width, g->kernel_h ? g->kernel_w : 0, g->stride_w, g->pad_w);
                const i64 corner = b * plane(in_pixels(g)) + y.first * pitch + x.first;
                if (y.length == 3 && x.length == 3) pool_window(o, k, winners, corner, pitch, 3, 3, op);
                else if (y.length == 2 && x.length == 2) pool_window(o, k, winners, corner, pitch, 2, 2, op);
                else pool_window(o, k, winners, corner, pitch, y.length, x.length, op);
                if (op == OP_MAXIMUM || op == OP_MAXIMUM_BACK) winners += 4;
            }
        }
}

/* src C×H×W → dst C×P×Q */
IMAGE_KERNEL(average) { pool(g, o, OP_AVERAGE); }
/* gradient src C×P×Q → gradient dst C×H×W */
IMAGE_KERNEL(average_back) { pool(g, o, OP_AVERAGE_BACK); }
/* src C×H×W → dst C×P×Q, and tape of four bits an output value */
IMAGE_KERNEL(maximum) { pool(g, o, OP_MAXIMUM); }
/* gradient src C×P×Q, tape → gradient dst C×H×W */
IMAGE_KERNEL(maximum_back) { pool(g, o, OP_MAXIMUM_BACK); }
