/* How much memory each kernel touches. Nothing runs until all of it is known to lie inside its buffers. */
#include "abi.h"

/* Vectors needed of each operand, or 0 if it is unused. `addend` is optional, and shaped like `dst`. */
typedef struct {
    i64 src, dst, saved, tape, weights, gradients, scratch;
} Extents;

static int same_pixels(const Geometry *g) { return g->in_height == g->out_height && g->in_width == g->out_width; }
static int same_channels(const Geometry *g) { return g->in_channels == g->out_channels; }
static int within(i64 first, i64 count, i64 total) { return first >= 0 && count >= 0 && first <= total - count; }

static int has_shapes(const Geometry *g) {
    return g->in_channels > 0 && g->in_height > 0 && g->in_width > 0 && g->out_channels > 0 && g->out_height > 0 &&
           g->out_width > 0 && g->stride_h > 0 && g->stride_w > 0 && g->dilation > 0;
}

static int is_port(const Geometry *g) {
    const int plain = same_pixels(g) && g->pad_h == 0;
    return g->out_channels == g->in_channels * g->kernel_h && g->out_width == g->in_width && (g->kernel_h > 1 || plain);
}

static int is_dense(const Geometry *g) {
    return g->kernel_h > 0 && g->kernel_w > 0 && g->dilation == 1 && g->pad_h >= -1 && g->pad_w >= -1;
}

static int is_winograd(const Geometry *g) {
    return same_pixels(g) && g->kernel_h == 3 && g->kernel_w == 3 && g->stride_h == 1 && g->stride_w == 1 &&
           g->pad_h == 1 && g->pad_w == 1 && g->dilation == 1;
}

static int is_depthwise(const Geometry *g) {
    const i64 stride = g->stride_w, pad = g->dilation * (g->kernel_w / 2);
    return same_channels(g) && g->kernel_h == g->kernel_w && g->kernel_w % 2 == 1 && g->stride_h == stride &&
           stride <= 2 && g->pad_h == pad && g->pad_w == pad && g->out_height == ceiling(g->in_height, stride) &&
           g->out_width == ceiling(g->in_width, stride);
}

/* Every window holds at least one pixel. */
static int is_pool(const Geometry *g) {
    return same_channels(g) && g->dilation == 1 && within(g->pad_h, 1, g->kernel_h) &&
           within(g->pad_w, 1, g->kernel_w) && (g->out_height - 1) * g->stride_h - g->pad_h < g->in_height &&
           (g->out_width - 1) * g->stride_w - g->pad_w < g->in_width;
}

static i64 packed_size(const Geometry *g, i64 packing, i64 lanes, i64 low) {
    const i64 ins = ceiling(g->in_channels, lanes), outs = ceiling(g->out_channels, lanes);
    if (packing == PACKING_NORM) return NORM_ROWS * outs;
    if (packing == PACKING_DEPTHWISE) return outs * (1 + 2 * taps(g));
    if (packing == PACKING_WINOGRAD) return outs + POINTS * (outs * g->in_channels + ins * g->out_channels);
    return outs + taps(g) * (outs * words(g->in_channels, low) + ins * words(g->out_channels, low));
}

static i64 gradient_size(const Geometry *g, i64 packing, i64 lanes) {
    if (packing == PACKING_WINOGRAD) return ceiling(g->out_channels, lanes) * (1 + POINTS * g->in_channels);
    const i64 each = packing == PACKING_NORM ? 1 : taps(g) * (packing == PACKING_DENSE ? g->in_channels : 1);
    return ceiling(g->out_channels, lanes) * (1 + each);
}

/* As dense.h carves it: two tables of pixels, then padded images, then room for a tile or a strip to overhang. */
static i64 dense_scratch(const Geometry *g, i64 table, Padding padding, i64 words_a_pixel, i64 images, i64 lanes) {
    const i64 staged = images * padding.rows * padding.columns * words_a_pixel;
    return 2 * ceiling(table + TALLEST_TILE, lanes) + ceiling(staged + strip_overhang(g->stride_w * words_a_pixel), lanes);
}

