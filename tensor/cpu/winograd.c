/* Convolves by Winograd's method, a block of a few dozen tiles at a time. A block is turned so that
 * its channels are dense, and transformed into a matrix [tiles, channels] for each of the 36
 * points. The sums over channels are then 36 small products, and all of it stays in a core's cache.
 *
 * The input's gradient is the same convolution from y to x, with the window turned round. */
#include "tensor/cpu/winograd.h"

#include "tensor/cpu/multiply.h"
#include "tensor/cpu/winograd_tile.h"

/* Channels fill whole vectors in every instruction set. The transformed weight is four times the
 * plain one, and each task sums a gradient of that size, which the next limit keeps small. */
enum { CHANNEL_UNIT = 16, MOST_CHANNEL_PAIRS = 128 * 128, MOST_LINE_FLOATS = 1 << 14 };

/* Fewer tiles than this do not pay for transforming the weight. */
enum { LEAST_TILES = 16, TILES_PER_BLOCK = 8 * TILE_ROWS };

bool TUNED(suits_winograd)(const struct convolution_shape *shape) {
    const struct slide *axes = shape->sliding.axes;
    int64_t tiles = shape->batch;
    for (int axis = SLIDE_HEIGHT; axis <= SLIDE_WIDTH; axis++) {
        const struct slide *slide = &axes[axis];
        if (slide->taps != WINDOW_SIDE || slide->stride != 1 || slide->dilation != 1 ||
            slide->padding >= WINDOW_SIDE || slide->out < OUT_SIDE)
            return false;
        tiles *= divide_up(slide->out, OUT_SIDE);
    }
    return first_library_axis(&shape->sliding) == SLIDE_HEIGHT && shape->groups == 1 &&
           shape->in_channels % CHANNEL_UNIT == 0 && shape->out_channels % CHANNEL_UNIT == 0 &&
           shape->in_channels * shape->out_channels <= MOST_CHANNEL_PAIRS && tiles >= LEAST_TILES &&
           axes[SLIDE_WIDTH].in <= MOST_LINE_FLOATS / most(shape->in_channels, shape->out_channels);
}

/* The batch of images on one side of the convolution. Tile (0, 0) starts in the padding. */
struct images {
    float *data;
    int64_t channels, height, width, padding_above, padding_left;
};

/* A strip is one line of tiles of one image, and strips count on through the batch. */
struct winograd {
    const struct convolution *job;
    struct images in, out;
    int64_t tiles_across, strips_per_image, strips_per_block;
    int tasks;
    int64_t weight_floats, matrix_floats; /* of one point's matrices */
    int64_t canvas_floats, task_floats;
    float *scratch; /* the transformed weight or each task's sums for it, and then tasks' buffers */
};

static struct images images_of(const struct convolution *job, enum operand operand) {
    const struct convolution_shape *shape = job->shape;
    const struct slide *down = &shape->sliding.axes[SLIDE_HEIGHT];
    const struct slide *across = &shape->sliding.axes[SLIDE_WIDTH];
    if (operand == OPERAND_X)
        return (struct images){job->data[operand], shape->in_channels, down->in, across->in, 0, 0};
    return (struct images){job->data[operand], shape->out_channels, down->out, across->out, 0, 0};
}

/* Matrices that are a power of two apart would compete for a few sets of the cache. */
static int64_t spread_out(int64_t count) {
    return round_up(count, CACHE_LINE) | CACHE_LINE;
}

static int64_t canvas_width(const struct winograd *plan) {
    return plan->tiles_across * OUT_SIDE + WINDOW_SIDE - 1;
}

