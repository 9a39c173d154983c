/* Actnorm: (x - mean) * exp(log_scale - log_deviation) + bias. The first batch sets the mean and
 * the deviation, which are state. The flag that tells is on the device, so the host does the same
 * in every step, and a failed step takes all three back. */
#include "neap/flows.h"

#include "neap/autodiff.h"
#include "neap/ops.h"
#include "reversible/layers/scaling.h"
#include "runtime/options.h"

DEFINE_OPTIONS(actnorm, NEAP_ACTNORM_OPTIONS)

#define LEAST_VARIANCE 1e-12

struct actnorm {
    struct scaler scaler;
    neap_tensor log_scale, bias, mean, log_deviation, is_initialised;
    int axis;
};

static int channel_axis(const struct actnorm *self, neap_tensor x) {
    return self->axis < 0 ? self->axis + neap_rank(x) : self->axis;
}

static void observe(neap_layer *layer, neap_tensor x) {
    const struct actnorm *self = layer->data;
    neap_ctx *ctx = layer->ctx;
    if (!ctx->frame->training || ctx->frame->recomputing ||
        !check_channels(layer, x, self->axis, self->mean) ||
        neap_count(x) <= neap_count(self->mean))
        return;
    neap_axes others = {0};
    for (int axis = 0; axis < neap_rank(x); axis++)
        if (axis != channel_axis(self, x))
            others.at[others.count++] = axis;
    neap_scope scope = neap_no_grad(ctx);
    x = neap_cast(x, neap_dtype_of(x));
    neap_tensor variance = neap_variance(x, .axes = others, .correction = 0);
    /* A channel that does not vary keeps its scale. */
    neap_tensor varies = neap_greater(variance, neap_scalar_like(variance, LEAST_VARIANCE));
    neap_tensor log_deviation =
        neap_mul_scalar(neap_log(neap_where(varies, variance, neap_scalar_like(variance, 1))), 0.5);
    neap_update_state(self->mean,
                      neap_where(self->is_initialised, self->mean, neap_mean(x, .axes = others)));
    neap_update_state(self->log_deviation,
                      neap_where(self->is_initialised, self->log_deviation, log_deviation));
    neap_update_state(self->is_initialised, neap_scalar(ctx, NEAP_BOOL, 1));
    neap_scope_close(scope);
}

static void find_terms(neap_layer *layer, neap_tensor x, const neap_tensor *others,
                       struct sides *sides, neap_tensor *terms) {
    const struct actnorm *self = layer->data;
    if (!check_channels(layer, x, self->axis, self->mean))
        return;
    neap_shape shape = {neap_rank(x) - channel_axis(self, x), {neap_count(self->mean)}};
    for (int axis = 1; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    terms[TERM_LOG_FACTOR] = neap_reshape(neap_sub(self->log_scale, self->log_deviation), shape);
    terms[TERM_FACTOR] = neap_exp(terms[TERM_LOG_FACTOR]);
    /* The product saves a copy of the mean, which a later call writes again. */
    terms[TERM_SHIFT] =
        neap_add(neap_reshape(self->bias, shape),
                 neap_mul(neap_reshape(neap_neg(self->mean), shape), terms[TERM_FACTOR]));
}

static void run(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    struct sides sides = sides_of(inputs, count, 1);
    outputs[0] = inputs[0];
    run_scaler(layer, is_inverse, outputs, &sides);
    sides_finish(&sides, outputs, 1);
}

DEFINE_DIRECTIONS(run)

static void list_blocks(struct block_list *list, neap_layer *layer,
                        const struct placement *caller) {
    list_scaler(list, layer, caller, 0);
}

static const struct reversible_type type = {
    {"actnorm", sizeof(struct actnorm), run_forward, .inverse = run_inverse}, list_blocks};

neap_layer *neap_actnorm_with(neap_layer *parent, const char *name, int64_t channels,
                              const neap_actnorm_options *given) {
    neap_actnorm_options options;
    read_actnorm_options(neap_layer_context(parent), given, &options);
    layer_check_size(parent, name, "the number of channels", channels);
    check_least_factor(parent, name, options.least_factor);
    neap_layer *layer = layer_new(parent, name, &type.base);
    if (!layer)
        return NULL;
    neap_ctx *ctx = layer->ctx;
    neap_shape shape = NEAP_SHAPE(channels);
    struct actnorm *self = layer->data;
    *self =
        (struct actnorm){{find_terms, {options.least_factor, true, observe}}, .axis = options.axis};
    self->log_scale = neap_parameter(layer, "log_scale", shape, NEAP_CONSTANT(0));
    self->bias = neap_parameter(layer, "bias", shape, NEAP_CONSTANT(0));
    neap_scope scope = neap_scope_open(ctx);
    self->mean = neap_state(layer, "mean", neap_zeros(ctx, ctx->dtype, shape));
    self->log_deviation = neap_state(layer, "log_deviation", neap_zeros(ctx, ctx->dtype, shape));
    self->is_initialised = neap_state(layer, "initialised", neap_scalar(ctx, NEAP_BOOL, 0));
    neap_scope_close(scope);
    layer->signature.side_outputs = 1;
    layer->has_statistics = layer->is_builtin_part = true;
    return layer_finish(layer);
}