/* As winograd.h carves it: two tables of tiles, a padded plane, the inputs' points, and three planes of outputs'. */
static i64 winograd_scratch(const Geometry *g, i64 channels, i64 images, i64 lanes) {
    const i64 count = images * tiles(g), padded = padded_side(g->in_height) * padded_side(g->in_width);
    return 2 * ceiling(count + TALLEST_TILE, lanes) + padded + count * plane(POINTS * ceiling(channels, lanes)) +
           3 * POINTS * (count + 1);
}

/* False if the kernel does not handle this geometry. */
static int measure(const Instruction *i, i64 lanes, i64 low, Extents *e) {
    const Geometry *g = &i->geometry;
    if (!has_shapes(g) || !within(i->op, 1, OP_COUNT) || !within(i->function, 1, FUNCTION_COUNT)) return 0;
    const i64 planes = ceiling(g->out_channels, lanes), out = planes * plane(out_pixels(g));
    const i64 in = ceiling(g->in_channels, lanes) * plane(in_pixels(g));
    const i64 bits = ceiling(planes * out_pixels(g), 32), norm = NORM_ROWS * planes, pairs = words(i->group, low);
    const i64 padded_plane = (g->in_height + 2 * g->pad_h) * depthwise_pitch(g);
    const int elementwise = same_channels(g) && same_pixels(g), adaptive = same_channels(g) && !g->kernel_h;
    const int gated = same_channels(g) && (same_pixels(g) || in_pixels(g) == 1);
    const i64 optional_norm = i->weights.space == SPACE_ABSENT ? 0 : norm;

#define NEEDS(condition, ...) *e = (Extents){__VA_ARGS__}; return condition
    switch ((Op)i->op) {
    case OP_READ: NEEDS(is_port(g), .dst = out);
    case OP_WRITE: NEEDS(is_port(g), .src = out);
    case OP_ZERO: NEEDS(elementwise, .dst = out);
    case OP_COPY:
        NEEDS(same_pixels(g) && within(i->in_first, i->channels, g->in_channels) &&
              within(i->out_first, i->channels, g->out_channels), .src = in, .dst = out);
    case OP_ADD: NEEDS(elementwise && i->addend.space != SPACE_ABSENT, .src = in, .dst = out);
    case OP_DROP_PATH: NEEDS(elementwise, .src = in, .dst = out);
    case OP_MULTIPLY: NEEDS(gated, .src = out, .saved = in, .dst = out);
    case OP_MULTIPLY_SUM: NEEDS(same_channels(g) && in_pixels(g) == 1, .src = out, .saved = out, .dst = in);
    case OP_RELU: case OP_RELU_BACK: NEEDS(elementwise, .src = in, .dst = out, .tape = bits);
    case OP_ACTIVATE: NEEDS(elementwise, .src = in, .dst = out, .weights = optional_norm);
    case OP_ACTIVATE_BACK:
        NEEDS(elementwise, .src = out, .dst = in, .weights = optional_norm,
              .saved = i->function == FUNCTION_IDENTITY ? 0 : in);
    case OP_MOMENTS: NEEDS(elementwise, .src = in, .tape = 2 * planes);
    case OP_MERGE_MOMENTS: NEEDS(i->tape.space == SPACE_KEPT, .tape = 2 * planes, .weights = norm);
    case OP_SLOPES:
        NEEDS(elementwise, .src = out, .saved = in, .tape = 2 * planes, .weights = norm,
              .dst = i->function == FUNCTION_IDENTITY ? 0 : in);
    case OP_MERGE_SLOPES:
        NEEDS(i->tape.space == SPACE_KEPT, .tape = 2 * planes, .weights = norm, .gradients = 2 * planes);
    case OP_NORM_BACK: NEEDS(elementwise, .src = out, .saved = in, .dst = in, .weights = norm);
    case OP_CONV:
        NEEDS(is_dense(g), .src = in, .dst = out, .weights = packed_size(g, PACKING_DENSE, lanes, low),
              .scratch = dense_scratch(g, out_pixels(g), input_padding(g), words(g->in_channels, low), i->group, lanes));
    case OP_CONV_BACK:
        NEEDS(is_dense(g), .src = out, .dst = in, .weights = packed_size(g, PACKING_DENSE, lanes, low),
              .scratch = dense_scratch(g, in_pixels(g), gradient_padding(g), words(g->out_channels, low), i->group, lanes));
    case OP_CONV_WEIGHTS:
        NEEDS(is_dense(g), .src = out, .saved = in, .gradients = gradient_size(g, PACKING_DENSE, lanes),
              .scratch = dense_scratch(g, pairs * out_pixels(g), input_padding(g), g->in_channels, pairs, lanes) +
                         planes * plane(pairs * out_pixels(g)));
    case OP_WINOGRAD:
        NEEDS(is_winograd(g), .src = in, .dst = out, .weights = packed_size(g, PACKING_WINOGRAD, lanes, low),
              .scratch = winograd_scratch(g, g->in_channels, i->group, lanes));
    case OP_WINOGRAD_BACK:
        NEEDS(is_winograd(g), .src = out, .dst = in, .weights = packed_size(g, PACKING_WINOGRAD, lanes, low),
              .scratch = winograd_scratch(g, g->out_channels, i->group, lanes));
    case OP_WINOGRAD_WEIGHTS:
        NEEDS(is_winograd(g), .src = out, .saved = in, .gradients = gradient_size(g, PACKING_WINOGRAD, lanes),
              .scratch = winograd_scratch(g, g->in_channels, i->group, lanes));
    case OP_DEPTHWISE:
        NEEDS(is_depthwise(g), .src = in, .dst = out, .weights = packed_size(g, PACKING_DEPTHWISE, lanes, low),
              .scratch = padded_plane);
    case OP_DEPTHWISE_BACK:
        NEEDS(is_depthwise(g), .src = out, .dst = in, .weights = packed_size(g, PACKING_DEPTHWISE, lanes, low),
              .scratch = padded_plane);
    case OP_DEPTHWISE_WEIGHTS:
        NEEDS(is_depthwise(g), .src = out, .saved = in, .gradients = gradient_size(g, PACKING_DEPTHWISE, lanes),
              .scratch = padded_plane);
    case OP_AVERAGE: NEEDS(adaptive || is_pool(g), .src = in, .dst = out);
    case OP_AVERAGE_BACK: NEEDS(adaptive || is_pool(g), .src = out, .dst = in);
    case OP_MAXIMUM: NEEDS(is_pool(g) && taps(g) <= 16, .src = in, .dst = out, .tape = 4 * bits);
    case OP_MAXIMUM_BACK: NEEDS(is_pool(g) && taps(g) <= 16, .src = out, .dst = in, .tape = 4 * bits);
    case OP_PROBE:
        NEEDS(within(i->out_first, 1, g->out_channels) && i->in_first < g->in_channels && g->kernel_w > 0 &&
              within(i->tap, 1, taps(g)), .src = out, .saved = i->in_first < 0 ? 0 : in);
    case OP_COUNT: break;
    }
    return 0;
}

