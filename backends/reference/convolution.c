/* Reference convolution. Each of the three kernels sums the same products, in its own order. */
#include "backends/reference/reference.h"

/* One product: the elements of x, weight and y that it links. x may be IN_PADDING. */
struct link {
    int64_t x, weight, y;
};

/* `input` counts the channels within the output channel's group. */
static struct link link_of(const struct convolution_shape *shape, int64_t example, int64_t channel,
                           int64_t out, int64_t input, int64_t tap) {
    const struct sliding *sliding = &shape->sliding;
    int64_t inputs = shape->in_channels / shape->groups;
    int64_t group = channel / (shape->out_channels / shape->groups);
    int64_t plane = example * shape->in_channels + group * inputs + input;
    int64_t source = sliding_source(sliding, out, tap);
    return (struct link){.x = source == IN_PADDING ? source : plane * in_plane(sliding) + source,
                         .weight = (channel * inputs + input) * tap_count(sliding) + tap,
                         .y = (example * shape->out_channels + channel) * out_plane(sliding) + out};
}

/* Padding is zeros, which an infinite weight turns into NaN. */
static double x_at(const struct convolution_args *args, struct link link) {
    return link.x == IN_PADDING ? 0 : load_real(args->dtype, args->x, link.x);
}

void reference_convolution(struct device *device, const struct convolution_args *args,
                           void *scratch) {
    const struct convolution_shape *shape = &args->shape;
    int64_t plane = out_plane(&shape->sliding), taps = tap_count(&shape->sliding);
    for (int64_t i = 0; i < shape->batch * shape->out_channels * plane; i++) {
        int64_t example = i / plane / shape->out_channels,
                channel = i / plane % shape->out_channels;
        double sum = args->bias ? load_real(args->dtype, args->bias, channel) : 0;
        for (int64_t j = 0; j < shape->in_channels / shape->groups * taps; j++) {
            struct link link = link_of(shape, example, channel, i % plane, j / taps, j % taps);
            sum += x_at(args, link) * load_real(args->dtype, args->weight, link.weight);
        }
        store_real(args->dtype, args->y, i, sum);
    }
}

/* The element of the out plane whose tap reads element `in` of the in plane, or -1 if none does. */
static int64_t reader_of(const struct sliding *sliding, int64_t in, int64_t tap) {
    int64_t reader = 0, step = 1;
    for (int axis = SLIDE_WIDTH; axis >= 0; axis--) {
        const struct slide *slide = &sliding->axes[axis];
        int64_t distance = in % slide->in - slide_source(slide, 0, tap % slide->taps);
        if (distance < 0 || distance % slide->stride != 0 || distance / slide->stride >= slide->out)
            return -1;
        reader += distance / slide->stride * step;
        step *= slide->out;
        in /= slide->in;
        tap /= slide->taps;
    }
    return reader;
}

static double input_gradient(const struct convolution_args *args, int64_t example, int64_t channel,
                             int64_t in) {
    const struct convolution_shape *shape = &args->shape;
    int64_t inputs = shape->in_channels / shape->groups;
    int64_t outputs = shape->out_channels / shape->groups, first = channel / inputs * outputs;
    double sum = 0;
    for (int64_t tap = 0; tap < tap_count(&shape->sliding); tap++) {
        int64_t out = reader_of(&shape->sliding, in, tap);
        for (int64_t output = first; out >= 0 && output < first + outputs; output++) {
            struct link link = link_of(shape, example, output, out, channel % inputs, tap);
            sum += load_real(args->dtype, args->dy, link.y) *
                   load_real(args->dtype, args->weight, link.weight);
        }
    }
    return sum;
}

void reference_convolution_backward_input(struct device *device,
                                          const struct convolution_args *args, void *scratch) {
    int64_t plane = in_plane(&args->shape.sliding), channels = args->shape.in_channels;
    for (int64_t i = 0; i < args->shape.batch * channels * plane; i++)
        store_real(args->dtype, args->dx, i,
                   input_gradient(args, i / plane / channels, i / plane % channels, i % plane));
}

void reference_convolution_backward_weight(struct device *device,
                                           const struct convolution_args *args, void *scratch) {
    const struct convolution_shape *shape = &args->shape;
    int64_t plane = out_plane(&shape->sliding), taps = tap_count(&shape->sliding);
    int64_t inputs = shape->in_channels / shape->groups;
    for (int64_t i = 0; i < shape->out_channels * inputs * taps; i++) {
        int64_t channel = i / taps / inputs, input = i / taps % inputs;
        double sum = 0;
        for (int64_t j = 0; j < shape->batch * plane; j++) {
            struct link link = link_of(shape, j / plane, channel, j % plane, input, i % taps);
            sum += x_at(args, link) * load_real(args->dtype, args->dy, link.y);
        }
        add_real(args->dtype, args->dweight, i, sum);
    }
}
