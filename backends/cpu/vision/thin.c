/* Convolves 3 by 3, with a padding of 1, with neighbouring pixels in the lanes. An image is copied
 * so that a zero lies between its lines, and a line of zeros above and below. A tap is then the
 * same offset for every pixel. The input's gradient is the same with the window turned. */
#include "backends/cpu/vision/thin.h"

enum { QUAD = 4, SIDE = 3, TAPS = SIDE * SIDE, FEW_CHANNELS = 8, MOST_IMAGE_FLOATS = 1 << 18 };

/* Tiles of sums, which fill the registers. */
enum {
    TILE_VECTORS = LANES == 16 ? 5 : 2,
    TILE_OUTPUTS = 4,
    GRADIENT_OUTPUTS = LANES == 16 ? 2 : 1
};

bool TUNED(is_thin)(const struct convolution_shape *shape) {
    for (int axis = SLIDE_HEIGHT; axis < SPATIAL_AXES; axis++) {
        const struct slide *slide = &shape->sliding.axes[axis];
        if (slide->taps != SIDE || slide->stride != 1 || slide->dilation != 1 ||
            slide->padding != 1)
            return false;
    }
    int64_t plane = in_plane(&shape->sliding);
    return first_library_axis(&shape->sliding) == SLIDE_HEIGHT && shape->groups == 1 &&
           least(shape->in_channels, shape->out_channels) <= FEW_CHANNELS &&
           plane >= (int64_t)2 * LANES &&
           plane <= MOST_IMAGE_FLOATS / (shape->in_channels + shape->out_channels);
}

struct thin {
    const struct device *device;
    const struct convolution *job;
    enum operand from, to; /* for the weight's gradient, x and dy */
    int64_t inputs, outputs, height, width;
    int64_t vectors, plane_floats; /* that cover a copy's pixels, and its distance from the next */
    int workers, parts;
    int64_t weight_floats, worker_floats;
    float *scratch; /* the packed weight or each part's sums for it, then each worker's planes */
};

static struct thin make_plan(const struct device *device, const struct convolution *job) {
    const struct convolution_shape *shape = job->shape;
    bool is_turned = job->result == OPERAND_X;
    struct thin plan = {.device = device,
                        .job = job,
                        .from = is_turned ? OPERAND_Y : OPERAND_X,
                        .to = is_turned ? OPERAND_X : OPERAND_Y,
                        .inputs = is_turned ? shape->out_channels : shape->in_channels,
                        .outputs = is_turned ? shape->in_channels : shape->out_channels,
                        .height = shape->sliding.axes[SLIDE_HEIGHT].in,
                        .width = shape->sliding.axes[SLIDE_WIDTH].in,
                        .parts = weight_gradient_parts(shape, shape->batch)};
    plan.vectors = divide_up(plan.height * (plan.width + 1), LANES);
    plan.plane_floats =
        round_up(plan.vectors * LANES + 2 * (plan.width + 2), CACHE_LINE) | CACHE_LINE;
    plan.workers = workers_for(device, plan.parts);
    int64_t outputs = round_up(plan.outputs, TILE_OUTPUTS);
    plan.weight_floats = round_up(outputs * plan.inputs * TAPS, CACHE_LINE);
    plan.worker_floats = (plan.inputs + outputs) * plan.plane_floats;
    return plan;
}

static int64_t planes_offset(const struct thin *plan, int worker) {
    int weights = plan->job->result == OPERAND_WEIGHT ? plan->parts : 1;
    return weights * plan->weight_floats + worker * plan->worker_floats;
}

VECTOR_INLINE void copy_lines(const struct thin *plan, float *to, int64_t to_pitch,
                              const float *from, int64_t from_pitch) {
    int64_t width = plan->width, height = plan->height;
    for (int64_t i = 0; i < width; i += LANES)
        for (int64_t line = 0; line < height; line++)
            store_up_to(to + line * to_pitch + i,
                        load_up_to(from + line * from_pitch + i, width - i), width - i);
}

static float *plane_of(const struct thin *plan, enum operand operand, int64_t example,
                       int64_t channel) {
    return plan->job->data[operand] + example * operand_floats(plan->job->shape, operand) +
           channel * plan->height * plan->width;
}