static struct winograd make_plan(const struct device *device, const struct convolution *job) {
    bool is_turned = job->result == OPERAND_X;
    struct winograd plan = {.job = job,
                            .in = images_of(job, is_turned ? OPERAND_Y : OPERAND_X),
                            .out = images_of(job, is_turned ? OPERAND_X : OPERAND_Y)};
    plan.in.padding_above = (plan.out.height + WINDOW_SIDE - 1 - plan.in.height) / 2;
    plan.in.padding_left = (plan.out.width + WINDOW_SIDE - 1 - plan.in.width) / 2;
    plan.tiles_across = divide_up(plan.out.width, OUT_SIDE);
    plan.strips_per_image = divide_up(plan.out.height, OUT_SIDE);
    plan.strips_per_block = divide_up(TILES_PER_BLOCK, plan.tiles_across);
    int64_t tiles = job->shape->batch * plan.strips_per_image * plan.tiles_across;
    plan.tasks = (int)most(1, least(device->threads, tiles / LEAST_TILES));

    int64_t channels = most(plan.in.channels, plan.out.channels);
    int64_t lines =
        least(plan.strips_per_block, plan.strips_per_image) * OUT_SIDE + WINDOW_SIDE - 1;
    plan.weight_floats = spread_out(plan.in.channels * plan.out.channels);
    plan.matrix_floats = spread_out(plan.strips_per_block * plan.tiles_across * channels);
    plan.canvas_floats = lines * canvas_width(&plan) * channels;
    int64_t matrices = job->result == OPERAND_WEIGHT ? 2 * POINTS : POINTS + 1;
    plan.task_floats = plan.canvas_floats + matrices * plan.matrix_floats;
    return plan;
}

static int64_t weight_offset(const struct winograd *plan, int task) {
    return (plan->job->result == OPERAND_WEIGHT ? task : task > 0) * plan->weight_floats * POINTS;
}

static int64_t canvas_offset(const struct winograd *plan, int task) {
    return weight_offset(plan, plan->tasks) + task * plan->task_floats;
}

/* The strips of a block that lie in one image. They are laid out on a canvas [lines, width,
 * channels] that holds their tiles whole, with zeros where the image ends. */
struct part {
    int64_t image, first_line, strips;
    float *canvas, *points;
};

/* The lines of the image that fall on `count` lines of the canvas, from the canvas's top. */
static struct range lines_on(const struct images *images, const struct part *part, int64_t count) {
    int64_t top = part->first_line - images->padding_above;
    return (struct range){most(0, -top), least(count, images->height - top)};
}

static struct rows planes_from(const struct images *images, const struct part *part, int64_t line) {
    int64_t plane = images->height * images->width;
    int64_t first = (part->first_line - images->padding_above + line) * images->width;
    return (struct rows){images->data + part->image * images->channels * plane + first, plane};
}

static void clear(float *first, const float *end) {
    memset(first, 0, (size_t)(end - first) * sizeof *first);
}

/* Turns the lines all at once, and then moves them apart from the last. */
static void paint(const struct winograd *plan, const struct images *images, const struct part *part,
                  int side) {
    int64_t count = (part->strips - 1) * OUT_SIDE + side, channels = images->channels;
    int64_t used = images->width * channels, stride = canvas_width(plan) * channels;
    struct range lines = lines_on(images, part, count);
    struct rows turned = {part->canvas, channels}, planes = planes_from(images, part, lines.first);
    TUNED(transpose)(turned, planes, channels, (lines.end - lines.first) * images->width);
    float *end = part->canvas + count * stride;
    for (int64_t line = lines.end - 1; line >= lines.first; line--) {
        float *to = part->canvas + line * stride + images->padding_left * channels;
        memmove(to, part->canvas + (line - lines.first) * used, (size_t)used * sizeof *to);
        clear(to + used, end);
        end = to;
    }
    clear(part->canvas, end);
}

static void lift_off(const struct winograd *plan, const struct part *part) {
    const struct images *out = &plan->out;
    int64_t lines = lines_on(out, part, part->strips * OUT_SIDE).end, channels = out->channels;
    int64_t used = out->width * channels, stride = canvas_width(plan) * channels;
    for (int64_t line = 1; line < lines; line++)
        memmove(part->canvas + line * used, part->canvas + line * stride,
                (size_t)used * sizeof(float));
    for (int64_t pixel = 0; plan->job->bias && pixel < lines * out->width; pixel++)
        add_floats(part->canvas + pixel * channels, plan->job->bias, channels);
    struct rows turned = {part->canvas, channels};
    TUNED(transpose)(planes_from(out, part, 0), turned, lines * out->width, channels);
}

