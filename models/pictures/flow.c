/* The density of bytes under a flow. Noise spreads each byte over its 1/256 of the unit interval,
 * and the logit stretches that interval's crowded ends. */
#include "layers/tree/layer.h"
#include "models/pictures/task.h"
#include "neap/autodiff.h"
#include "neap/ops.h"
#include "neap/reversible.h"
#include "tensor/shape.h"

#include <math.h>

#define MARGIN 1e-4 /* kept from 0 and 1 */
#define BYTE_WIDTH ((1 - 2 * MARGIN) / 256)

static neap_tensor sum_each(neap_tensor x) {
    return neap_sum(neap_reshape(x, NEAP_SHAPE(neap_dim(x, 0), -1)), .axes = NEAP_AXES(1));
}

static neap_tensor log_share(neap_tensor bytes) {
    return neap_log(neap_add_scalar(neap_mul_scalar(bytes, BYTE_WIDTH), MARGIN));
}

/* Gives the logits, and in *nats what they add to the loss, but for a constant. */
static neap_tensor dequantise(neap_tensor pixels, neap_key key, neap_tensor *nats) {
    neap_ctx *ctx = pixels.ctx;
    neap_tensor bytes = neap_cast(pixels, ctx->dtype);
    bytes = neap_add(bytes, neap_random_uniform(ctx, ctx->dtype, neap_shape_of(pixels), key));
    neap_tensor below = log_share(bytes), above = log_share(neap_add_scalar(neap_neg(bytes), 256));
    *nats = sum_each(neap_add(below, above));
    return neap_sub(below, above);
}

/* How many outputs it has before its log-determinant, or 0. */
static int count_latents(neap_layer *flow) {
    struct signature signature = layer_signature(flow);
    if (signature.inputs == 1 && signature.side_outputs > 0 && signature.outputs < NEAP_MAX_PORTS)
        return signature.outputs;
    return fail_at(flow->ctx, flow->path, NEAP_ERROR_ARGUMENT,
                   "a flow must have one input, and its log-determinant as a side output");
}

neap_tensor neap_flow_bits(neap_layer *flow, neap_tensor pixels, neap_key key) {
    neap_ctx *ctx = layer_healthy_context(flow);
    int latents = ctx ? count_latents(flow) : 0;
    if (latents && neap_dtype_of(pixels) != NEAP_U8)
        fail(ctx, NEAP_ERROR_DTYPE, "a flow's pixels must be bytes");
    if (!is_healthy(ctx))
        return (neap_tensor){.ctx = neap_layer_context(flow)};
    neap_scope whole = neap_scope_open(ctx), early = neap_scope_open(ctx);
    neap_tensor nats, outputs[NEAP_MAX_PORTS], x = dequantise(pixels, key, &nats);
    neap_call_many(flow, &x, 1, outputs, latents + 1);
    nats = neap_sub(nats, outputs[latents]);
    for (int i = 0; i < latents; i++)
        nats = neap_add(nats, neap_mul_scalar(sum_each(neap_square(outputs[i])), 0.5));
    nats = neap_scope_return(early, nats);
    neap_shape shape = neap_shape_of(pixels);
    nats = neap_mul_scalar(nats, 1 / (double)shape_span(shape, 1, shape.rank));
    nats = neap_add_scalar(nats, log(2 * M_PI) / 2 - log(BYTE_WIDTH));
    return neap_scope_return(whole, neap_mul_scalar(nats, M_LOG2E));
}

neap_tensor neap_sample_flow(neap_layer *flow, neap_shape shape, double temperature, neap_key key) {
    neap_ctx *ctx = layer_healthy_context(flow);
    int latents = ctx ? count_latents(flow) : 0;
    if (latents && !(temperature >= 0 && isfinite(temperature)))
        fail(ctx, NEAP_ERROR_ARGUMENT, "the temperature must be finite and 0 or more, got %g",
             temperature);
    if (!is_healthy(ctx))
        return (neap_tensor){.ctx = neap_layer_context(flow)};
    neap_scope scope = neap_no_grad(ctx);
    bool was_training = neap_is_training(ctx);
    neap_set_training(ctx, false);
    int64_t count = shape.dims[0];
    shape.dims[0] = 1; /* one example shows the outputs' shapes */
    neap_tensor z[NEAP_MAX_PORTS], x = neap_zeros(ctx, ctx->dtype, shape);
    neap_call_many(flow, &x, 1, z, latents);
    for (int i = 0; i < latents; i++) {
        shape = neap_shape_of(z[i]);
        shape.dims[0] = count;
        z[i] = neap_mul_scalar(
            neap_random_normal(ctx, ctx->dtype, shape, neap_fold_key(key, (uint64_t)i)),
            temperature);
    }
    neap_invert(flow, z, latents, &x, 1);
    neap_set_training(ctx, was_training);
    x = neap_mul_scalar(neap_add_scalar(neap_sigmoid(x), -MARGIN), 1 / BYTE_WIDTH);
    return neap_scope_return(scope, neap_cast(x, NEAP_U8));
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    const struct pictures_task *own = user;
    neap_layer *flow = own->task.model;
    return neap_mean(neap_flow_bits(flow, augmented(own, batch[PIXELS]), neap_call_key(flow->ctx)));
}

/* With the same noise at every step, so that only the weights move the score. */
static neap_score score(const neap_tensor *batch, void *user) {
    const struct pictures_task *own = user;
    neap_score sum = {.correct = -1, .count = neap_dim(batch[PIXELS], 0)};
    neap_item(neap_sum(neap_flow_bits(own->task.model, batch[PIXELS], neap_make_key(0))),
              &sum.loss);
    return sum;
}

const neap_task *neap_flow_task_with(neap_layer *flow, const neap_pictures *pictures,
                                     const neap_task_options *given) {
    struct pictures_task *own = pictures_task_new(flow, pictures, given, "flow", false);
    if (!own)
        return NULL;
    own->task.loss = loss;
    own->task.score = score;
    return &own->task;
}
