/* What training adds to kernels.c: BN on the batch's statistics, and weight gradients.
 *
 * Every image has an arena of its own. A thread takes each of its images from one BN to the next, and
 * there waits for the others. Images are dealt out in a fixed way, so the sums are repeatable.
 */
#include <pthread.h>
#include <sched.h>

#include "kernels.h"

#define EPSILON 1e-5 /* PyTorch's default, which every BN of ours has */

/* A BN's packed weights are these rows, of one vector a plane. training.py reads MEAN and VARIANCE. */
enum { BETA, GAMMA, MEAN = 3, VARIANCE, SCALE, MEAN_SLOPE, TILT };
#define ROW(name) (f->weights + i->weights + (name) * blocks(i->in_channels))
#define PARTIALS(frame) ((vec *)((frame)->tape + i->tape))

typedef struct {
    const Instruction *program;
    i64 length, images, threads;
    i64 arena_size, scratch_size, weight_size, input_size, output_size, tape_size;
    Frame first;
    vec *gradients; /* for each thread, laid out like the weights */
    i64 started, arrived, passed;
} Batch;

/* Σ a and Σ a·(b − centre) over a plane, in two chains each to hide the adder's latency. */
INLINE void plane_sums(const vec *a, vec shift, const vec *b, vec centre, i64 pixels, vec *sums) {
    vec plain[2] = {0}, weighted[2] = {0};
    for (i64 p = 0; p < pixels; p += 2)
        UNROLL for (int r = 0; r < 2; r++)
            if (p + r < pixels) plain[r] += a[p + r] - shift, weighted[r] += (a[p + r] - shift) * (b[p + r] - centre);
    sums[0] = plain[0] + plain[1], sums[1] = weighted[0] + weighted[1];
}

/* One image's mean, and its sum of squares about that mean, which does not cancel. */
static KERNEL void moments(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        const vec *x = f->arena + i->src + b * plane(pixels);
        vec *sums = PARTIALS(f) + 2 * b;
        plane_sums(x, splat(0), x, splat(0), pixels, sums);
        vec mean = sums[0] / splat((float)pixels);
        plane_sums(x, mean, x, mean, pixels, sums);
        sums[0] = mean;
    }
}

static KERNEL void merge_moments(const Instruction *i, Batch *batch) {
    const Frame *f = &batch->first;
    const i64 pitch = batch->tape_size / sizeof(vec);
    const float images = (float)batch->images, pixels = (float)IN_PIXELS;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        const vec *sums = PARTIALS(f) + 2 * b;
        vec mean = {0}, squares = {0};
        for (i64 n = 0; n < batch->images; n++) mean += sums[n * pitch];
        mean /= images;
        for (i64 n = 0; n < batch->images; n++)
            squares += sums[n * pitch + 1] + pixels * (sums[n * pitch] - mean) * (sums[n * pitch] - mean);
        ROW(MEAN)[b] = mean, ROW(VARIANCE)[b] = squares / (images * pixels);
        for (int lane = 0; lane < 8; lane++) ROW(SCALE)[b][lane] = (float)(1 / sqrt(ROW(VARIANCE)[b][lane] + EPSILON));
    }
}

static KERNEL void normalise(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        const vec *x = f->arena + i->src + b * plane(pixels);
        vec *y = f->arena + i->dst + b * plane(pixels);
        vec mean = ROW(MEAN)[b], scale = ROW(SCALE)[b] * ROW(GAMMA)[b], beta = ROW(BETA)[b];
        for (i64 p = 0; p < pixels; p++) y[p] = (x[p] - mean) * scale + beta;
    }
}

/* One image's share of the gradients of beta and gamma. */
static KERNEL void slopes(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        const vec *planes = f->arena + b * plane(pixels);
        plane_sums(planes + i->src, splat(0), planes + i->saved, ROW(MEAN)[b], pixels, PARTIALS(f) + 2 * b);
    }
}

static KERNEL void merge_slopes(const Instruction *i, Batch *batch) {
    const Frame *f = &batch->first;
    const i64 pitch = batch->tape_size / sizeof(vec), planes = blocks(i->in_channels);
    const float count = (float)(batch->images * IN_PIXELS);
    for (i64 b = 0; b < planes; b++) {
        const vec *sums = PARTIALS(f) + 2 * b, scale = ROW(SCALE)[b];
        vec of_beta = {0}, of_gamma = {0};
        for (i64 n = 0; n < batch->images; n++) of_beta += sums[n * pitch], of_gamma += sums[n * pitch + 1] * scale;
        batch->gradients[i->weights + BETA * planes + b] = of_beta;
        batch->gradients[i->weights + GAMMA * planes + b] = of_gamma;
        ROW(MEAN_SLOPE)[b] = of_beta / count, ROW(TILT)[b] = of_gamma * scale / count;
    }
}