VECTOR_INLINE void transform_part(const struct winograd *plan, const struct part *part,
                                  int64_t channels, line_rule *rule, int side, bool from_points) {
    struct square pixels = {NULL, canvas_width(plan) * channels, channels, side};
    struct square points = points_from(part->points, plan->matrix_floats);
    for (int64_t strip = 0; strip < part->strips; strip++) {
        for (int64_t tile = 0; tile < plan->tiles_across; tile++, points.data += channels) {
            pixels.data = part->canvas + OUT_SIDE * (strip * pixels.down + tile * channels);
            transform(rule, from_points ? pixels : points, from_points ? points : pixels, channels);
        }
    }
}

static void read_inputs(const struct winograd *plan, const struct part *part) {
    paint(plan, &plan->in, part, IN_SIDE);
    transform_part(plan, part, plan->in.channels, input_to_points, IN_SIDE, false);
}

static void read_output_gradients(const struct winograd *plan, const struct part *part) {
    paint(plan, &plan->out, part, OUT_SIDE);
    transform_part(plan, part, plan->out.channels, output_to_points, OUT_SIDE, false);
}

static void write_outputs(const struct winograd *plan, const struct part *part) {
    transform_part(plan, part, plan->out.channels, points_to_output, OUT_SIDE, true);
    lift_off(plan, part);
}

static void for_each_part(const struct winograd *plan, struct range strips, float *canvas,
                          struct rows tiles,
                          void (*visit)(const struct winograd *, const struct part *)) {
    for (int64_t strip = strips.first; strip < strips.end;) {
        int64_t within = strip % plan->strips_per_image;
        struct part part = {.image = strip / plan->strips_per_image,
                            .first_line = within * OUT_SIDE,
                            .strips = least(strips.end - strip, plan->strips_per_image - within)};
        part.canvas = canvas;
        part.points = rows_from(tiles, (strip - strips.first) * plan->tiles_across, 0).data;
        visit(plan, &part);
        strip += part.strips;
    }
}

/* Each point's product overwrites the matrix that the one before it read. */
static void convolve_block(const struct winograd *plan, struct range strips, float *canvas) {
    struct rows out = {canvas + plan->canvas_floats, plan->out.channels};
    struct rows in = {out.data + plan->matrix_floats, plan->in.channels};
    for_each_part(plan, strips, canvas, in, read_inputs);
    for (int64_t point = 0; point < POINTS; point++) {
        struct product product = {.m = (strips.end - strips.first) * plan->tiles_across,
                                  .n = out.stride,
                                  .k = in.stride,
                                  .a = rows_from(in, 0, point * plan->matrix_floats),
                                  .b = {plan->scratch + point * plan->weight_floats, out.stride},
                                  .out = rows_from(out, 0, point * plan->matrix_floats)};
        TUNED(multiply)(&product);
    }
    for_each_part(plan, strips, canvas, out, write_outputs);
}

static void correlate_block(const struct winograd *plan, struct range strips, float *canvas,
                            struct rows sums) {
    struct rows in = {canvas + plan->canvas_floats, plan->in.channels};
    struct rows out = {in.data + POINTS * plan->matrix_floats, plan->out.channels};
    for_each_part(plan, strips, canvas, in, read_inputs);
    for_each_part(plan, strips, canvas, out, read_output_gradients);
    for (int64_t point = 0; point < POINTS; point++, sums.data += plan->weight_floats) {
        struct product product = {.m = in.stride,
                                  .n = out.stride,
                                  .k = (strips.end - strips.first) * plan->tiles_across,
                                  .a = rows_from(in, 0, point * plan->matrix_floats),
                                  .a_transposed = true,
                                  .b = rows_from(out, 0, point * plan->matrix_floats),
                                  .start = sums,
                                  .out = sums};
        TUNED(multiply)(&product);
    }
}

