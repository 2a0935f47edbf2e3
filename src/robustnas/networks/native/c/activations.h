/* Activations, each with the BN before it, and BN on the batch's statistics. NaN passes, as in PyTorch. */

typedef struct {
    vec value, slope;
} Activation;

/* Abramowitz and Stegun's 7.1.26 gives the normal distribution's tail within 1e-7. */
INLINE Activation gelu(vec z) {
    const vec bell = exponential(-0.5f * z * z), t = 1 / (1 + 0.231641888f * at_least(-z, z));
    const vec tail =
        bell * t * (0.127414796f + t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702715f))));
    const vec below = choose(z < splat(0), tail, 1 - tail);
    return (Activation){z * below, below + 0.398942280f * z * bell};
}

INLINE Activation activation(vec z, const int function) {
    if (function == FUNCTION_IDENTITY) return (Activation){z, splat(1)};
    if (function == FUNCTION_RELU) return (Activation){at_least(splat(0), z), keep(~(z <= splat(0)), splat(1))};
    if (function == FUNCTION_GELU) return gelu(z);
    const vec s = 1 / (1 + exponential(-z));
    if (function == FUNCTION_SILU) return (Activation){z * s, s + z * s * (1 - s)};
    return (Activation){s, s * (1 - s)};
}

/* Compiles `loop` once for each activation. */
#define FOR_FUNCTION(loop) \
    switch (i->function) { \
    case FUNCTION_IDENTITY: loop(g, o, FUNCTION_IDENTITY); break; \
    case FUNCTION_RELU: loop(g, o, FUNCTION_RELU); break; \
    case FUNCTION_SILU: loop(g, o, FUNCTION_SILU); break; \
    case FUNCTION_GELU: loop(g, o, FUNCTION_GELU); break; \
    case FUNCTION_SIGMOID: loop(g, o, FUNCTION_SIGMOID); break; \
    }
_Static_assert(FUNCTION_COUNT == 5, "FOR_FUNCTION and activation() must know every function");

#define ROW(name) (o.weights + (name) * planes_of(g->out_channels))

typedef struct {
    vec mean, scale, beta;
} Norm;

INLINE Norm norm_of(const Geometry *g, Operands o, i64 b) {
    return o.weights ? (Norm){ROW(MEAN)[b], ROW(SCALE)[b], ROW(BETA)[b]} : (Norm){splat(0), splat(1), splat(0)};
}

INLINE void activate_loop(const Geometry *g, Operands o, const int function) {
    EACH_PLANE(b) {
        const Norm n = norm_of(g, o, b);
        EACH_PIXEL(k, b) put(o.dst, o.addend, k, activation((o.src[k] - n.mean) * n.scale + n.beta, function).value);
    }
}

/* src C×H×W, through the BN in `weights` if there is one, then `function` → dst C×H×W */
IMAGE_KERNEL(activate) { FOR_FUNCTION(activate_loop) }

INLINE void activate_back_loop(const Geometry *g, Operands o, const int function) {
    EACH_PLANE(b) {
        const Norm n = norm_of(g, o, b);
        EACH_PIXEL(k, b) {
            vec slope = n.scale;
            if (function != FUNCTION_IDENTITY) slope *= activation((o.saved[k] - n.mean) * n.scale + n.beta, function).slope;
            put(o.dst, o.addend, k, o.src[k] * slope);
        }
    }
}

/* With fixed statistics: gradient src C×H×W, input saved C×H×W → gradient dst C×H×W */
IMAGE_KERNEL(activate_back) { FOR_FUNCTION(activate_back_loop) }

/* src C×H×W → dst C×H×W, and tape of one bit a value, which is all that a lone ReLU need keep */
IMAGE_KERNEL(relu) {
    lane_bits *bits = (lane_bits *)o.tape;
    EACH_PLANE(b) EACH_PIXEL(k, b) {
        const ivec on = ~(o.src[k] <= splat(0));
        put(o.dst, o.addend, k, keep(on, o.src[k]));
        *bits++ = to_bits(on);
    }
}

/* gradient src C×H×W, tape → gradient dst C×H×W */
IMAGE_KERNEL(relu_back) {
    const lane_bits *bits = (const lane_bits *)o.tape;
    EACH_PLANE(b) EACH_PIXEL(k, b) put(o.dst, o.addend, k, keep(from_bits(*bits++), o.src[k]));
}

