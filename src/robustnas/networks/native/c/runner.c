/* The entry points. They check their arguments, choose the instruction set, and share work among threads.
 *
 * Each returns 0, or −1 for a bad Batch, or the number, from 1, of the instruction or layer that it refuses.
 */
#include <pthread.h>
#include <string.h>

#include "abi.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
/* Vanishing gradients would otherwise crawl through denormals. */
static unsigned flush_denormals(void) {
    unsigned control = _mm_getcsr();
    _mm_setcsr(control | 0x8040);
    return control;
}
static void restore_denormals(unsigned control) { _mm_setcsr(control); }
#else
static unsigned flush_denormals(void) { return 0; }
static void restore_denormals(unsigned control) { (void)control; }
#endif

#if defined(CAN_BUILD_AMX)
#include <sys/syscall.h>
#include <unistd.h>
/* The request holds for all threads, and fails where the processor or the kernel lacks AMX. */
static int has_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, MATRIX_REGISTERS = 18 };
    static _Atomic int granted = -1; /* until it is asked for */
    if (granted < 0) granted = syscall(SYS_arch_prctl, REQUEST_PERMISSION, MATRIX_REGISTERS) == 0;
    return granted;
}
#else
static int has_amx(void) { return 0; }
#endif

#if defined(CAN_BUILD_BFLOAT16)
/* Intel's vector units multiply bfloat16 more slowly than float32, so there it pays only with AMX. */
static int has_fast_bfloat16(void) {
    return __builtin_cpu_supports("avx512bf16") && (!__builtin_cpu_is("intel") || has_amx());
}
#elif defined(__x86_64__)
static int has_fast_bfloat16(void) { return 0; }
#endif

