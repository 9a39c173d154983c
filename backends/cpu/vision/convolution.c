/* Chooses how to convolve: by Winograd's method or directly where those apply, and then with oneDNN
 * if the work pays for compiling its primitives. The way that takes anything is here. It unfolds a
 * band of one image into columns, one for each output, and multiplies matrices. */
#include "backends/cpu/vision/convolution.h"

#include "backends/cpu/matmul/blocked.h"
#include "backends/cpu/onednn/onednn.h"
#include "backends/cpu/vision/reach.h"
#include "backends/cpu/vision/thin.h"
#include "backends/cpu/vision/winograd.h"

enum { BAND_FLOATS = 1 << 16, PACKED_COLUMNS = 4 * TILE_COLUMNS };

/* In multiply-adds, as in matmul.c. */
enum { SMALL_CONVOLUTION = 1 << 16, MULTIPLY_ADDS_PER_ELEMENT = 32 };

/* oneDNN's generated code addresses an image and the weight with 32-bit byte offsets. */
enum { ONEDNN_MOST_FLOATS = 1 << 28 };

static bool suits_onednn(const struct convolution_shape *shape) {
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        const struct slide *slide = &shape->sliding.axes[axis];
        if (most(slide->stride, most(slide->padding, slide->dilation)) > slide->in)
            return false;
    }
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        if (operand_floats(shape, operand) > ONEDNN_MOST_FLOATS)
            return false;
    return shape->batch * out_plane(&shape->sliding) >=
           SMALL_CONVOLUTION / operand_floats(shape, OPERAND_WEIGHT);
}

/* A group's weight is [outputs, depth], and a band's columns are [depth, lines * width]. */
struct unfolding {
    const struct convolution *job;
    int tasks, parts;
    int64_t inputs, outputs, depth, lines;
    int64_t size;                       /* of an element, in floats */
    int64_t column_floats, task_floats; /* of each task's scratch */
    int64_t sum_floats;                 /* of each part's, which follow those */
    float *scratch;
};

static struct unfolding plan_unfolding(const struct device *device, const struct convolution *job) {
    const struct convolution_shape *shape = job->shape;
    struct unfolding plan = {.job = job,
                             .inputs = shape->in_channels / shape->groups,
                             .outputs = shape->out_channels / shape->groups,
                             .size = job->dtype == NEAP_F64 ? 2 : 1};
    int64_t width = shape->sliding.axes[SLIDE_WIDTH].out;
    plan.depth = plan.inputs * tap_count(&shape->sliding);
    plan.lines =
        least(shape->sliding.axes[SLIDE_HEIGHT].out, most(1, BAND_FLOATS / plan.depth / width));
    plan.tasks = tasks_for(device, shape->batch,
                           operand_floats(shape, OPERAND_Y) *
                               divide_up(plan.depth, MULTIPLY_ADDS_PER_ELEMENT));
    plan.column_floats = round_up(plan.size * plan.depth * plan.lines * width, CACHE_LINE);
    plan.parts = plan.tasks;
    if (job->result == OPERAND_WEIGHT) {
        plan.sum_floats = round_up(plan.size * operand_floats(shape, OPERAND_WEIGHT), CACHE_LINE);
        plan.parts = weight_gradient_parts(shape, shape->batch);
        plan.tasks = (int)least(device->threads, plan.parts);
    }
    const int64_t inner[OPERAND_COUNT] = {plan.outputs, plan.lines * width, plan.depth};
    struct matmul_args product = {.k = inner[job->result],
                                  .a.transposed = job->result == OPERAND_X};
    plan.task_floats = plan.column_floats + TUNED(blocked_floats)(&product, PACKED_COLUMNS);
    return plan;
}

static int64_t sums_offset(const struct unfolding *plan, int part) {
    return plan->tasks * plan->task_floats + part * plan->sum_floats;
}

/* Some lines of one slice of the outputs, for one group of one example. */
struct band {
    int part;
    int64_t example, group, slice;
    struct range lines;
    int64_t first, count; /* the same outputs, within a plane */
};

/* Between one plane of x and one row of the columns, which begins at output `first`. */
struct transfer {
    float *plane, *row;
    int64_t first;
};

static inline void unfold_run(const void *job, struct run run) {
    const struct transfer *transfer = job;
    float *restrict to = transfer->row + (run.out - transfer->first);
    const float *restrict from = transfer->plane + run.in;
    if (run.step == 1) {
        for (int64_t i = 0; i < run.count; i += LANES)
            store_up_to(to + i, load_up_to(from + i, run.count - i), run.count - i);
        return;
    }
    for (int64_t i = 0; i < run.count; i++)
        to[i] = from[i * run.step];
}

static inline void fold_run(const void *job, struct run run) {
    const struct transfer *transfer = job;
    const float *restrict from = transfer->row + (run.out - transfer->first);
    float *restrict to = transfer->plane + run.in;
    if (run.step == 1) {
        add_floats(to, from, run.count);
        return;
    }
    for (int64_t i = 0; i < run.count; i++)
        to[i * run.step] += from[i];
}