/* src C×H×W → tape 2×C: the image's mean, and its sum of squares about that mean, which does not cancel */
IMAGE_KERNEL(moments) {
    const i64 pixels = in_pixels(g);
    EACH_PLANE(b) {
        const vec *x = o.src + b * plane(pixels), mean = total(x, NULL, pixels) / (float)pixels;
        vec squares[4] = {0};
        i64 p = 0;
        for (; p + 4 <= pixels; p += 4)
            UNROLL for (int r = 0; r < 4; r++) squares[r] += (x[p + r] - mean) * (x[p + r] - mean);
        for (; p < pixels; p++) squares[0] += (x[p] - mean) * (x[p] - mean);
        o.tape[2 * b] = mean, o.tape[2 * b + 1] = total(squares, NULL, 4);
    }
}

INLINE void set_statistics(const Geometry *g, Operands o, i64 b, vec mean, vec variance) {
    vec inverse = variance + ROW(EPSILON)[b];
    for (int lane = 0; lane < LANES; lane++) inverse[lane] = 1 / sqrtf(inverse[lane]);
    ROW(MEAN)[b] = mean, ROW(VARIANCE)[b] = variance;
    ROW(INVERSE_STD)[b] = inverse, ROW(SCALE)[b] = inverse * ROW(GAMMA)[b];
}

/* Every image's tape 2×C → the BN's statistics, in `weights` */
IMAGE_KERNEL(merge_moments) {
    const i64 images = o.batch->images, pitch = o.batch->kept_size;
    const float pixels = (float)in_pixels(g);
    EACH_PLANE(b) {
        const vec *sums = o.tape + 2 * b;
        vec mean = {0}, squares = {0};
        for (i64 n = 0; n < images; n++) mean += sums[n * pitch];
        mean /= (float)images;
        for (i64 n = 0; n < images; n++)
            squares += sums[n * pitch + 1] + pixels * (sums[n * pitch] - mean) * (sums[n * pitch] - mean);
        set_statistics(g, o, b, mean, squares / ((float)images * pixels));
    }
}

INLINE void slopes_loop(const Geometry *g, Operands o, const int function) {
    EACH_PLANE(b) {
        const Norm n = norm_of(g, o, b);
        vec plain = {0}, weighted = {0};
        EACH_PIXEL(k, b) {
            const vec centred = o.saved[k] - n.mean;
            vec slope = o.src[k];
            if (function != FUNCTION_IDENTITY) o.dst[k] = slope *= activation(centred * n.scale + n.beta, function).slope;
            plain += slope, weighted += slope * centred;
        }
        o.tape[2 * b] = plain, o.tape[2 * b + 1] = weighted;
    }
}

/* gradient src C×H×W, input saved C×H×W → the gradient before `function`, dst C×H×W (unless that is src),
 * and tape 2×C: the image's share of the gradients of beta and gamma */
IMAGE_KERNEL(slopes) { FOR_FUNCTION(slopes_loop) }

/* Every image's tape 2×C → gradients 2×C, of beta and gamma, and the statistics' slopes in `weights` */
IMAGE_KERNEL(merge_slopes) {
    const i64 images = o.batch->images, pitch = o.batch->kept_size;
    const float count = (float)(images * in_pixels(g));
    EACH_PLANE(b) {
        const vec *sums = o.tape + 2 * b, inverse = ROW(INVERSE_STD)[b];
        vec of_beta = {0}, of_gamma = {0};
        for (i64 n = 0; n < images; n++) of_beta += sums[n * pitch], of_gamma += sums[n * pitch + 1] * inverse;
        o.gradients[b] = of_beta, o.gradients[planes + b] = of_gamma;
        ROW(MEAN_SLOPE)[b] = of_beta / count, ROW(VARIANCE_SLOPE)[b] = of_gamma * inverse / count;
    }
}

/* With the batch's statistics: gradient src C×H×W, input saved C×H×W → gradient dst C×H×W */
IMAGE_KERNEL(norm_back) {
    EACH_PLANE(b) {
        const Norm n = norm_of(g, o, b);
        const vec of_mean = ROW(MEAN_SLOPE)[b], of_variance = ROW(VARIANCE_SLOPE)[b];
        EACH_PIXEL(k, b) put(o.dst, o.addend, k, n.scale * (o.src[k] - of_mean - (o.saved[k] - n.mean) * of_variance));
    }
}
