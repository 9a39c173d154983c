/* Convolves with oneDNN, a slab of a few images at a time. A task packs its slab, convolves it and
 * unpacks the result while all of that is in its own cache, so changing layouts costs little time
 * and no memory that grows with the batch. We add up the weight's gradient in a fixed order. */
#include "backends/cpu/device/parallel.h"
#include "backends/cpu/onednn/bands.h"
#include "backends/cpu/onednn/primitives.h"
#include "neap/context.h"

#include <dnnl_debug.h>

enum { SLAB_FLOATS = 1 << 16, LEAST_SLABS = 4, SCRATCH_ALIGNMENT = 64, MOST_ARGUMENTS = 5 };

/* Slabs are equal, so that one primitive serves, and there are enough for several threads. */
static int64_t images_per_slab(const struct convolution_shape *shape) {
    int64_t image = operand_floats(shape, OPERAND_X) + operand_floats(shape, OPERAND_Y);
    /* Every slab goes through all of the weight, which should not be the larger part. */
    int64_t images = most(SLAB_FLOATS, 2 * operand_floats(shape, OPERAND_WEIGHT)) / image;
    for (images = least(images, shape->batch); images > 1; images--) {
        int64_t slabs = shape->batch / images;
        if (shape->batch % images == 0 && slabs >= LEAST_SLABS &&
            (slabs % 2 == 0 || slabs >= (int64_t)4 * LEAST_SLABS))
            return images;
    }
    return 1;
}

/* A slab is some whole images, or one band. */
static struct bands cut_up(const struct convolution_shape *shape) {
    if (shape->batch < LEAST_SLABS)
        return plan_bands(shape, SLAB_FLOATS);
    struct bands whole = {.shape = *shape, .per_image = 1};
    whole.shape.batch = images_per_slab(shape);
    return whole;
}

static struct problem problem_of(const struct convolution *job) {
    return (struct problem){cut_up(job->shape).shape, (int32_t)job->result, job->bias != NULL};
}

/* Scratch holds the weight that all tasks share, each part's sums for the weight's gradient, and
 * then each task's own buffers. */
struct slabs {
    const struct convolution *job;
    const struct primitives *primitives;
    struct bands bands;
    int64_t count;
    int parity; /* of the bands to take, while neighbours would add to the same rows; or else -1 */
    int tasks, parts;
    int64_t shared_bytes, task_bytes, sums_at, sums_bytes;
    int64_t packed_at[OPERAND_COUNT], band_at, scratchpad_at; /* within a task's bytes */
    char *scratch;
    dnnl_status_t *statuses; /* one for each task */
};

static int64_t take(int64_t *used, size_t bytes) {
    int64_t at = *used;
    *used += round_up((int64_t)bytes, SCRATCH_ALIGNMENT);
    return at;
}

static struct slabs plan_slabs(const struct device *device, const struct convolution *job,
                               const struct primitives *primitives) {
    struct slabs slabs = {
        .job = job, .primitives = primitives, .bands = cut_up(job->shape), .parity = -1};
    slabs.count = job->shape->batch / slabs.bands.shape.batch * slabs.bands.per_image;
    slabs.parts = job->result == OPERAND_WEIGHT ? weight_gradient_parts(job->shape, slabs.count)
                                                : workers_for(device, slabs.count);
    slabs.tasks = workers_for(device, slabs.parts);
    int64_t band = most(operand_floats(&slabs.bands.shape, OPERAND_X),
                        operand_floats(&slabs.bands.shape, OPERAND_Y));
    slabs.band_at =
        take(&slabs.task_bytes, slabs.bands.per_image > 1 ? (size_t)band * sizeof(float) : 0);
    const size_t *bytes = primitives->packed_bytes;
    size_t own_weight = job->result == OPERAND_WEIGHT ? bytes[OPERAND_WEIGHT] : 0;
    take(&slabs.shared_bytes, bytes[OPERAND_WEIGHT]);
    slabs.packed_at[OPERAND_X] = take(&slabs.task_bytes, bytes[OPERAND_X]);
    slabs.packed_at[OPERAND_Y] = take(&slabs.task_bytes, bytes[OPERAND_Y]);
    slabs.packed_at[OPERAND_WEIGHT] = take(&slabs.task_bytes, own_weight);
    slabs.sums_bytes = round_up((int64_t)own_weight, SCRATCH_ALIGNMENT);
    slabs.sums_at = take(&slabs.shared_bytes, (size_t)(slabs.parts * slabs.sums_bytes));
    slabs.scratchpad_at = take(&slabs.task_bytes, primitives->scratchpad_bytes);
    return slabs;
}

static float *own_buffer(const struct slabs *slabs, int task, int64_t at) {
    return (void *)(slabs->scratch + slabs->shared_bytes + task * slabs->task_bytes + at);
}

