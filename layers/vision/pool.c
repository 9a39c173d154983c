/* The layers that resize an image and have no weights: pools, upsampling and flatten. */
#include "autodiff/ops/vision/window.h"
#include "layers/sequence/cache.h"
#include "layers/tree/layer.h"
#include "neap/ops.h"
#include "runtime/options.h"

static neap_layer *new_per_example(neap_layer *parent, const char *name,
                                   const struct layer_type *type) {
    neap_layer *layer = layer_new(parent, name, type);
    if (layer)
        layer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
    return layer;
}

struct pool {
    neap_shape window;
    neap_pool_options options;
    bool is_max;
};

static void pool(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct pool *self = layer->data;
    cache_check_window(layer, inputs[0], self->window);
    outputs[0] = self->is_max
                     ? neap_apply_max_pool_with(inputs[0], self->window, &self->options)
                     : neap_apply_average_pool_with(inputs[0], self->window, &self->options);
}

static const struct layer_type max_pool_type = {
    .name = "max_pool", .data_bytes = sizeof(struct pool), .forward = pool};
static const struct layer_type average_pool_type = {
    .name = "average_pool", .data_bytes = sizeof(struct pool), .forward = pool};

static neap_layer *build_pool(const struct layer_type *type, neap_layer *parent, const char *name,
                              neap_shape window, const neap_pool_options *given) {
    struct pool self = {window, *NEAP_POOL_OPTIONS(), type == &max_pool_type};
    options_overlay(neap_layer_context(parent), "neap_pool_options", &self.options, given);
    struct sliding_request request;
    struct complaint complaint = check_pool(window, &self.options, self.is_max, &request);
    if (complaint.text[0])
        return layer_refuse(parent, name, "%s %s", type->name, complaint.text);
    neap_layer *layer = new_per_example(parent, name, type);
    if (layer)
        *(struct pool *)layer->data = self;
    return layer;
}

neap_layer *neap_max_pool_with(neap_layer *parent, const char *name, neap_shape window,
                               const neap_pool_options *options) {
    return build_pool(&max_pool_type, parent, name, window, options);
}

neap_layer *neap_average_pool_with(neap_layer *parent, const char *name, neap_shape window,
                                   const neap_pool_options *options) {
    return build_pool(&average_pool_type, parent, name, window, options);
}

static void global_max(neap_layer *layer, const neap_tensor *inputs, int count,
                       neap_tensor *outputs) {
    outputs[0] = neap_apply_global_max_pool(inputs[0]);
}

neap_layer *neap_global_max_pool(neap_layer *parent, const char *name) {
    static const struct layer_type type = {.name = "global_max_pool", .forward = global_max};
    return new_per_example(parent, name, &type);
}

static void global_average(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    outputs[0] = neap_apply_global_average_pool(inputs[0]);
}

neap_layer *neap_global_average_pool(neap_layer *parent, const char *name) {
    static const struct layer_type type = {.name = "global_average_pool",
                                           .forward = global_average};
    return new_per_example(parent, name, &type);
}

static void upsample(neap_layer *layer, const neap_tensor *inputs, int count,
                     neap_tensor *outputs) {
    outputs[0] = neap_apply_upsample_with(inputs[0], layer->data);
}

neap_layer *neap_upsample_with(neap_layer *parent, const char *name,
                               const neap_upsample_options *given) {
    static const struct layer_type type = {
        .name = "upsample", .data_bytes = sizeof *given, .forward = upsample};
    neap_upsample_options options = *NEAP_UPSAMPLE_OPTIONS();
    options_overlay(neap_layer_context(parent), "neap_upsample_options", &options, given);
    struct complaint complaint = check_upsampling(&options);
    if (complaint.text[0])
        return layer_refuse(parent, name, "upsample %s", complaint.text);
    neap_layer *layer = new_per_example(parent, name, &type);
    if (layer)
        *(neap_upsample_options *)layer->data = options;
    return layer;
}

static void flatten(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    neap_shape shape = neap_shape_of(inputs[0]);
    if (shape.rank > 0)
        outputs[0] =
            neap_reshape(inputs[0], NEAP_SHAPE(shape.dims[0], shape_span(shape, 1, shape.rank)));
    else
        fail(layer->ctx, NEAP_ERROR_SHAPE, "flatten wants [batch, ..], got a scalar");
}

neap_layer *neap_flatten(neap_layer *parent, const char *name) {
    static const struct layer_type type = {.name = "flatten", .forward = flatten};
    return new_per_example(parent, name, &type);
}