static int holds(const Batch *batch, Operand operand, i64 needed) {
    if (needed == 0) return operand.space == SPACE_ABSENT;
    if (operand.size < needed) return 0;
    switch (operand.space) {
    case SPACE_LOCAL: return within(operand.offset - MARGIN, operand.size, batch->local_size - 2 * MARGIN);
    case SPACE_KEPT: return within(operand.offset - MARGIN, operand.size, batch->kept_size - 2 * MARGIN);
    case SPACE_WEIGHTS: return within(operand.offset, operand.size, batch->weights.count);
    case SPACE_GRADIENTS: return within(operand.offset, operand.size, batch->gradient_size);
    default: return 0;
    }
}

static int optional(Array array, i64 count) { return !array.data || array.count == count; }
static int has(Array array, i64 first, i64 count) { return array.data && within(first, count, array.count); }

/* The PyTorch tensors that an instruction reads or writes. */
static int reaches_arrays(const Batch *batch, const Instruction *i, i64 lanes) {
    const i64 channels = i->geometry.in_channels;
    switch (i->op) {
    case OP_READ: case OP_WRITE:
        return within(i->slot, 1, PORT_COUNT) &&
               has(batch->ports[i->slot], i->in_first, channels * in_pixels(&i->geometry)) &&
               (i->slot == PORT_LOGITS || i->slot == PORT_LOGIT_GRADIENT ||
                (optional(batch->pixel_mean, channels) && optional(batch->pixel_std, channels)));
    case OP_DROP_PATH: return has(batch->factors, i->slot, 1);
    case OP_PROBE: return has(batch->probes, i->slot * lanes, lanes);
    default: return 1;
    }
}

