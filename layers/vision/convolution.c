/* The convolution layer and its transpose. */
#include "autodiff/ops/vision/window.h"
#include "layers/sequence/cache.h"
#include "layers/tree/init.h"
#include "layers/tree/layer.h"
#include "runtime/options.h"

#include <inttypes.h>

DEFINE_OPTIONS(convolution, NEAP_CONVOLUTION_OPTIONS)
DEFINE_OPTIONS(transposed_convolution, NEAP_TRANSPOSED_CONVOLUTION_OPTIONS)

struct convolution {
    neap_tensor weight, bias;
    struct sliding_request sliding;
    int64_t groups;
};

static void convolve(neap_layer *layer, const neap_tensor *inputs, int count,
                     neap_tensor *outputs) {
    const struct convolution *self = layer->data;
    cache_check_window(layer, inputs[0], self->sliding.window);
    outputs[0] =
        neap_apply_convolution(inputs[0], self->weight, self->bias, .stride = self->sliding.stride,
                               .dilation = self->sliding.dilation, .padding = self->sliding.padding,
                               .groups = self->groups);
}

static void convolve_transposed(neap_layer *layer, const neap_tensor *inputs, int count,
                                neap_tensor *outputs) {
    const struct convolution *self = layer->data;
    cache_check_window(layer, inputs[0], self->sliding.window);
    outputs[0] = neap_apply_transposed_convolution(
        inputs[0], self->weight, self->bias, .stride = self->sliding.stride,
        .dilation = self->sliding.dilation, .padding = self->sliding.padding,
        .output_padding = self->sliding.output_padding, .groups = self->groups);
}

static const struct layer_type convolution_type = {
    .name = "convolution", .data_bytes = sizeof(struct convolution), .forward = convolve};
static const struct layer_type transposed_type = {.name = "transposed_convolution",
                                                  .data_bytes = sizeof(struct convolution),
                                                  .forward = convolve_transposed};

/* The transpose's options cover both layers. */
static void add_weights(neap_layer *layer, int64_t in, int64_t out, neap_shape window,
                        const neap_transposed_convolution_options *options) {
    struct convolution *self = layer->data;
    bool is_transposed = layer->type == &transposed_type;
    neap_shape shape = {FIRST_SPATIAL_AXIS + window.rank,
                        {is_transposed ? in : out, (is_transposed ? out : in) / options->groups}};
    memcpy(&shape.dims[FIRST_SPATIAL_AXIS], window.dims, (size_t)window.rank * sizeof *window.dims);
    self->weight = neap_parameter(layer, "weight", shape, options->weight_init);
    double fan_in = (double)shape.dims[1] * (double)shape_count(window);
    if (options->bias)
        self->bias = neap_parameter(layer, "bias", NEAP_SHAPE(out),
                                    init_or(options->bias_init, NEAP_UNIFORM(1 / sqrt(fan_in))));
}

static neap_layer *build(const struct layer_type *type, neap_layer *parent, const char *name,
                         int64_t in, int64_t out, neap_shape window,
                         const neap_transposed_convolution_options *options) {
    layer_check_size(parent, name, "the number of input channels", in);
    layer_check_size(parent, name, "the number of output channels", out);
    if (options->groups < 1 || in % options->groups != 0 || out % options->groups != 0)
        return layer_refuse(parent, name,
                            "%s cannot divide %" PRId64 " input and %" PRId64
                            " output channels into %" PRId64 " groups",
                            type->name, in, out, options->groups);
    struct sliding_request sliding = {window, options->stride, options->padding, options->dilation,
                                      .output_padding = options->output_padding};
    struct complaint complaint = check_sliding(&sliding);
    if (complaint.text[0])
        return layer_refuse(parent, name, "%s %s", type->name, complaint.text);
    neap_layer *layer = layer_new(parent, name, type);
    if (!layer)
        return NULL;
    layer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
    *(struct convolution *)layer->data =
        (struct convolution){.sliding = sliding, .groups = options->groups};
    add_weights(layer, in, out, window, options);
    return layer_finish(layer);
}

neap_layer *neap_convolution_with(neap_layer *parent, const char *name, int64_t in, int64_t out,
                                  neap_shape window, const neap_convolution_options *given) {
    neap_convolution_options options;
    read_convolution_options(neap_layer_context(parent), given, &options);
    return build(&convolution_type, parent, name, in, out, window,
                 NEAP_OPTIONS_(neap_transposed_convolution_options, .stride = options.stride,
                               .dilation = options.dilation, .padding = options.padding,
                               .groups = options.groups, .weight_init = options.weight_init,
                               .bias_init = options.bias_init, .bias = options.bias));
}

neap_layer *neap_transposed_convolution_with(neap_layer *parent, const char *name, int64_t in,
                                             int64_t out, neap_shape window,
                                             const neap_transposed_convolution_options *given) {
    neap_transposed_convolution_options options;
    read_transposed_convolution_options(neap_layer_context(parent), given, &options);
    return build(&transposed_type, parent, name, in, out, window, &options);
}
