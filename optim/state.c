/* What an optimizer keeps for each parameter. */
#include "optim/optim.h"

#include "autodiff/variable.h"
#include "layers/tree/layer.h"

enum moment_format moment_format_of(const neap_optim_options *options) {
    static const enum moment_format formats[] = {[NEAP_STATE_F32] = MOMENTS_PLAIN,
                                                 [NEAP_STATE_BF16] = MOMENTS_BF16,
                                                 [NEAP_STATE_INT8] = MOMENTS_INT8};
    return formats[options->state];
}

/* A value for each row and one for each column, over the last two axes. */
static struct state_part factor_for(const struct tensor *weight, int part) {
    struct state_part factor = {part == STATE_SECOND, weight->dtype, weight->shape};
    if (factor.shape.rank >= 2) {
        factor.exists = true;
        factor.shape.dims[factor.shape.rank - (part == STATE_FIRST ? 1 : 2)] = 1;
    }
    return factor;
}

struct state_part state_part_for(const neap_optim_options *options, const struct tensor *weight,
                                 int part) {
    neap_method method = options->method;
    bool has_first = method == NEAP_ADAM || method == NEAP_ADAMW || options->momentum > 0;
    bool has_second = method != NEAP_SGD;
    if (part == STATE_UPDATES)
        return (struct state_part){has_first || has_second, NEAP_I64, NEAP_SCALAR};
    if (method == NEAP_ADAFACTOR)
        return factor_for(weight, part);
    bool exists = part == STATE_FIRST ? has_first : has_second;
    if (options->state == NEAP_STATE_F32)
        return (struct state_part){exists, weight->dtype, weight->shape};
    return (struct state_part){exists, NEAP_U8,
                               NEAP_SHAPE(packed_bytes(moment_format_of(options), weight->count))};
}

bool parameter_is_trained(const struct parameter_state *parameter) {
    return parameter->weight->count > 0 && variable_collects(node_of(parameter->weight));
}

static void release_part(struct tensor **part) {
    tensor_release(*part);
    *part = NULL;
}

static void take_back_part(neap_ctx *ctx, const struct undo *undo) {
    release_part(undo->subject);
}

static void reserve_part(const neap_optim *optim, struct parameter_state *parameter, int index) {
    struct state_part part = state_part_for(&optim->options, parameter->weight, index);
    if (!part.exists || parameter->state[index])
        return;
    sandbox_add(optim->ctx,
                (struct undo){.revert = take_back_part, .subject = &parameter->state[index]});
    struct tensor *zeros = tensor_new_lasting(
        optim->ctx, part.dtype, part.shape,
        (struct lasting){.kind = NEAP_MEMORY_OPTIMIZER, .source = source_of_zeros()});
    parameter->state[index] = is_healthy(optim->ctx) ? tensor_adopt(zeros) : NULL;
}

void parameter_reserve_state(const neap_optim *optim, struct parameter_state *parameter) {
    for (int part = 0; part < STATE_PARTS; part++)
        reserve_part(optim, parameter, part);
}

bool parameter_reserve(const neap_optim *optim, struct parameter_state *parameter) {
    if (!optim->options.update_in_backward)
        variable_reserve_gradient(node_of(parameter->weight));
    parameter_reserve_state(optim, parameter);
    return is_healthy(optim->ctx);
}

void parameter_wish(const struct parameter_state *parameter, wish_function *wish) {
    wish(parameter->weight->ctx, parameter->weight->buffer);
    for (int part = 0; part < STATE_PARTS; part++)
        wish(parameter->weight->ctx,
             parameter->state[part] ? parameter->state[part]->buffer : NULL);
}

void parameter_clear_state(struct parameter_state *parameter) {
    for (int part = 0; part < STATE_PARTS; part++) {
        struct tensor *state = parameter->state[part];
        if (state && !buffer_renew(state->ctx, state->buffer, source_of_zeros()))
            tensor_fill(state, 0);
    }
    parameter->has_history = false;
}

void parameter_release_state(struct parameter_state *parameter) {
    for (int part = 0; part < STATE_PARTS; part++)
        release_part(&parameter->state[part]);
}

struct estimate {
    neap_optim_options options;
    int64_t bytes;
};

static void add_bytes(const char *name, neap_tensor handle, bool is_parameter, void *user) {
    struct estimate *estimate = user;
    const struct tensor *weight = resolve(handle, "optim_bytes");
    for (int index = 0; is_parameter && needs_gradient(weight) && index < STATE_PARTS; index++) {
        struct state_part part = state_part_for(&estimate->options, weight, index);
        if (part.exists)
            estimate->bytes += shape_count(part.shape) * (int64_t)neap_dtype_size(part.dtype);
    }
}

int64_t neap_optim_bytes(const neap_layer *layer, const neap_optim_options *options) {
    neap_ctx *ctx = layer_healthy_context(layer);
    struct estimate estimate = {.bytes = 0};
    if (ctx && optim_read_options(ctx, options, &estimate.options))
        neap_visit(layer, add_bytes, &estimate);
    return is_healthy(ctx) ? estimate.bytes : -1;
}
