/* The way of convolving that takes anything. It unfolds a band of one image into columns, one for
 * each output, and multiplies matrices. */
#include "backends/cpu/vision/unfold.h"

#include "backends/cpu/matmul/blocked.h"
#include "backends/cpu/simd/row.h"
#include "backends/cpu/vision/reach.h"

enum { BAND_REALS = 1 << 16, PACKED_COLUMNS = 4 * TILE_COLUMNS };

static real *data_of(const struct convolution *job, enum operand operand) {
    return (void *)job->data[operand];
}

/* A group's weight is [outputs, depth], and a band's columns are [depth, lines * width]. */
struct unfolding {
    const struct device *device;
    const struct convolution *job;
    int workers, parts;
    int64_t inputs, outputs, depth, lines;
    int64_t column_reals, worker_reals; /* of each worker's scratch */
    int64_t sum_reals;                  /* of each part's, which follow those */
    real *scratch;
};

static struct unfolding plan_unfolding(const struct device *device, const struct convolution *job) {
    const struct convolution_shape *shape = job->shape;
    struct unfolding plan = {.device = device,
                             .job = job,
                             .inputs = shape->in_channels / shape->groups,
                             .outputs = shape->out_channels / shape->groups};
    int64_t width = shape->sliding.axes[SLIDE_WIDTH].out;
    plan.depth = plan.inputs * tap_count(&shape->sliding);
    plan.lines =
        least(shape->sliding.axes[SLIDE_HEIGHT].out, most(1, BAND_REALS / plan.depth / width));
    plan.parts = tasks_for(device, shape->batch,
                           operand_floats(shape, OPERAND_Y) * product_cost(plan.depth));
    plan.column_reals = round_up(plan.depth * plan.lines * width, CACHE_LINE);
    if (job->result == OPERAND_WEIGHT) {
        plan.sum_reals = round_up(operand_floats(shape, OPERAND_WEIGHT), CACHE_LINE);
        plan.parts = weight_gradient_parts(shape, shape->batch);
    }
    plan.workers = workers_for(device, plan.parts);
    const int64_t inner[OPERAND_COUNT] = {plan.outputs, plan.lines * width, plan.depth};
    struct matmul_args product = {.k = inner[job->result],
                                  .a.transposed = job->result == OPERAND_X};
    plan.worker_reals =
        plan.column_reals + TUNED(blocked_bytes)(&product, PACKED_COLUMNS) / (int64_t)sizeof(real);
    return plan;
}

static int64_t sums_offset(const struct unfolding *plan, int part) {
    return plan->workers * plan->worker_reals + part * plan->sum_reals;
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
    real *plane, *row;
    int64_t first;
};

static inline void unfold_run(const void *job, struct run run) {
    const struct transfer *transfer = job;
    real *restrict to = transfer->row + (run.out - transfer->first);
    const real *restrict from = transfer->plane + run.in;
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
    const real *restrict from = transfer->row + (run.out - transfer->first);
    real *restrict to = transfer->plane + run.in;
    if (run.step == 1) {
        add_row(to, from, run.count);
        return;
    }
    for (int64_t i = 0; i < run.count; i++)
        to[i * run.step] += from[i];
}

static struct range overlap(struct range a, struct range b) {
    return (struct range){most(a.first, b.first), least(a.end, b.end)};
}

VECTOR_INLINE void transfer_band(const struct unfolding *plan, const struct band *band,
                                 run_function *visit, real *columns) {
    const struct convolution_shape *shape = plan->job->shape;
    int64_t taps = tap_count(&shape->sliding), plane = in_plane(&shape->sliding);
    real *x = data_of(plan->job, OPERAND_X) +
              (band->example * shape->in_channels + band->group * plan->inputs) * plane;
    for (int64_t tap = 0; tap < taps; tap++) {
        struct reach reach = reach_of(&shape->sliding, tap);
        reach.outs[SLIDE_DEPTH] =
            overlap(reach.outs[SLIDE_DEPTH], (struct range){band->slice, band->slice + 1});
        reach.outs[SLIDE_HEIGHT] = overlap(reach.outs[SLIDE_HEIGHT], band->lines);
        for (int64_t input = 0; input < plan->inputs; input++) {
            real *row = columns + (input * taps + tap) * band->count;
            struct transfer transfer = {x + input * plane, row, band->first};
            for_each_run(&shape->sliding, &reach, visit, &transfer);
        }
    }
}