static void pad(const struct thin *plan, enum operand operand, int64_t example, float *planes) {
    for (int64_t c = 0; c < (operand == plan->from ? plan->inputs : plan->outputs); c++)
        copy_lines(plan, planes + c * plan->plane_floats, plan->width + 1,
                   plane_of(plan, operand, example, c), plan->width);
}

/* As [outputs / TILE_OUTPUTS, inputs, taps, TILE_OUTPUTS]. */
static void pack_weight(const struct thin *plan) {
    const float *weight = plan->job->data[OPERAND_WEIGHT];
    memset(plan->scratch, 0, (size_t)plan->weight_floats * sizeof(float));
    for (int64_t o = 0; o < plan->outputs; o++)
        for (int64_t c = 0; c < plan->inputs; c++)
            for (int64_t tap = 0; tap < TAPS; tap++)
                plan->scratch[((o / TILE_OUTPUTS * plan->inputs + c) * TAPS + tap) * TILE_OUTPUTS +
                              o % TILE_OUTPUTS] =
                    plan->job->result == OPERAND_X
                        ? weight[(c * plan->outputs + o + 1) * TAPS - 1 - tap]
                        : weight[(o * plan->inputs + c) * TAPS + tap];
}

struct tile {
    const float *in, *weight;
    float *out;
    float bias[TILE_OUTPUTS];
};

