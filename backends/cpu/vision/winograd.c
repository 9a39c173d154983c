/* Convolves by Winograd's method, a block of a few dozen tiles at a time. A block is transformed
 * into a matrix [tiles, channels] for each of the 36 points. The sums over channels are then 36
 * small products, and all of it stays in a core's cache.
 *
 * The input's gradient is the same convolution from y to x, with the window turned round. */
#include "backends/cpu/vision/winograd.h"

#include "backends/cpu/vision/winograd_products.h"

/* The transformed weight is four times the plain one, and each task sums a gradient of that size,
 * which this keeps small. */
enum { MOST_CHANNEL_PAIRS = 128 * 128 };

/* Fewer tiles than this do not pay for transforming the weight. */
enum { LEAST_TILES = 16 };

/* An image up to this size is fetched into the second-level cache ahead of its turn. */
enum { MOST_FETCHED_FLOATS = 1 << 15 };

bool TUNED(suits_winograd)(const struct convolution_shape *shape) {
    const struct slide *axes = shape->sliding.axes;
    int64_t tiles = shape->batch;
    for (int axis = SLIDE_HEIGHT; axis <= SLIDE_WIDTH; axis++) {
        const struct slide *slide = &axes[axis];
        if (slide->taps != WINDOW_SIDE || slide->stride != 1 || slide->dilation != 1 ||
            slide->padding >= WINDOW_SIDE || least(slide->in, slide->out) < OUT_SIDE)
            return false;
        tiles *= divide_up(slide->out, OUT_SIDE);
    }
    return first_library_axis(&shape->sliding) == SLIDE_HEIGHT && shape->groups == 1 &&
           shape->in_channels % GROUP == 0 && shape->out_channels % GROUP == 0 &&
           shape->in_channels * shape->out_channels <= MOST_CHANNEL_PAIRS && tiles >= LEAST_TILES;
}

/* Tiles count across, then down, and on through the batch. */
struct winograd {
    const struct device *device;
    const struct convolution *job;
    struct images in, out;
    int64_t tiles_across, tiles_per_image;
    int workers, parts;
    int64_t weight_floats; /* of one point */
    int64_t worker_floats;
    float *scratch; /* the transformed weight or each part's sums for it, and then tasks' points */
};

static struct images images_of(const struct convolution *job, enum operand operand) {
    const struct convolution_shape *shape = job->shape;
    const struct slide *down = &shape->sliding.axes[SLIDE_HEIGHT];
    const struct slide *across = &shape->sliding.axes[SLIDE_WIDTH];
    if (operand == OPERAND_X)
        return (struct images){job->data[operand], shape->in_channels, down->in, across->in, 0, 0};
    return (struct images){job->data[operand], shape->out_channels, down->out, across->out, 0, 0};
}

static struct winograd make_plan(const struct device *device, const struct convolution *job) {
    bool is_turned = job->result == OPERAND_X;
    struct winograd plan = {.device = device,
                            .job = job,
                            .in = images_of(job, is_turned ? OPERAND_Y : OPERAND_X),
                            .out = images_of(job, is_turned ? OPERAND_X : OPERAND_Y)};
    plan.in.padding_above = (plan.out.height + WINDOW_SIDE - 1 - plan.in.height) / 2;
    plan.in.padding_left = (plan.out.width + WINDOW_SIDE - 1 - plan.in.width) / 2;
    plan.tiles_across = divide_up(plan.out.width, OUT_SIDE);
    plan.tiles_per_image = divide_up(plan.out.height, OUT_SIDE) * plan.tiles_across;
    int64_t tiles = job->shape->batch * plan.tiles_per_image;
    plan.parts = workers_for(device, most(1, tiles / LEAST_TILES));
    plan.parts *= parts_up_to(tiles / plan.parts / TILES_PER_BLOCK / 16);
    if (job->result == OPERAND_WEIGHT) {
        enum { TILES_PER_PART = 128 }; /* which pay for clearing its sums and adding them up */
        plan.parts = parts_up_to(most(tiles / TILES_PER_PART, least(2, tiles / LEAST_TILES)));
    }
    plan.workers = workers_for(device, plan.parts);

