/* How a kernel finds its operands. */

/* A group of images, in one share's memory. */
typedef struct {
    const Batch *batch;
    i64 first_image, images;
    vec *start[SPACE_COUNT], *scratch;
    i64 pitch[SPACE_COUNT]; /* from one image to the next */
} Frame;

/* One image's operands. The absent ones are NULL. `dst` may be `addend`, and in elementwise kernels `src`. */
typedef struct {
    const vec *src, *addend, *saved;
    vec *dst, *tape, *weights, *gradients, *scratch;
    const Batch *batch;
    i64 image;
} Operands;

INLINE vec *locate(const Frame *f, Operand operand, i64 n) {
    return operand.space == SPACE_ABSENT ? NULL : f->start[operand.space] + n * f->pitch[operand.space] + operand.offset;
}

/* Writes element k of a kernel's result. */
INLINE void put(vec *dst, const vec *addend, i64 k, vec value) { dst[k] = addend ? addend[k] + value : value; }

/* For kernels that add to their result, which is `size` vectors long. */
INLINE void start_from_addend(Operands o, i64 size) {
    if (!o.addend) memset(o.dst, 0, size * sizeof(vec));
    else if (o.addend != o.dst) memcpy(o.dst, o.addend, size * sizeof(vec));
}

/* The sum of `count` vectors, or of their products with others, in four chains to hide the adder's latency. */
INLINE vec total(const vec *a, const vec *times, i64 count) {
    vec sum[4] = {0};
    i64 p = 0;
    for (; p + 4 <= count; p += 4)
        UNROLL for (int r = 0; r < 4; r++) sum[r] += times ? a[p + r] * times[p + r] : a[p + r];
    for (; p < count; p++) sum[0] += times ? a[p] * times[p] : a[p];
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

/* Shapes in the comments are channels×height×width, of one image: C×H×W in and K×P×Q out, for kernels of R×S. */
#define IMAGE_KERNEL(name) static KERNEL void name(const Instruction *i, const Geometry *g, const Operands o)
#define IN_SIZE (planes_of(g->in_channels) * plane(in_pixels(g)))
#define OUT_SIZE (planes_of(g->out_channels) * plane(out_pixels(g)))
/* Runs `k` over the output's pixels in plane `b`. */
#define EACH_PIXEL(k, b) for (i64 k = (b) * plane(out_pixels(g)), end = k + out_pixels(g); k < end; k++)
#define EACH_PLANE(b) for (i64 b = 0, planes = planes_of(g->out_channels); b < planes; b++)