static KERNEL void normalise_back(const Instruction *i, Frame *f) {
    i64 pixels = IN_PIXELS;
    for (i64 b = 0; b < blocks(i->in_channels); b++) {
        vec *planes = f->arena + b * plane(pixels), *dst = planes + i->dst;
        const vec *g = planes + i->src, *x = planes + i->saved;
        vec mean = ROW(MEAN)[b], scale = ROW(SCALE)[b] * ROW(GAMMA)[b], slope = ROW(MEAN_SLOPE)[b], tilt = ROW(TILT)[b];
        if (i->accumulate)
            for (i64 p = 0; p < pixels; p++) dst[p] += scale * (g[p] - slope - (x[p] - mean) * tilt);
        else
            for (i64 p = 0; p < pixels; p++) dst[p] = scale * (g[p] - slope - (x[p] - mean) * tilt);
    }
}

/* `rows` input channels against `columns` output planes, for one tap, held in registers. */
INLINE void weight_tile(const Instruction *i, const float *x, const int32_t *at, const vec *g, vec *out, i64 live,
                        const int rows, const int columns) {
    const i64 pixels = OUT_PIXELS, pitch = plane(pixels), depth = TAPS * i->in_channels;
    vec sum[8][3] = {0};
    for (i64 p = 0; p < pixels; p++) {
        const float *pixel = x + at[p] * 8;
        UNROLL for (int r = 0; r < rows; r++) {
            vec value = splat(pixel[r]);
            UNROLL for (int c = 0; c < columns; c++) sum[r][c] += value * g[c * pitch + p];
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++)
            if (r < live) out[c * depth + r] += sum[r][c];
}

static KERNEL void conv_weights(const Instruction *i, Frame *f, vec *gradients) {
    const i64 ins = i->in_channels, planes = blocks(i->out_channels), pixels = OUT_PIXELS;
    vec *input = f->arena + i->saved, *bias = gradients + i->weights, sums[2];
    for (i64 b = 0; b < blocks(ins); b++) input[b * plane(IN_PIXELS) - 1] = splat(0);
    for (i64 b = 0; i->slot && b < planes; b++) { /* `slot` says whether there is a bias */
        const vec *g = f->arena + i->src + b * plane(pixels);
        plane_sums(g, splat(0), g, splat(0), pixels, sums);
        bias[b] += sums[0];
    }
    for (i64 b = 0, columns; b < planes; b += columns) {
        const vec *g = f->arena + i->src + b * plane(pixels);
        columns = planes - b == 4 ? 2 : smaller(planes - b, 3);
        for (i64 c = 0; c < ins; c += columns == 1 ? 8 : 4)
            for (i64 tap = 0; tap < TAPS; tap++) {
                const float *x = (const float *)(input + c / 8 * plane(IN_PIXELS)) + c % 8;
                const int32_t *at = f->windows + i->windows + tap * pixels;
                vec *out = bias + planes + (b * TAPS + tap) * ins + c;
                if (columns == 3) weight_tile(i, x, at, g, out, ins - c, 4, 3);
                else if (columns == 2) weight_tile(i, x, at, g, out, ins - c, 4, 2);
                else weight_tile(i, x, at, g, out, ins - c, 8, 1);
            }
    }
}

/* `side` neighbouring taps of one kernel row. */
INLINE void tap_row(const Instruction *i, const vec *padded, const vec *g, vec *out, const int side) {
    const i64 stride = i->stride_w, dilation = i->dilation, width = i->out_width;
    vec sum[5] = {0};
    for (i64 y = 0; y < i->out_height; y++, g += width) {
        const vec *at = padded + y * stride * padded_width(i);
        for (i64 x = 0; x < width; x++, at += stride)
            UNROLL for (int kx = 0; kx < side; kx++) sum[kx] += g[x] * at[kx * dilation];
    }
    UNROLL for (int kx = 0; kx < side; kx++) out[kx] += sum[kx];
}

static KERNEL void depthwise_weights(const Instruction *i, Frame *f, vec *gradients) {
    const i64 planes = blocks(i->in_channels), side = i->kernel_w;
    memset(f->scratch, 0, (i->in_height + 2 * i->pad_h) * padded_width(i) * sizeof(vec));
    for (i64 b = 0; b < planes; b++) {
        const vec *g = f->arena + i->src + b * plane(OUT_PIXELS);
        pad_plane(i, f->arena + i->saved + b * plane(IN_PIXELS), f->scratch, i->in_height, i->in_width, 1);
        for (i64 ky = 0; ky < side; ky++)
            for (i64 kx = 0, run; kx < side; kx += run) {
                const vec *padded = f->scratch + (ky * padded_width(i) + kx) * i->dilation;
                vec *out = gradients + i->weights + planes + b * TAPS + ky * side + kx;
                run = side - kx >= 5 ? 5 : side - kx >= 3 ? 3 : 1;
                if (run == 5) tap_row(i, padded, g, out, 5);
                else if (run == 3) tap_row(i, padded, g, out, 3);
                else tap_row(i, padded, g, out, 1);
            }
    }
}

static KERNEL void execute(const Instruction *i, Frame *f, vec *gradients) {
    switch (i->op) {
    case MOMENTS: moments(i, f); break;
    case NORMALISE: normalise(i, f); break;
    case SLOPES: slopes(i, f); break;
    case NORMALISE_BACK: normalise_back(i, f); break;
    case CONV_WEIGHTS: conv_weights(i, f, gradients); break;
    case DEPTHWISE_WEIGHTS: depthwise_weights(i, f, gradients); break;
    default: robustnas_execute(i, f);
    }
}

static void wait_past(const i64 *counter, i64 value) {
    while (__atomic_load_n(counter, __ATOMIC_ACQUIRE) == value) sched_yield();
}

/* The last thread to arrive merges the images' sums, and lets the others go on. */
static void meet(const Instruction *i, Batch *batch) {
    i64 passed = __atomic_load_n(&batch->passed, __ATOMIC_ACQUIRE);
    if (__atomic_add_fetch(&batch->arrived, 1, __ATOMIC_ACQ_REL) < batch->threads) {
        wait_past(&batch->passed, passed);
        return;
    }
    (i->op == MERGE_MOMENTS ? merge_moments : merge_slopes)(i, batch);
    batch->arrived = 0;
    __atomic_store_n(&batch->passed, passed + 1, __ATOMIC_RELEASE);
}

typedef struct {
    Batch *batch;
    i64 number;
    pthread_t thread;
} Worker;

static void *work(void *argument) {
    const Worker *worker = argument;
    Batch *batch = worker->batch;
    const Instruction *program = batch->program;
    unsigned control = flush_denormals();
    wait_past(&batch->started, 0);
    for (i64 start = 0, end = 0; start < batch->length; start = ++end) {
        while (end < batch->length && program[end].op != MERGE_MOMENTS && program[end].op != MERGE_SLOPES) end++;
        for (i64 n = worker->number; n < batch->images; n += batch->threads) {
            Frame frame = batch->first;
            frame.arena += n * batch->arena_size, frame.tape += n * batch->tape_size;
            frame.input += n * batch->input_size, frame.output += n * batch->output_size;
            frame.scratch += worker->number * batch->scratch_size;
            for (i64 k = start; k < end; k++)
                execute(program + k, &frame, batch->gradients + worker->number * batch->weight_size);
        }
        if (end < batch->length) meet(program + end, batch);
    }
    restore_denormals(control);
    return NULL;
}

/* Entry points */

/* Threads start here, not in Python, where an interrupt could leave some waiting for the rest. */
void robustnas_run_batch(Batch *batch) {
    Worker workers[batch->threads];
    i64 count = 1;
    for (; count < batch->threads; count++) {
        workers[count] = (Worker){batch, count};
        if (pthread_create(&workers[count].thread, NULL, work, workers + count)) break;
    }
    batch->threads = count;
    __atomic_store_n(&batch->started, 1, __ATOMIC_RELEASE);
    workers[0] = (Worker){batch, 0};
    work(workers);
    while (--count) pthread_join(workers[count].thread, NULL);
}

/* Undoes robustnas_pack's layout, for gradients. Each layer's `weight` and `bias` are written to. */
void robustnas_unpack(const Source *layers, i64 count, const float *packed) {
    for (const Source *s = layers; s < layers + count; s++) {
        i64 ins = s->depthwise ? 1 : s->in_channels, outs = s->out_channels, taps = s->taps;
        const float *bias = packed + s->offset * 8, *forward = bias + (outs + 7) / 8 * 8;
        if (s->bias) memcpy(s->bias, bias, outs * sizeof(float));
        for (i64 o = 0; s->weight && o < outs; o++)
            for (i64 c = 0; c < ins; c++)
                for (i64 tap = 0; tap < taps; tap++)
                    s->weight[(o * ins + c) * taps + tap] = forward[((o / 8 * taps + tap) * ins + c) * 8 + o % 8];
    }
}
