/* All the kernels, for one instruction set. The including file defines LANES and names the table, KERNELS. */
#include "vectors.h"

#include "frame.h"

#include "activations.h"
#include "dense.h"
#include "depthwise.h"
#include "moving.h"
#include "muon.h"
#include "pools.h"
#include "winograd.h"

#include "packing.h"

/* Each instruction has one of the two. */
static const struct {
    void (*of_image)(const Instruction *, const Geometry *, Operands);
    void (*of_group)(const Instruction *, const Geometry *, const Frame *);
} TABLE[] = {
    [OP_READ] = {read_port},
    [OP_WRITE] = {write_port},
    [OP_ZERO] = {zero},
    [OP_COPY] = {copy_channels},
    [OP_ADD] = {add},
    [OP_MULTIPLY] = {multiply},
    [OP_MULTIPLY_SUM] = {multiply_sum},
    [OP_DROP_PATH] = {drop_path},
    [OP_RELU] = {relu},
    [OP_RELU_BACK] = {relu_back},
    [OP_ACTIVATE] = {activate},
    [OP_ACTIVATE_BACK] = {activate_back},
    [OP_MOMENTS] = {moments},
    [OP_MERGE_MOMENTS] = {merge_moments},
    [OP_SLOPES] = {slopes},
    [OP_MERGE_SLOPES] = {merge_slopes},
    [OP_NORM_BACK] = {norm_back},
    [OP_CONV] = {.of_group = conv},
    [OP_CONV_BACK] = {.of_group = conv_back},
    [OP_CONV_WEIGHTS] = {.of_group = conv_weights},
    [OP_WINOGRAD] = {.of_group = winograd},
    [OP_WINOGRAD_BACK] = {.of_group = winograd_back},
    [OP_WINOGRAD_WEIGHTS] = {.of_group = winograd_weights},
    [OP_DEPTHWISE] = {depthwise},
    [OP_DEPTHWISE_BACK] = {depthwise_back},
    [OP_DEPTHWISE_WEIGHTS] = {depthwise_weights},
    [OP_AVERAGE] = {average},
    [OP_AVERAGE_BACK] = {average_back},
    [OP_MAXIMUM] = {maximum},
    [OP_MAXIMUM_BACK] = {maximum_back},
    [OP_PROBE] = {probe},
};
_Static_assert(OP_COUNT == 31, "A new instruction needs a kernel in this table, and its extents in extents.c");

static KERNEL Frame frame_of(const Batch *batch, i64 share, i64 first_image, i64 images) {
    return (Frame){
        .batch = batch, .first_image = first_image, .images = images,
        .scratch = (vec *)batch->scratch.data + share * batch->scratch_size,
        .start = {[SPACE_LOCAL] = (vec *)batch->local.data + share * batch->largest_group * batch->local_size,
                  [SPACE_KEPT] = (vec *)batch->kept.data + first_image * batch->kept_size,
                  [SPACE_WEIGHTS] = batch->weights.data,
                  [SPACE_GRADIENTS] = (vec *)batch->gradients.data + share * batch->gradient_size},
        .pitch = {[SPACE_LOCAL] = batch->local_size, [SPACE_KEPT] = batch->kept_size},
    };
}

static KERNEL void execute(const Instruction *i, const Frame *f) {
    if (TABLE[i->op].of_group) TABLE[i->op].of_group(i, &i->geometry, f);
    else for (i64 n = 0; n < f->images; n++)
        TABLE[i->op].of_image(i, &i->geometry, (Operands){
            .src = locate(f, i->src, n), .addend = locate(f, i->addend, n), .saved = locate(f, i->saved, n),
            .dst = locate(f, i->dst, n), .tape = locate(f, i->tape, n), .weights = locate(f, i->weights, n),
            .gradients = locate(f, i->gradients, n), .scratch = f->scratch, .batch = f->batch,
            .image = f->first_image + n,
        });
}

/* A group goes through all the instructions before the next one starts, so its tensors stay in cache. */
static KERNEL void run_share(const Batch *batch, const Instruction *first, const Instruction *end, i64 share) {
    const i64 stop = (share + 1) * batch->images / batch->shares;
    for (i64 image = share * batch->images / batch->shares; image < stop; image += first->group) {
        const Frame frame = frame_of(batch, share, image, smaller(first->group, stop - image));
        for (const Instruction *i = first; i < end; i++) execute(i, &frame);
    }
}

static KERNEL void merge(const Batch *batch, const Instruction *i) {
    const Frame frame = frame_of(batch, 0, 0, smaller(batch->images, 1));
    execute(i, &frame);
}

const Kernels KERNELS = {LANES, run_share, merge, pack_layer, unpack_layer, muon_step};
