/* The convolution layer. */
#include "autodiff/ops/window.h"
#include "layers/init.h"
#include "layers/layer.h"
#include "tensor/options.h"

#include <inttypes.h>

DEFINE_OPTIONS(convolution, NEAP_CONVOLUTION_OPTIONS)

struct convolution {
    neap_tensor weight, bias;
    neap_apply_convolution_options options;
};

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct convolution *self = layer->data;
    outputs[0] = neap_apply_convolution_with(inputs[0], self->weight, self->bias, &self->options);
}

static const struct layer_type convolution_type = {"convolution", sizeof(struct convolution),
                                                   forward, NULL};

static void add_weights(neap_layer *layer, int64_t in, int64_t out, neap_shape window,
                        const neap_convolution_options *options) {
    struct convolution *self = layer->data;
    neap_shape shape = {FIRST_SPATIAL_AXIS + window.rank, {out, in / options->groups}};
    memcpy(&shape.dims[FIRST_SPATIAL_AXIS], window.dims, (size_t)window.rank * sizeof *window.dims);
    self->weight = neap_parameter(layer, "weight", shape, options->weight_init);
    double fan_in = (double)shape.dims[1] * (double)shape_count(window);
    if (options->bias)
        self->bias = neap_parameter(layer, "bias", NEAP_SHAPE(out),
                                    init_or(options->bias_init, NEAP_UNIFORM(1 / sqrt(fan_in))));
}

neap_layer *neap_convolution_with(neap_layer *parent, const char *name, int64_t in, int64_t out,
                                  neap_shape window, const neap_convolution_options *given) {
    neap_convolution_options options;
    read_convolution_options(neap_layer_context(parent), given, &options);
    layer_check_size(parent, name, "the number of input channels", in);
    layer_check_size(parent, name, "the number of output channels", out);
    if (options.groups < 1 || in % options.groups != 0 || out % options.groups != 0)
        return layer_refuse(parent, name,
                            "convolution cannot divide %" PRId64 " input and %" PRId64
                            " output channels into %" PRId64 " groups",
                            in, out, options.groups);
    struct complaint complaint = check_sliding(&(struct sliding_request){
        window, options.stride, options.padding, options.dilation, .ceil_mode = false});
    if (complaint.text[0])
        return layer_refuse(parent, name, "convolution %s", complaint.text);
    neap_layer *layer = layer_new(parent, name, &convolution_type);
    if (!layer)
        return NULL;
    layer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;

    ((struct convolution *)layer->data)->options = *NEAP_OPTIONS_(
        neap_apply_convolution_options, .stride = options.stride, .dilation = options.dilation,
        .padding = options.padding, .groups = options.groups);
    add_weights(layer, in, out, window, &options);
    return layer_finish(layer);
}