static void blocks_task(const void *winograd, struct task task) {
    const struct winograd *plan = winograd;
    float *canvas = plan->scratch + canvas_offset(plan, task.index);
    struct rows sums = {plan->scratch + weight_offset(plan, task.index), plan->out.channels};
    bool is_for_weight = plan->job->result == OPERAND_WEIGHT;
    if (is_for_weight)
        clear(sums.data, sums.data + POINTS * plan->weight_floats);
    struct range share = share_of(task, plan->job->shape->batch * plan->strips_per_image, 1);
    for (int64_t first = share.first; first < share.end; first += plan->strips_per_block) {
        struct range strips = {first, least(share.end, first + plan->strips_per_block)};
        if (is_for_weight)
            correlate_block(plan, strips, canvas, sums);
        else
            convolve_block(plan, strips, canvas);
    }
}

/* The windows [out channels, taps] that read one input channel. */
static struct rows windows_of(const struct winograd *plan, int64_t input) {
    float *weight = plan->job->data[OPERAND_WEIGHT];
    if (plan->job->result == OPERAND_X)
        return (struct rows){weight + input * plan->out.channels * TAPS, TAPS};
    return (struct rows){weight + input * TAPS, plan->in.channels * TAPS};
}

static void transform_weight_task(const void *winograd, struct task task) {
    const struct winograd *plan = winograd;
    int64_t outputs = plan->out.channels;
    struct rows taps = {plan->scratch + canvas_offset(plan, task.index), outputs};
    bool is_turned = plan->job->result == OPERAND_X;
    int64_t step = is_turned ? -outputs : outputs;
    struct square window = {rows_from(taps, is_turned ? TAPS - 1 : 0, 0).data, WINDOW_SIDE * step,
                            step, WINDOW_SIDE};
    struct range inputs = share_of(task, plan->in.channels, 1);
    for (int64_t input = inputs.first; input < inputs.end; input++) {
        TUNED(transpose)(taps, windows_of(plan, input), outputs, TAPS);
        transform(window_to_points,
                  points_from(plan->scratch + input * outputs, plan->weight_floats), window,
                  outputs);
    }
}

static void add_weight_gradient_task(const void *winograd, struct task task) {
    const struct winograd *plan = winograd;
    int64_t outputs = plan->out.channels;
    struct square window = {plan->scratch + canvas_offset(plan, task.index), WINDOW_SIDE * outputs,
                            outputs, WINDOW_SIDE};
    struct range inputs = share_of(task, plan->in.channels, 1);
    for (int other = 1; other < plan->tasks; other++) {
        for (int64_t point = 0; point < POINTS; point++) {
            float *sums = plan->scratch + point * plan->weight_floats + inputs.first * outputs;
            add_floats(sums, sums + weight_offset(plan, other),
                       (inputs.end - inputs.first) * outputs);
        }
    }
    for (int64_t input = inputs.first; input < inputs.end; input++) {
        transform(points_to_window, window,
                  points_from(plan->scratch + input * outputs, plan->weight_floats), outputs);
        struct rows gradient = windows_of(plan, input);
        for (int64_t output = 0; output < outputs; output++)
            for (int64_t tap = 0; tap < TAPS; tap++)
                gradient.data[output * gradient.stride + tap] +=
                    window.data[tap * outputs + output];
    }
}

size_t TUNED(winograd_scratch)(const struct device *device, const struct convolution *job) {
    struct winograd plan = make_plan(device, job);
    return (size_t)canvas_offset(&plan, plan.tasks) * sizeof(float);
}

void TUNED(winograd)(const struct device *device, const struct convolution *job, float *scratch) {
    struct winograd plan = make_plan(device, job);
    plan.scratch = scratch;
    if (job->result != OPERAND_WEIGHT)
        run_tasks(device, plan.tasks, transform_weight_task, &plan);
    run_tasks(device, plan.tasks, blocks_task, &plan);
    if (job->result == OPERAND_WEIGHT)
        run_tasks(device, plan.tasks, add_weight_gradient_task, &plan);
}