int robustnas_instruction_fits(const Batch *batch, const Instruction *i, i64 lanes) {
    Extents e;
    return within(i->group - 1, 1, batch->largest_group) && measure(i, lanes, batch->low_precision, &e) &&
           holds(batch, i->src, e.src) && holds(batch, i->dst, e.dst) && holds(batch, i->saved, e.saved) &&
           (i->addend.space == SPACE_ABSENT || holds(batch, i->addend, e.dst)) && holds(batch, i->tape, e.tape) &&
           holds(batch, i->weights, e.weights) && holds(batch, i->gradients, e.gradients) &&
           e.scratch <= batch->scratch_size && e.scratch * lanes <= INT32_MAX && e.src * lanes <= INT32_MAX &&
           reaches_arrays(batch, i, lanes);
}

int robustnas_batch_fits(const Batch *b) {
    return b->images >= 0 && b->shares > 0 && b->threads > 0 && b->images * b->kept_size <= b->kept.count &&
           b->shares * b->largest_group * b->local_size <= b->local.count &&
           b->shares * b->scratch_size <= b->scratch.count && b->shares * b->gradient_size <= b->gradients.count &&
           !b->pixel_mean.data == !b->pixel_std.data;
}

int robustnas_source_fits(const Batch *batch, const Source *s, i64 lanes) {
    const Geometry *g = &s->geometry;
    const i64 outs = g->out_channels, ins = s->packing == PACKING_DEPTHWISE ? 1 : g->in_channels;
    if (s->packing == PACKING_WINOGRAD && !is_winograd(g)) return 0;
    if (s->unrolled < 1 || ins % s->unrolled || s->row_stride < 0) return 0;
    const i64 last = (outs - 1) * s->out_stride + (ins / s->unrolled - 1) * s->in_stride +
                     (s->unrolled - 1) * s->row_stride + (taps(g) - 1) * s->tap_stride;
    const int has_filters = s->weight.count == outs * ins * taps(g) && has(s->weight, last, 1) &&
                            s->out_stride >= 0 && s->in_stride >= 0 && s->tap_stride >= 0;
    return within(s->packing, 1, PACKING_COUNT) && has_shapes(g) && (s->packing == PACKING_NORM || has_filters) &&
           s->weights.space == SPACE_WEIGHTS &&
           holds(batch, s->weights, packed_size(g, s->packing, lanes, batch->low_precision)) &&
           (!batch->gradient_size || holds(batch, s->gradients, gradient_size(g, s->packing, lanes))) &&
           optional(s->bias, outs) && optional(s->gamma, outs) && optional(s->beta, outs) && optional(s->mean, outs) &&
           optional(s->variance, outs) && optional(s->batches_tracked, 1) && !s->mean.data == !s->variance.data;
}

i64 robustnas_scratch_size(const Instruction *code, i64 length, i64 lanes, i64 low_precision) {
    i64 size = 0;
    Extents e;
    for (const Instruction *i = code; i < code + length; i++)
        if (measure(i, lanes, low_precision, &e)) size = larger(size, e.scratch);
    return size;
}

/* As muon.h carves it: two tables, the matrix, its transpose or its direction, and four square matrices. */
i64 robustnas_muon_scratch_size(i64 rows, i64 count, i64 lanes) {
    const i64 columns = count / larger(rows, 1), side = smaller(rows, columns), size = matrix_size(rows, columns, lanes);
    return 2 * ceiling(rows + TALLEST_TILE, lanes) + size + larger(size, matrix_size(columns, rows, lanes)) +
           4 * matrix_size(side, side, lanes);
}

int robustnas_filters_fit(const Filters *f, i64 lanes) {
    const i64 count = f->weight.count;
    return f->rows > 0 && count > 0 && count % f->rows == 0 && f->iterations > 0 && has(f->weight, 0, count) &&
           has(f->gradient, 0, count) && has(f->momentum, 0, count) &&
           has(f->scratch, 0, robustnas_muon_scratch_size(f->rows, count, lanes));
}