    /* Matrices that are a power of two apart would compete for a few sets of the cache. */
    plan.weight_floats = (plan.in.channels * plan.out.channels) | CACHE_LINE;
    int64_t channels = job->result == OPERAND_WEIGHT ? plan.in.channels + plan.out.channels
                                                     : most(plan.in.channels, plan.out.channels);
    plan.worker_floats = channels / GROUP * GROUP_FLOATS;
    return plan;
}

static int64_t weight_offset(const struct winograd *plan, int part) {
    return (plan->job->result == OPERAND_WEIGHT ? part : part > 0) * plan->weight_floats * POINTS;
}

static int64_t points_offset(const struct winograd *plan, int worker) {
    return weight_offset(plan, plan->parts) + worker * plan->worker_floats;
}

/* The longest run of the block's tiles that follows `done` of them. False if none are left. */
static bool find_run(const struct winograd *plan, struct range tiles, int64_t done,
                     struct tile_run *run) {
    int64_t first = tiles.first + done;
    if (first == tiles.end)
        return false;
    int64_t within = first % plan->tiles_per_image, across = within % plan->tiles_across;
    *run = (struct tile_run){
        .image = first / plan->tiles_per_image,
        .line = within / plan->tiles_across * OUT_SIDE,
        .column = across * OUT_SIDE,
        .last_column = plan->out.width - OUT_SIDE,
        .count = least(LONGEST_RUN, least(tiles.end - first, plan->tiles_across - across))};
    return true;
}

/* The part of the next image that is as large as a block. The products fetch it, since they would
 * leave the memory idle, and the hardware cannot follow so many short planes. */
struct fetch {
    const float *data;
    int64_t next, per_point, end;
};

static struct fetch fetch_after(const struct winograd *plan, const struct images *images,
                                struct range tiles) {
    int64_t image = images->channels * images->height * images->width;
    if (image > MOST_FETCHED_FLOATS)
        return (struct fetch){0};
    int64_t first = image + tiles.end * image / plan->tiles_per_image;
    int64_t count = divide_up((tiles.end - tiles.first) * image, plan->tiles_per_image);
    return (struct fetch){images->data, first, divide_up(count, POINTS),
                          least(first + count, plan->job->shape->batch * image)};
}

static void fetch_share(struct fetch *fetch) {
    int64_t end = least(fetch->end, fetch->next + fetch->per_point);
    for (; fetch->next < end; fetch->next += CACHE_LINE)
        __builtin_prefetch(fetch->data + fetch->next, 0, 2);
}

static void multiply_points(const struct winograd *plan, struct range tiles,
                            struct point_product product) {
    struct fetch next_in = fetch_after(plan, &plan->in, tiles);
    struct fetch next_out = fetch_after(plan, &plan->out, tiles);
    product.tiles = tiles.end - tiles.first;
    for (int point = 0; point < POINTS; point++) {
        fetch_share(&next_in);
        fetch_share(&next_out);
        if (plan->job->result == OPERAND_WEIGHT)
            TUNED(correlate_point)(&product);
        else
            TUNED(convolve_point)(&product);
        product.in += SLOT_FLOATS;
        product.out += SLOT_FLOATS;
        product.weight += plan->weight_floats;
    }
}

static void run_block(const struct winograd *plan, struct range tiles, struct point_product first) {
    bool is_for_weight = plan->job->result == OPERAND_WEIGHT;
    struct tile_run run;
    for (int64_t done = 0; find_run(plan, tiles, done, &run); done += run.count) {
        TUNED(inputs_to_points)(&plan->in, &run, first.in + point_offset(done, 0));
        if (is_for_weight)
            TUNED(gradients_to_points)(&plan->out, &run, first.out + point_offset(done, 0));
    }
    multiply_points(plan, tiles, first);
    for (int64_t done = 0; !is_for_weight && find_run(plan, tiles, done, &run); done += run.count) {
        const float *points = first.out + point_offset(done, 0);
        TUNED(points_to_outputs)(&plan->out, &run, points, plan->job->bias);
    }
}