static const Kernels *kernels_for(i64 target, i64 low_precision) {
    if (target == TARGET_VECTORS_16 || target == TARGET_MATRICES_16) return &robustnas_vectors_16;
    if (target == TARGET_AMX) return has_amx() ? kernels_for(TARGET_AVX512, low_precision) : NULL;
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NULL;
    if (target == TARGET_AVX512 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        return !low_precision || has_fast_bfloat16() ? &robustnas_avx512 : NULL;
#endif
    return target == TARGET_VECTORS_8 && !low_precision ? &robustnas_vectors_8 : NULL;
}

/* The target's lanes, or 0 if this processor cannot run it. */
i64 robustnas_lanes(i64 target, i64 low_precision) {
    const Kernels *kernels = kernels_for(target, low_precision);
    return kernels ? kernels->lanes : 0;
}

/* Threads */

typedef struct Job {
    void (*run)(const struct Job *, i64 task);
    const Kernels *kernels;
    const Batch *batch;
    const Instruction *first, *end;
    const Source *sources;
    const Filters *filters;
    i64 tasks;
    char *taken;
} Job;

/* Any thread may take any task. In a pass it starts with the share that it had last, which is in its cache. */
static void take_tasks(void *argument) {
    static _Thread_local i64 habit;
    const Job *job = argument;
    const unsigned control = flush_denormals();
    for (i64 k = 0, start = job->first ? habit : 0, done = 0; k < job->tasks; k++) {
        const i64 task = (start + k) % job->tasks;
        if (__atomic_exchange_n(job->taken + task, 1, __ATOMIC_RELAXED)) continue;
        if (!done++ && job->first) habit = task;
        job->run(job, task);
    }
    restore_denormals(control);
}

static void *take_tasks_in_thread(void *job) {
    take_tasks(job);
    return NULL;
}

/* PyTorch's own threads spin for a while after each of its operations, so others would compete with them. */
static void in_parallel(Job job) {
    if (job.tasks == 0) return;
    char taken[job.tasks];
    job.taken = memset(taken, 0, job.tasks);
    const i64 threads = smaller(job.batch->threads, job.tasks);
    if (threads > 1 && job.batch->launcher) {
        job.batch->launcher(take_tasks, &job, (unsigned)job.batch->threads, 0);
        return;
    }
    pthread_t helpers[threads];
    i64 started = 0;
    while (started < threads - 1 && !pthread_create(helpers + started, NULL, take_tasks_in_thread, &job)) started++;
    take_tasks(&job);
    while (started--) pthread_join(helpers[started], NULL);
}

/* Passes */

static void run_share(const Job *job, i64 share) { job->kernels->run_share(job->batch, job->first, job->end, share); }

static void clear_gradients(const Job *job, i64 share) {
    const i64 bytes = job->batch->gradient_size * job->kernels->lanes * sizeof(float);
    memset((char *)job->batch->gradients.data + share * bytes, 0, bytes);
}

/* Every image goes as far as the next merge, which then sums over all of them. */
i64 robustnas_run(const Batch *batch, const Instruction *code, i64 length) {
    const Kernels *kernels = kernels_for(batch->target, batch->low_precision);
    if (!kernels || !robustnas_batch_fits(batch)) return -1;
    for (i64 k = 0; k < length; k++) {
        const int starts = k == 0 || is_merge(code[k - 1].op) || is_merge(code[k].op);
        const int same_group = starts || code[k].group == code[k - 1].group;
        if (!same_group || !robustnas_instruction_fits(batch, code + k, kernels->lanes)) return k + 1;
    }
    Job job = {.run = clear_gradients, .kernels = kernels, .batch = batch, .first = code, .tasks = batch->shares};
    if (batch->gradient_size) in_parallel(job);
    job.run = run_share;
    for (i64 start = 0, end = 0; start < length; start = ++end) {
        while (end < length && !is_merge(code[end].op)) end++;
        job.first = code + start, job.end = code + end;
        if (end > start) in_parallel(job);
        if (end < length) kernels->merge(batch, code + end);
    }
    return 0;
}

/* Weights */

static void pack_layer(const Job *job, i64 layer) { job->kernels->pack(job->batch, job->sources + layer); }
static void unpack_layer(const Job *job, i64 layer) { job->kernels->unpack(job->batch, job->sources + layer); }

/* Moves a BN's running statistics towards the batch's, as PyTorch does. */
static void track_layer(const Job *job, i64 layer) {
    const Source *s = job->sources + layer;
    if (s->packing != PACKING_NORM || !s->mean.data || !s->batches_tracked.data) return;
    const i64 lanes = job->kernels->lanes, row = ceiling(s->geometry.out_channels, lanes) * lanes;
    const i64 seen = ++*(i64 *)s->batches_tracked.data, count = job->batch->images * in_pixels(&s->geometry);
    const float *rows = (const float *)job->batch->weights.data + s->weights.offset * lanes;
    const double share = s->momentum < 0 ? 1.0 / seen : s->momentum, unbiased = (double)count / larger(count - 1, 1);
    float *mean = s->mean.data, *variance = s->variance.data;
    for (i64 c = 0; c < s->geometry.out_channels; c++) {
        mean[c] += share * (rows[MEAN * row + c] - mean[c]);
        variance[c] += share * (rows[VARIANCE * row + c] * unbiased - variance[c]);
    }
}

static i64 for_layers(const Batch *batch, const Source *sources, i64 count, void (*run)(const Job *, i64), int threaded) {
    const Kernels *kernels = kernels_for(batch->target, batch->low_precision);
    if (!kernels || !robustnas_batch_fits(batch)) return -1;
    for (i64 k = 0; k < count; k++)
        if (!robustnas_source_fits(batch, sources + k, kernels->lanes)) return k + 1;
    const Job job = {.run = run, .kernels = kernels, .batch = batch, .sources = sources, .tasks = count};
    if (threaded) in_parallel(job);
    else for (i64 k = 0; k < count; k++) run(&job, k);
    return 0;
}

i64 robustnas_pack(const Batch *batch, const Source *sources, i64 count) {
    return for_layers(batch, sources, count, pack_layer, 1);
}

i64 robustnas_unpack(const Batch *batch, const Source *sources, i64 count) {
    return batch->gradient_size ? for_layers(batch, sources, count, unpack_layer, 1) : -1;
}

/* On one thread, since two layers may share a BN. */
i64 robustnas_track(const Batch *batch, const Source *sources, i64 count) {
    return for_layers(batch, sources, count, track_layer, 0);
}

/* The optimiser */

static void step_filters(const Job *job, i64 bank) { job->kernels->muon_step(job->filters + bank); }

i64 robustnas_muon(const Batch *batch, const Filters *filters, i64 count) {
    const Kernels *kernels = kernels_for(batch->target, 0);
    if (!kernels || batch->threads < 1) return -1;
    for (i64 k = 0; k < count; k++)
        if (!robustnas_filters_fit(filters + k, kernels->lanes)) return k + 1;
    in_parallel((Job){.run = step_filters, .kernels = kernels, .batch = batch, .filters = filters, .tasks = count});
    return 0;
}