static float *packed(const struct slabs *slabs, int task, enum operand operand) {
    bool is_shared = operand == OPERAND_WEIGHT && slabs->job->result != OPERAND_WEIGHT;
    return is_shared ? (void *)slabs->scratch : own_buffer(slabs, task, slabs->packed_at[operand]);
}

/* A primitive with its arguments. */
struct bound {
    const_dnnl_primitive_t primitive;
    int count;
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS];
};

/* What one thread needs to run primitives. Once `status` is bad, its calls do nothing. */
struct runner {
    const struct slabs *slabs;
    int task, callers_threads;
    dnnl_status_t status;
    dnnl_stream_t stream;
    struct bound convolution, reorders[OPERAND_COUNT];
};

static void bind_argument(struct runner *runner, struct bound *bound, int name, const void *data) {
    const_dnnl_primitive_desc_t description = NULL;
    dnnl_exec_arg_t *argument = &bound->arguments[bound->count++];
    argument->arg = name;
    if (runner->status == dnnl_success)
        runner->status = dnnl_primitive_get_primitive_desc(bound->primitive, &description);
    if (runner->status == dnnl_success)
        runner->status = dnnl_memory_create(
            &argument->memory,
            dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, name),
            runner->slabs->primitives->engine, (void *)data);
}

static void bind_scratchpad(struct runner *runner, struct bound *bound) {
    const struct slabs *slabs = runner->slabs;
    bind_argument(runner, bound, DNNL_ARG_SCRATCHPAD,
                  own_buffer(slabs, runner->task, slabs->scratchpad_at));
}

static void execute(struct runner *runner, const struct bound *bound) {
    if (runner->status == dnnl_success)
        runner->status = dnnl_primitive_execute(bound->primitive, runner->stream, bound->count,
                                                bound->arguments);
    if (runner->status == dnnl_success)
        runner->status = dnnl_stream_wait(runner->stream);
}

/* Packs `plain` into the runner's buffer, or unpacks the result to it. */
static void reorder(struct runner *runner, enum operand operand, float *plain) {
    struct bound *bound = &runner->reorders[operand];
    bool unpacks = operand == runner->slabs->job->result;
    if (!bound->primitive) {
        bound->primitive = runner->slabs->primitives->reorders[operand];
        bind_argument(runner, bound, unpacks ? DNNL_ARG_TO : DNNL_ARG_FROM, plain);
        bind_argument(runner, bound, unpacks ? DNNL_ARG_FROM : DNNL_ARG_TO,
                      packed(runner->slabs, runner->task, operand));
        bind_scratchpad(runner, bound);
    } else if (runner->status == dnnl_success) {
        runner->status = dnnl_memory_set_data_handle(bound->arguments[0].memory, plain);
    }
    execute(runner, bound);
}

static void convolve(struct runner *runner) {
    const struct slabs *slabs = runner->slabs;
    struct bound *bound = &runner->convolution;
    if (!bound->primitive) {
        bound->primitive = slabs->primitives->convolution;
        for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
            bind_argument(runner, bound, argument_of(&slabs->primitives->problem, operand),
                          packed(slabs, runner->task, operand));
        if (slabs->job->bias)
            bind_argument(runner, bound, DNNL_ARG_BIAS, slabs->job->bias);
        bind_scratchpad(runner, bound);
    }
    execute(runner, bound);
}

static struct runner open_runner(const struct slabs *slabs, int task) {
    struct runner runner = {.slabs = slabs, .task = task, .status = slabs->statuses[task]};
    runner.callers_threads = onednn_use_threads(1);
    if (runner.status == dnnl_success)
        runner.status = dnnl_stream_create(&runner.stream, slabs->primitives->engine,
                                           dnnl_stream_default_flags);
    return runner;
}

static void unbind(const struct bound *bound) {
    for (int i = 0; i < bound->count; i++)
        (void)dnnl_memory_destroy(bound->arguments[i].memory);
}

static void close_runner(const struct runner *runner) {
    unbind(&runner->convolution);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        unbind(&runner->reorders[operand]);
    (void)dnnl_stream_destroy(runner->stream);
    onednn_use_threads(runner->callers_threads);
    runner->slabs->statuses[runner->task] = runner->status;
}

static void reorder_slab(struct runner *runner, enum operand operand, int64_t slab) {
    const struct slabs *slabs = runner->slabs;
    const struct bands *bands = &slabs->bands;
    if (bands->per_image == 1) {
        reorder(runner, operand,
                slabs->job->data[operand] +
                    slab * bands->shape.batch * operand_floats(&bands->shape, operand));
        return;
    }
    float *band = own_buffer(slabs, runner->task, slabs->band_at);
    if (operand != slabs->job->result)
        read_band(slabs->job, bands, operand, slab, band);
    reorder(runner, operand, band);
    if (operand == slabs->job->result)
        write_band(slabs->job, bands, operand, slab, band);
}

