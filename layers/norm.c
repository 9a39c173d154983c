/* The layer norm and RMS norm layers. */
#include "autodiff/ops/network/norm.h"
#include "layers/norm.h"
#include "layers/tree/layer.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

DEFINE_OPTIONS(norm, NEAP_NORM_OPTIONS)

struct norm {
    neap_tensor scale, shift;
    int64_t width;
    double weight_offset;
    struct norm_form form;
};

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct norm *norm = layer->data;
    /* Without weights, the op would take any width. */
    struct call call = {.op = layer->type->name, .takes_narrow = true};
    const struct tensor *x = call_operand(&call, inputs[0]);
    if (call_begin(&call))
        require_width(x, norm->width);
    call_end_status(&call);

    neap_tensor scale = norm->scale;
    if (norm->weight_offset != 0 && !neap_is_none(scale))
        scale = neap_add_scalar(scale, norm->weight_offset);
    outputs[0] = apply_norm(inputs[0], scale, norm->shift, norm->form);
}

static const struct layer_type layer_norm_type = {
    .name = "layer_norm", .data_bytes = sizeof(struct norm), .forward = forward};
static const struct layer_type rms_norm_type = {
    .name = "rms_norm", .data_bytes = sizeof(struct norm), .forward = forward};

static neap_layer *build(const struct layer_type *type, neap_layer *parent, const char *name,
                         int64_t width, const neap_norm_options *given) {
    neap_norm_options options;
    read_norm_options(neap_layer_context(parent), given, &options);
    layer_check_size(parent, name, "the width", width);
    if (!(options.eps >= 0 && isfinite(options.eps)))
        return layer_refuse(parent, name, "eps must be finite and 0 or more, got %g", options.eps);
    neap_layer *layer = layer_new(parent, name, type);
    if (!layer)
        return NULL;
    layer->signature.independent = NEAP_INDEPENDENT_ROWS;

    struct norm *norm = layer->data;
    *norm = (struct norm){.width = width,
                          .weight_offset = options.weight_offset,
                          .form = {.eps = options.eps, .centered = type == &layer_norm_type}};
    if (options.affine)
        norm->scale = neap_parameter(layer, "weight", NEAP_SHAPE(width),
                                     NEAP_CONSTANT(1 - options.weight_offset));
    if (options.affine && options.bias && norm->form.centered)
        norm->shift = neap_parameter(layer, "bias", NEAP_SHAPE(width), NEAP_CONSTANT(0));
    return layer_finish(layer);
}

neap_layer *neap_layer_norm_with(neap_layer *parent, const char *name, int64_t width,
                                 const neap_norm_options *options) {
    return build(&layer_norm_type, parent, name, width, options);
}

neap_layer *neap_rms_norm_with(neap_layer *parent, const char *name, int64_t width,
                               const neap_norm_options *options) {
    return build(&rms_norm_type, parent, name, width, options);
}

neap_layer *norm_for_products(neap_layer *layer) {
    if (layer)
        ((struct norm *)layer->data)->form.feeds_products = true;
    return layer;
}

void prepare_leading_norm(const neap_layer *layer, struct early_norm *early) {
    const neap_layer *first =
        layer->is_builtin_part && layer->child_count > 0 ? layer->children[0] : NULL;
    const struct norm *norm = first && first->type->forward == forward ? first->data : NULL;
    if (norm && norm->form.feeds_products && shape_last(early->x->shape) == norm->width)
        early_norm_prepare(early, resolve(norm->scale, NULL),
                           neap_is_none(norm->shift) ? NULL : resolve(norm->shift, NULL),
                           norm->form);
}