VECTOR_INLINE void convolve_tile(const struct thin *plan, const struct tile *tile, int64_t first,
                                 int outputs, int vectors) {
    floats sums[TILE_OUTPUTS][TILE_VECTORS];
    UNROLLED
    for (int i = 0; i < outputs * vectors; i++)
        sums[i / vectors][i % vectors] = splat(tile->bias[i / vectors]);
    const float *weight = tile->weight;
    for (int64_t c = 0; c < plan->inputs; c++) {
        const float *in = tile->in + c * plan->plane_floats + first * LANES;
        for (int line = 0; line < SIDE; line++, in += plan->width + 1) {
            for (int tap = 0; tap < SIDE; tap++, weight += TILE_OUTPUTS) {
                floats pixels[TILE_VECTORS];
                UNROLLED
                for (int64_t v = 0; v < vectors; v++)
                    pixels[v] = load(in + tap + v * LANES);
                UNROLLED
                for (int i = 0; i < outputs * vectors; i++)
                    sums[i / vectors][i % vectors] =
                        multiply_add(splat(weight[i / vectors]), pixels[i % vectors],
                                     sums[i / vectors][i % vectors]);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < outputs * vectors; i++)
        store(tile->out + i / vectors * plan->plane_floats + (first + i % vectors) * LANES,
              sums[i / vectors][i % vectors]);
}

VECTOR_INLINE void convolve_planes(const struct thin *plan, const struct tile *tile, int outputs) {
    int64_t first = 0;
    for (; first + TILE_VECTORS <= plan->vectors; first += TILE_VECTORS)
        convolve_tile(plan, tile, first, outputs, TILE_VECTORS);
    for (; first < plan->vectors; first += 2) /* the last pair may go back by one */
        convolve_tile(plan, tile, least(first, plan->vectors - 2), outputs, 2);
}

static void convolve_image(const struct thin *plan, int64_t example, float *planes) {
    float *out = planes + plan->inputs * plan->plane_floats;
    struct tile tile = {.in = planes, .out = out};
    for (int64_t first = 0; first < plan->outputs; first += TILE_OUTPUTS) {
        int64_t count = least(TILE_OUTPUTS, plan->outputs - first);
        tile.weight = plan->scratch + first * plan->inputs * TAPS;
        for (int64_t o = 0; plan->job->bias && o < count; o++)
            tile.bias[o] = plan->job->bias[first + o];
        if (count <= TILE_OUTPUTS / 2)
            convolve_planes(plan, &tile, TILE_OUTPUTS / 2);
        else
            convolve_planes(plan, &tile, TILE_OUTPUTS);
        for (int64_t o = 0; o < count; o++)
            copy_lines(plan, plane_of(plan, plan->to, example, first + o), plan->width,
                       tile.out + o * plan->plane_floats, plan->width + 1);
    }
}

/* Adds the sums of the lanes of up to four vectors to as many floats. */
VECTOR_INLINE void add_sums(float *to, const floats four[QUAD], int count) {
    floats even = zip_low(four[0], four[2]) + zip_high(four[0], four[2]);
    floats odd = zip_low(four[1], four[3]) + zip_high(four[1], four[3]);
    floats all = zip_low(even, odd) + zip_high(even, odd);
    typedef float quad __attribute__((vector_size(QUAD * sizeof(float))));
    quad quads[LANES / QUAD], total = {0};
    memcpy(quads, &all, sizeof all);
    memcpy(&total, to, (size_t)count * sizeof *to);
    for (int i = 0; i < LANES / QUAD; i++)
        total += quads[i];
    memcpy(to, &total, (size_t)count * sizeof *to);
}

/* Adds to the windows from one input to a few outputs. dy is 0 between its lines. */
static void correlate_tile(const struct thin *plan, const float *x, const float *dy,
                           float *windows) {
    floats sums[GRADIENT_OUTPUTS][3 * QUAD] = {0};
    int64_t pitch = plan->width + 1;
    for (int64_t at = 0; at < plan->vectors * LANES; at += LANES) {
        UNROLLED
        for (int tap = 0; tap < TAPS; tap++) {
            floats pixels = load(x + at + tap / SIDE * pitch + tap % SIDE);
            UNROLLED
            for (int o = 0; o < GRADIENT_OUTPUTS; o++)
                sums[o][tap] =
                    multiply_add(load(dy + o * plan->plane_floats + at), pixels, sums[o][tap]);
        }
    }
    UNROLLED
    for (int o = 0; o < GRADIENT_OUTPUTS; o++) {
        UNROLLED
        for (int tap = 0; tap < TAPS; tap += QUAD)
            add_sums(windows + o * plan->inputs * TAPS + tap, sums[o] + tap,
                     (int)least(QUAD, TAPS - tap));
    }
}

static void correlate_image(const struct thin *plan, int64_t example, float *planes, float *sums) {
    float *dy = planes + plan->inputs * plan->plane_floats;
    pad(plan, plan->to, example, dy);
    for (int64_t o = 0; o < plan->outputs; o += GRADIENT_OUTPUTS)
        for (int64_t c = 0; c < plan->inputs; c++)
            correlate_tile(plan, planes + c * plan->plane_floats, dy + o * plan->plane_floats,
                           sums + (o * plan->inputs + c) * TAPS);
}

static void thin_task(const void *thin, struct task task) {
    const struct thin *plan = thin;
    bool is_for_weight = plan->job->result == OPERAND_WEIGHT;
    float *planes = own_scratch(plan->device, plan->scratch + planes_offset(plan, 0),
                                plan->worker_floats * (int64_t)sizeof(float));
    float *sums = is_for_weight ? plan->scratch + task.index * plan->weight_floats : NULL;
    memset(planes, 0, (size_t)plan->worker_floats * sizeof *planes);
    if (sums)
        memset(sums, 0, (size_t)plan->weight_floats * sizeof *sums);
    struct range share = share_of(task, plan->job->shape->batch, 1);
    for (int64_t example = share.first; example < share.end; example++) {
        pad(plan, plan->from, example, planes + plan->width + 2);
        if (sums)
            correlate_image(plan, example, planes, sums);
        else
            convolve_image(plan, example, planes);
    }
}

size_t TUNED(thin_scratch)(const struct device *device, const struct convolution *job) {
    struct thin plan = make_plan(device, job);
    return (size_t)planes_offset(&plan, plan.workers) * sizeof(float);
}

void TUNED(convolve_thin)(const struct device *device, const struct convolution *job,
                          float *scratch) {
    struct thin plan = make_plan(device, job);
    plan.scratch = scratch;
    if (job->result != OPERAND_WEIGHT)
        pack_weight(&plan);
    run_tasks(device, plan.parts, thin_task, &plan);
    for (int part = 0; job->result == OPERAND_WEIGHT && part < plan.parts; part++)
        add_floats(job->data[OPERAND_WEIGHT], scratch + part * plan.weight_floats,
                   operand_floats(job->shape, OPERAND_WEIGHT));
}