static void multiply_band(const struct unfolding *plan, const struct band *band,
                          const struct piece *piece, real *columns) {
    const struct convolution *job = plan->job;
    const real *bias = (const void *)job->bias;
    for (int64_t output = 0; bias && output < plan->outputs; output++)
        for (int64_t i = 0; i < band->count; i++)
            ((real *)piece->out)[output * piece->out_stride + i] =
                bias[band->group * plan->outputs + output];
    if (job->result != OPERAND_X)
        transfer_band(plan, band, unfold_run, columns);
    TUNED(blocked)(piece, PACKED_COLUMNS, columns + plan->column_reals);
    if (job->result == OPERAND_X)
        transfer_band(plan, band, fold_run, columns);
}

static void convolve_band(const struct unfolding *plan, const struct band *band, real *scratch) {
    const struct convolution *job = plan->job;
    real *columns = scratch, *sums = plan->scratch + sums_offset(plan, band->part);
    int64_t plane = out_plane(&job->shape->sliding), channel = band->group * plan->outputs;
    const real *weight = data_of(job, OPERAND_WEIGHT) + channel * plan->depth;
    int64_t first = (band->example * job->shape->out_channels + channel) * plane + band->first;
    real *y = data_of(job, OPERAND_Y) + first;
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
                               .out = sums + channel * plan->depth,
                               .out_stride = plan->depth, .accumulate = true};
    /* clang-format on */
    if (job->result != OPERAND_X)
        memset(columns, 0, (size_t)(plan->depth * band->count) * sizeof *columns);
    multiply_band(plan, band, &piece, columns);
}

static void convolve_group(const struct unfolding *plan, struct band band, real *scratch) {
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

static void unfolding_task(const void *unfolding, struct task part) {
    const struct unfolding *plan = unfolding;
    real *scratch =
        own_scratch(plan->device, plan->scratch, plan->worker_reals * (int64_t)sizeof(real));
    const struct convolution *job = plan->job;
    memset(plan->scratch + sums_offset(plan, part.index), 0,
           (size_t)plan->sum_reals * sizeof *scratch);
    int64_t image = operand_floats(job->shape, OPERAND_X);
    struct range share = share_of(part, job->shape->batch, 1);
    for (int64_t example = share.first; example < share.end; example++) {
        if (job->result == OPERAND_X)
            memset(data_of(job, OPERAND_X) + example * image, 0, (size_t)image * sizeof(real));
        for (int64_t group = 0; group < job->shape->groups; group++)
            convolve_group(plan,
                           (struct band){.part = part.index, .example = example, .group = group},
                           scratch);
    }
}

size_t TUNED(unfolding_scratch)(const struct device *device, const struct convolution *job) {
    struct unfolding plan = plan_unfolding(device, job);
    return (size_t)sums_offset(&plan, plan.parts) * sizeof(real);
}

void TUNED(unfold)(const struct device *device, const struct convolution *job, void *scratch) {
    struct unfolding plan = plan_unfolding(device, job);
    plan.scratch = scratch;
    run_tasks(device, plan.parts, unfolding_task, &plan);
    for (int part = 0; job->result == OPERAND_WEIGHT && part < plan.parts; part++)
        add_row(data_of(job, OPERAND_WEIGHT), plan.scratch + sums_offset(&plan, part),
                operand_floats(job->shape, OPERAND_WEIGHT));
}