static inline void unfold_doubles(const void *job, struct run run) {
    const struct transfer *transfer = job;
    for (int64_t i = 0; i < run.count; i++)
        move_element(NEAP_F64, transfer->row, run.out - transfer->first + i, transfer->plane,
                     run.in + i * run.step);
}

static inline void fold_doubles(const void *job, struct run run) {
    const struct transfer *transfer = job;
    for (int64_t i = 0; i < run.count; i++)
        add_real(NEAP_F64, transfer->plane, run.in + i * run.step,
                 load_real(NEAP_F64, transfer->row, run.out - transfer->first + i));
}

static struct range overlap(struct range a, struct range b) {
    return (struct range){most(a.first, b.first), least(a.end, b.end)};
}

VECTOR_INLINE void transfer_band(const struct unfolding *plan, const struct band *band,
                                 run_function *visit, float *columns) {
    const struct convolution_shape *shape = plan->job->shape;
    int64_t taps = tap_count(&shape->sliding), plane = plan->size * in_plane(&shape->sliding);
    float *x = plan->job->data[OPERAND_X] +
               (band->example * shape->in_channels + band->group * plan->inputs) * plane;
    for (int64_t tap = 0; tap < taps; tap++) {
        struct reach reach = reach_of(&shape->sliding, tap);
        reach.outs[SLIDE_DEPTH] =
            overlap(reach.outs[SLIDE_DEPTH], (struct range){band->slice, band->slice + 1});
        reach.outs[SLIDE_HEIGHT] = overlap(reach.outs[SLIDE_HEIGHT], band->lines);
        for (int64_t input = 0; input < plan->inputs; input++) {
            float *row = columns + (input * taps + tap) * band->count * plan->size;
            struct transfer transfer = {x + input * plane, row, band->first};
            for_each_run(&shape->sliding, &reach, visit, &transfer);
        }
    }
}

VECTOR_INLINE void multiply_band(neap_dtype dtype, const struct unfolding *plan,
                                 const struct band *band, const struct piece *piece,
                                 float *columns) {
    const struct convolution *job = plan->job;
    for (int64_t output = 0; job->bias && output < plan->outputs; output++)
        for (int64_t i = 0; i < band->count; i++)
            move_element(dtype, piece->out, output * piece->out_stride + i, job->bias,
                         band->group * plan->outputs + output);
    if (job->result != OPERAND_X)
        transfer_band(plan, band, dtype == NEAP_F64 ? unfold_doubles : unfold_run, columns);
    if (dtype == NEAP_F64)
        TUNED(blocked_f64)(piece);
    else
        TUNED(blocked_f32)(piece, PACKED_COLUMNS, columns + plan->column_floats);
    if (job->result == OPERAND_X)
        transfer_band(plan, band, dtype == NEAP_F64 ? fold_doubles : fold_run, columns);
}

static void convolve_band(const struct unfolding *plan, const struct band *band, float *scratch) {
    const struct convolution *job = plan->job;
    float *columns = scratch, *sums = plan->scratch + sums_offset(plan, band->part);
    int64_t plane = out_plane(&job->shape->sliding), channel = band->group * plan->outputs;
    const float *weight = job->data[OPERAND_WEIGHT] + channel * plan->depth * plan->size;
    int64_t first = (band->example * job->shape->out_channels + channel) * plane + band->first;
    float *y = job->data[OPERAND_Y] + first * plan->size;
    /* clang-format off */
    struct piece piece = {.m = plan->outputs, .n = band->count, .k = plan->depth,
                          .a = {.data = weight, .leading = plan->depth},
                          .b = {.data = columns, .leading = band->count},
                          .out = y, .out_stride = plane, .accumulate = job->bias != NULL};
    if (job->result == OPERAND_X)
        piece = (struct piece){.m = plan->depth, .n = band->count, .k = plan->outputs,
                               .a = {.data = weight, .leading = plan->depth, .transposed = true},
                               .b = {.data = y, .leading = plane},
                               .out = columns, .out_stride = band->count};
    if (job->result == OPERAND_WEIGHT)
        piece = (struct piece){.m = plan->outputs, .n = plan->depth, .k = band->count,
                               .a = {.data = y, .leading = plane},
                               .b = {.data = columns, .leading = band->count, .transposed = true},
                               .out = sums + channel * plan->depth * plan->size,
                               .out_stride = plan->depth, .accumulate = true};
    /* clang-format on */
    if (job->result != OPERAND_X)
        memset(columns, 0, (size_t)(plan->size * plan->depth * band->count) * sizeof *columns);
    if (job->dtype == NEAP_F64)
        multiply_band(NEAP_F64, plan, band, &piece, columns);
    else
        multiply_band(NEAP_F32, plan, band, &piece, columns);
}

static void convolve_group(const struct unfolding *plan, struct band band, float *scratch) {
    const struct slide *axes = plan->job->shape->sliding.axes;
    int64_t height = axes[SLIDE_HEIGHT].out, width = axes[SLIDE_WIDTH].out;
    for (band.slice = 0; band.slice < axes[SLIDE_DEPTH].out; band.slice++) {
        for (int64_t line = 0; line < height; line += plan->lines) {
            band.lines = (struct range){line, least(height, line + plan->lines)};
            band.first = (band.slice * height + line) * width;
            band.count = (band.lines.end - line) * width;
            convolve_band(plan, &band, scratch);
        }
    }
}