static int64_t packed_weight_floats(const struct slabs *slabs) {
    return (int64_t)(slabs->primitives->packed_bytes[OPERAND_WEIGHT] / sizeof(float));
}

static float *sums_of(const struct slabs *slabs, int64_t part) {
    return (void *)(slabs->scratch + slabs->sums_at + part * slabs->sums_bytes);
}

static void run_part(struct runner *runner, struct task part) {
    const struct slabs *slabs = runner->slabs;
    enum operand result = slabs->job->result;
    float *sums = sums_of(slabs, part.index);
    memset(sums, 0, (size_t)slabs->sums_bytes);
    struct range share = share_of(part, slabs->count, 1);
    for (int64_t slab = share.first; slab < share.end; slab++) {
        if (slabs->parity >= 0 && slab % slabs->bands.per_image % 2 != slabs->parity)
            continue;
        if (result != OPERAND_X)
            reorder_slab(runner, OPERAND_X, slab);
        if (result != OPERAND_Y)
            reorder_slab(runner, OPERAND_Y, slab);
        convolve(runner);
        if (result == OPERAND_WEIGHT)
            add_floats(sums, packed(slabs, runner->task, result), packed_weight_floats(slabs));
        else
            reorder_slab(runner, result, slab);
    }
}

static void slabs_task(const void *job, struct task task) {
    const struct slabs *slabs = job;
    struct runner runner = open_runner(slabs, task.index);
    struct range parts = share_of(task, slabs->parts, 1);
    for (int64_t part = parts.first; part < parts.end; part++)
        run_part(&runner, (struct task){(int)part, slabs->parts});
    close_runner(&runner);
}

static void reorder_weight(const struct slabs *slabs, float *plain) {
    struct runner runner = open_runner(slabs, 0);
    reorder(&runner, OPERAND_WEIGHT, plain);
    close_runner(&runner);
}

/* The shared weight's buffer is free for the unpacked total, which is no larger. */
static void add_weight_gradient(const struct slabs *slabs) {
    float *total = packed(slabs, 0, OPERAND_WEIGHT), *plain = (void *)slabs->scratch;
    memset(total, 0, slabs->primitives->packed_bytes[OPERAND_WEIGHT]);
    for (int part = 0; part < slabs->parts; part++)
        add_floats(total, sums_of(slabs, part), packed_weight_floats(slabs));
    reorder_weight(slabs, plain);
    add_floats(slabs->job->data[OPERAND_WEIGHT], plain,
               operand_floats(slabs->job->shape, OPERAND_WEIGHT));
}

static dnnl_status_t run_slabs(const struct device *device, struct slabs slabs, void *scratch) {
    dnnl_status_t statuses[NEAP_MAX_THREADS] = {dnnl_success};
    slabs.scratch = scratch;
    slabs.statuses = statuses;
    if (slabs.job->result != OPERAND_WEIGHT)
        reorder_weight(&slabs, slabs.job->data[OPERAND_WEIGHT]);
    if (slabs.job->result == OPERAND_X && slabs.bands.per_image > 1) {
        const struct convolution_shape *shape = slabs.job->shape;
        memset(slabs.job->data[OPERAND_X], 0,
               (size_t)(shape->batch * operand_floats(shape, OPERAND_X)) * sizeof(float));
        for (slabs.parity = 0; slabs.parity < 2; slabs.parity++)
            run_tasks(device, slabs.tasks, slabs_task, &slabs);
    } else {
        run_tasks(device, slabs.tasks, slabs_task, &slabs);
    }
    if (slabs.job->result == OPERAND_WEIGHT)
        add_weight_gradient(&slabs);
    for (int task = 0; task < slabs.tasks; task++)
        if (statuses[task] != dnnl_success)
            return statuses[task];
    return dnnl_success;
}

size_t onednn_convolution_scratch(const struct device *device, const struct convolution *job) {
    struct problem problem = problem_of(job);
    const struct primitives *primitives = primitives_prepare(device, &problem);
    if (!primitives)
        return 0; /* onednn_convolve reports it */
    struct slabs slabs = plan_slabs(device, job, primitives);
    return (size_t)(slabs.shared_bytes + slabs.tasks * slabs.task_bytes);
}

void onednn_convolve(struct device *device, const struct convolution *job, void *scratch) {
    struct problem problem = problem_of(job);
    dnnl_status_t status = dnnl_success;
    const struct primitives *primitives = primitives_find(device, &problem, &status);
    if (primitives)
        status = run_slabs(device, plan_slabs(device, job, primitives), scratch);
    if (!primitives || status != dnnl_success)
        (void)snprintf(device->failure, sizeof device->failure, "oneDNN could not convolve: %s",
                       dnnl_status2str(status));
}