static void blocks_task(const void *winograd, struct task part) {
    const struct winograd *plan = winograd;
    float *points = own_scratch(plan->device, plan->scratch + points_offset(plan, 0),
                                plan->worker_floats * (int64_t)sizeof(float));
    /* The inputs start one slot in, so that each point's product overwrites the last one's. */
    struct point_product first = {.inputs = plan->in.channels,
                                  .outputs = plan->out.channels,
                                  .in = points + SLOT_FLOATS,
                                  .weight = plan->scratch,
                                  .out = points};
    if (plan->job->result == OPERAND_WEIGHT) {
        first.out += point_offset(0, plan->in.channels);
        first.weight += weight_offset(plan, part.index);
        memset(first.weight, 0, (size_t)(POINTS * plan->weight_floats) * sizeof(float));
    }
    /* Whole lines of tiles, since the last two of a line may write the same pixels. */
    struct range share =
        share_of(part, plan->job->shape->batch * plan->tiles_per_image, plan->tiles_across);
    for (int64_t tile = share.first; tile < share.end; tile += TILES_PER_BLOCK)
        run_block(plan, (struct range){tile, least(share.end, tile + TILES_PER_BLOCK)}, first);
}

/* The windows [out channels, taps] that read one input channel. */
static struct rows windows_of(const struct winograd *plan, int64_t input) {
    float *weight = plan->job->data[OPERAND_WEIGHT];
    if (plan->job->result == OPERAND_X)
        return (struct rows){weight + input * plan->out.channels * TAPS, TAPS};
    return (struct rows){weight + input * TAPS, plan->in.channels * TAPS};
}

/* The points of the windows from one input to a group of outputs. */
static struct square weight_points(const struct winograd *plan, int64_t input, int64_t output) {
    int64_t offset = channel_offset(output, plan->in.channels * GROUP) + input * GROUP;
    return points_from(plan->scratch + offset, plan->weight_floats);
}

static void transform_weight_task(const void *winograd, struct task task) {
    const struct winograd *plan = winograd;
    _Alignas(floats) float taps[TAPS][GROUP];
    bool is_turned = plan->job->result == OPERAND_X;
    int64_t step = is_turned ? -GROUP : GROUP;
    struct square window = {taps[is_turned ? TAPS - 1 : 0], WINDOW_SIDE * step, step, WINDOW_SIDE};
    struct range inputs = share_of(task, plan->in.channels, 1);
    for (int64_t output = 0; output < plan->out.channels; output += GROUP) {
        for (int64_t input = inputs.first; input < inputs.end; input++) {
            struct rows windows = rows_from(windows_of(plan, input), output, 0);
            TUNED(transpose)((struct rows){taps[0], GROUP}, windows, GROUP, TAPS);
            transform(window_to_points, weight_points(plan, input, output), window, GROUP);
        }
    }
}

static void add_weight_gradient_task(const void *winograd, struct task task) {
    const struct winograd *plan = winograd;
    _Alignas(floats) float taps[TAPS][GROUP];
    struct square window = {taps[0], (int64_t)WINDOW_SIDE * GROUP, GROUP, WINDOW_SIDE};
    struct range inputs = share_of(task, plan->in.channels, 1);
    for (int64_t output = 0; output < plan->out.channels; output += GROUP) {
        for (int64_t point = 0; point < POINTS; point++) {
            float *sums =
                weight_points(plan, inputs.first, output).data + point * plan->weight_floats;
            for (int other = 1; other < plan->parts; other++)
                add_floats(sums, sums + weight_offset(plan, other),
                           (inputs.end - inputs.first) * GROUP);
        }
        for (int64_t input = inputs.first; input < inputs.end; input++) {
            transform(points_to_window, window, weight_points(plan, input, output), GROUP);
            struct rows gradient = rows_from(windows_of(plan, input), output, 0);
            for (int64_t i = 0; i < GROUP; i++)
                for (int64_t tap = 0; tap < TAPS; tap++)
                    gradient.data[i * gradient.stride + tap] += taps[tap][i];
        }
    }
}

size_t TUNED(winograd_scratch)(const struct device *device, const struct convolution *job) {
    struct winograd plan = make_plan(device, job);
    return (size_t)points_offset(&plan, plan.workers) * sizeof(float);
}

void TUNED(winograd)(const struct device *device, const struct convolution *job, float *scratch) {
    struct winograd plan = make_plan(device, job);
    plan.scratch = scratch;
    if (job->result != OPERAND_WEIGHT)
        run_tasks(device, plan.workers, transform_weight_task, &plan);
    run_tasks(device, plan.parts, blocks_task, &plan);
    if (job->result == OPERAND_WEIGHT)
        run_tasks(device, plan.workers, add_weight_gradient_task, &plan);
}
