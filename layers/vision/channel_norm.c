/* The batch norm and group norm layers. */
#include "autodiff/ops/vision/window.h"
#include "layers/tree/layer.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <inttypes.h>

DEFINE_OPTIONS(batch_norm, NEAP_BATCH_NORM_OPTIONS)

/* Tensors that a layer does not have are NEAP_NONE. */
struct channel_norm {
    neap_tensor scale, shift;
    neap_tensor mean, variance, batches; /* the running statistics */
    int64_t channels, groups;
    double eps, momentum;
    bool relu;
};

/* Without weights, the op would take any number of channels. */
static void check_channels(const neap_layer *layer, neap_tensor input) {
    const struct channel_norm *self = layer->data;
    struct call call = {.op = layer->type->name};
    const struct tensor *x = call_operand(&call, input);
    if (call_begin(&call))
        require_channels(x, self->channels);
    call_end_status(&call);
}

static neap_layer *build(const struct layer_type *type, neap_layer *parent, const char *name,
                         struct channel_norm sizes, bool has_scale, bool has_shift) {
    if (!(sizes.eps >= 0 && isfinite(sizes.eps)))
        return layer_refuse(parent, name, "eps must be finite and 0 or more, got %g", sizes.eps);
    neap_layer *layer = layer_new(parent, name, type);
    if (!layer)
        return NULL;
    if (has_scale)
        sizes.scale = neap_parameter(layer, "weight", NEAP_SHAPE(sizes.channels), NEAP_CONSTANT(1));
    if (has_shift)
        sizes.shift = neap_parameter(layer, "bias", NEAP_SHAPE(sizes.channels), NEAP_CONSTANT(0));
    *(struct channel_norm *)layer->data = sizes;
    return layer;
}

static void blend(neap_tensor running, neap_tensor measured, double momentum, double factor) {
    neap_update_state(running, neap_add(neap_mul_scalar(running, 1 - momentum),
                                        neap_mul_scalar(measured, momentum * factor)));
}

static neap_tensor normalise_and_track(const struct channel_norm *self, neap_tensor x) {
    neap_tensor mean, variance;
    neap_tensor y =
        neap_apply_batch_norm(x, self->scale, self->shift, .eps = self->eps, .relu = self->relu,
                              .used_mean = &mean, .used_variance = &variance);
    int64_t values = neap_count(x) / self->channels;
    if (values > 1) {
        blend(self->mean, mean, self->momentum, 1);
        blend(self->variance, variance, self->momentum, (double)values / (double)(values - 1));
    }
    neap_update_state(self->batches, neap_add_scalar(self->batches, 1));
    return y;
}

static void batch_norm(neap_layer *layer, const neap_tensor *inputs, int count,
                       neap_tensor *outputs) {
    const struct channel_norm *self = layer->data;
    check_channels(layer, inputs[0]);
    if (neap_is_training(layer->ctx) && !neap_is_none(self->mean))
        outputs[0] = normalise_and_track(self, inputs[0]);
    else
        outputs[0] = neap_apply_batch_norm(inputs[0], self->scale, self->shift, .eps = self->eps,
                                           .relu = self->relu, .mean = self->mean,
                                           .variance = self->variance);
}

static const struct layer_type batch_norm_type = {
    .name = "batch_norm", .data_bytes = sizeof(struct channel_norm), .forward = batch_norm};

static void add_running_statistics(neap_layer *layer) {
    struct channel_norm *self = layer->data;
    neap_ctx *ctx = layer->ctx;
    neap_shape shape = NEAP_SHAPE(self->channels);
    neap_scope scope = neap_scope_open(ctx);
    self->mean = neap_state(layer, "running_mean", neap_zeros(ctx, ctx->dtype, shape));
    self->variance = neap_state(layer, "running_var", neap_ones(ctx, ctx->dtype, shape));
    self->batches = neap_state(layer, "num_batches_tracked", neap_scalar(ctx, NEAP_I64, 0));
    neap_scope_close(scope);
    layer->has_statistics = true;
}

neap_layer *neap_batch_norm_with(neap_layer *parent, const char *name, int64_t channels,
                                 const neap_batch_norm_options *given) {
    neap_batch_norm_options options;
    read_batch_norm_options(neap_layer_context(parent), given, &options);
    layer_check_size(parent, name, "the number of channels", channels);
    if (!(options.momentum >= 0 && options.momentum <= 1))
        return layer_refuse(parent, name, "momentum must be from 0 to 1, got %g", options.momentum);
    struct channel_norm sizes = {.channels = channels,
                                 .eps = options.eps,
                                 .momentum = options.momentum,
                                 .relu = options.relu};
    neap_layer *layer =
        build(&batch_norm_type, parent, name, sizes, options.affine, options.affine);
    if (layer && options.track_statistics)
        add_running_statistics(layer);
    return layer_finish(layer);
}

static void group_norm(neap_layer *layer, const neap_tensor *inputs, int count,
                       neap_tensor *outputs) {
    const struct channel_norm *self = layer->data;
    check_channels(layer, inputs[0]);
    outputs[0] =
        neap_apply_group_norm(inputs[0], self->groups, self->scale, self->shift, self->eps);
}

static const struct layer_type group_norm_type = {
    .name = "group_norm", .data_bytes = sizeof(struct channel_norm), .forward = group_norm};

neap_layer *neap_group_norm_with(neap_layer *parent, const char *name, int64_t groups,
                                 int64_t channels, const neap_norm_options *given) {
    neap_norm_options options = *NEAP_NORM_OPTIONS();
    options_overlay(neap_layer_context(parent), "neap_norm_options", &options, given);
    layer_check_size(parent, name, "the number of channels", channels);
    if (groups < 1 || channels % groups != 0)
        return layer_refuse(parent, name,
                            "group_norm cannot divide %" PRId64 " channels into %" PRId64 " groups",
                            channels, groups);
    struct channel_norm sizes = {.channels = channels, .groups = groups, .eps = options.eps};
    neap_layer *layer = build(&group_norm_type, parent, name, sizes, options.affine,
                              options.affine && options.bias);
    if (layer)
        layer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
    return layer_finish(layer);
}