static void convolve_part(const struct unfolding *plan, struct task part, float *scratch) {
    const struct convolution *job = plan->job;
    memset(plan->scratch + sums_offset(plan, part.index), 0,
           (size_t)plan->sum_floats * sizeof *scratch);
    int64_t image = plan->size * operand_floats(job->shape, OPERAND_X);
    struct range share = share_of(part, job->shape->batch, 1);
    for (int64_t example = share.first; example < share.end; example++) {
        if (job->result == OPERAND_X)
            memset(job->data[OPERAND_X] + example * image, 0, (size_t)image * sizeof(float));
        for (int64_t group = 0; group < job->shape->groups; group++)
            convolve_group(plan,
                           (struct band){.part = part.index, .example = example, .group = group},
                           scratch);
    }
}

static void unfolding_task(const void *unfolding, struct task task) {
    const struct unfolding *plan = unfolding;
    struct range parts = share_of(task, plan->parts, 1);
    for (int64_t part = parts.first; part < parts.end; part++)
        convolve_part(plan, (struct task){(int)part, plan->parts},
                      plan->scratch + task.index * plan->task_floats);
}

static struct convolution job_of(const struct convolution_args *args, enum operand result) {
    return (struct convolution){
        .shape = &args->shape,
        .result = result,
        .data = {[OPERAND_X] = result == OPERAND_X ? args->dx : (void *)args->x,
                 [OPERAND_WEIGHT] = result == OPERAND_WEIGHT ? args->dweight : (void *)args->weight,
                 [OPERAND_Y] = result == OPERAND_Y ? args->y : (void *)args->dy},
        .bias = result == OPERAND_Y ? args->bias : NULL,
        .dtype = args->dtype};
}

enum method { WINOGRAD, THIN, ONEDNN, UNFOLDING };

static enum method choose_method(const struct convolution *job) {
    if (job->dtype != NEAP_F32)
        return UNFOLDING;
    if (TUNED(suits_winograd)(job->shape))
        return WINOGRAD;
    if (TUNED(is_thin)(job->shape))
        return THIN;
    return HAVE_ONEDNN && suits_onednn(job->shape) ? ONEDNN : UNFOLDING;
}

static size_t scratch_for(const struct device *device, struct convolution job) {
    switch (choose_method(&job)) {
    case WINOGRAD: return TUNED(winograd_scratch)(device, &job);
    case THIN: return TUNED(thin_scratch)(device, &job);
#if HAVE_ONEDNN
    case ONEDNN: return onednn_convolution_scratch(device, &job);
#endif
    default: break;
    }
    struct unfolding plan = plan_unfolding(device, &job);
    return (size_t)sums_offset(&plan, plan.parts) * sizeof(float);
}

static void unfold(struct device *device, const struct convolution *job, void *scratch) {
    note_provider(device, OWN_KERNELS,
                  job->dtype == NEAP_F32 && suits_onednn(job->shape) ? LACKS_ONEDNN : NULL);
    struct unfolding plan = plan_unfolding(device, job);
    plan.scratch = scratch;
    run_tasks(device, plan.tasks, unfolding_task, &plan);
    int64_t count = job->result == OPERAND_WEIGHT ? operand_floats(job->shape, OPERAND_WEIGHT) : 0;
    for (int part = 0; part < plan.parts; part++) {
        const float *sums = plan.scratch + sums_offset(&plan, part);
        if (job->dtype == NEAP_F32)
            add_floats(job->data[OPERAND_WEIGHT], sums, count);
        for (int64_t i = 0; job->dtype == NEAP_F64 && i < count; i++)
            add_real(NEAP_F64, job->data[OPERAND_WEIGHT], i, load_real(NEAP_F64, sums, i));
    }
}

static void convolve(struct device *device, struct convolution job, void *scratch) {
    switch (choose_method(&job)) {
    case WINOGRAD: TUNED(winograd)(device, &job, scratch); break;
    case THIN: TUNED(convolve_thin)(device, &job, scratch); break;
#if HAVE_ONEDNN
    case ONEDNN:
        note_provider(device, "oneDNN", NULL);
        onednn_convolve(device, &job, scratch);
        break;
#endif
    default: unfold(device, &job, scratch);
    }
}

#define DEFINE_KERNEL(name, result)                                                                \
    size_t TUNED(name##_scratch)(const struct device *device,                                      \
                                 const struct convolution_args *args) {                            \
        return scratch_for(device, job_of(args, result));                                          \
    }                                                                                              \
    void TUNED(name)(struct device * device, const struct convolution_args *args, void *scratch) { \
        convolve(device, job_of(args, result), scratch);                                           \
    }
DEFINE_KERNEL(convolution, OPERAND_Y)
DEFINE_KERNEL(convolution_backward_input, OPERAND_X)
DEFINE_KERNEL(convolution_backward_weight, OPERAND_WEIGHT)
