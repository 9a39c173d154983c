/* Losses whose terms are a pointwise row of a prediction and a target. */
#include "autodiff/ops/arithmetic/pointwise.h"
#include "autodiff/ops/losses/loss.h"
#include "autodiff/variable.h"
#include "neap/losses.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

DEFINE_OPTIONS(loss, NEAP_LOSS_OPTIONS)
DEFINE_OPTIONS(binary_cross_entropy, NEAP_BINARY_CROSS_ENTROPY_OPTIONS)

/* The weights, stretched over the axes that follow theirs. */
static neap_tensor term_weights(const struct tensor *terms, const struct tensor *weights) {
    neap_shape shape = terms->shape;
    int rank = weights->shape.rank < shape.rank ? weights->shape.rank : shape.rank;
    if (!require_same_dtype(terms, weights) ||
        !require_shape(weights, shape_leading(shape, rank), "weights"))
        return NEAP_NONE;
    for (int axis = rank; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    return neap_broadcast(neap_reshape(handle_of(weights), shape), terms->shape);
}

static neap_tensor reduce_terms(struct call *call, neap_tensor prediction, neap_tensor terms,
                                neap_tensor given_weights, neap_reduction reduction) {
    const struct tensor *each = call_operand(call, terms);
    const struct tensor *weights = call_optional(call, given_weights);
    if (!is_healthy(call->ctx) || !check_reduction(call->ctx, reduction))
        return NEAP_NONE;
    neap_tensor stretched = weights ? term_weights(each, weights) : NEAP_NONE;
    if (weights)
        terms = neap_mul(terms, stretched);
    if (reduction != NEAP_REDUCE_MEAN)
        return terms_or_sum(terms, reduction);
    neap_tensor sum = neap_sum(terms);
    neap_tensor weight = weights ? neap_sum(stretched) : neap_scalar_like(sum, (double)each->count);
    bool is_penalty = is_variable(node_of(resolve(prediction, call->op))); /* on a parameter */
    return is_penalty ? weighted_mean(sum, weight) : mean_of_batch(sum, weight, each->count);
}

static bool begin_loss(struct call *call, neap_tensor *prediction, neap_tensor *target) {
    const struct tensor *x = call_operand(call, *prediction), *y = call_operand(call, *target);
    *prediction = handle_of(x);
    *target = handle_of(y);
    return call_begin(call) && require_float(x) && require_shape(y, x->shape, "a target");
}

static neap_tensor loss(const char *name, enum pointwise_op op, double delta, neap_tensor x,
                        neap_tensor y, const neap_loss_options *given) {
    struct call call = {.op = name};
    neap_loss_options options;
    if (!begin_loss(&call, &x, &y) || !read_loss_options(call.ctx, given, &options))
        return call_end(&call, NULL);
    if (op == POINTWISE_huber && !(delta > 0))
        fail_op(call.ctx, NEAP_ERROR_ARGUMENT, "wants a delta above 0, got %g", delta);
    neap_tensor terms = pointwise_apply(op, x, y, delta);
    if (op == POINTWISE_kl_divergence)
        terms = neap_sum(terms, .axes = NEAP_AXES(-1));
    return call_end_handle(&call,
                           reduce_terms(&call, x, terms, options.weights, options.reduction));
}

neap_tensor neap_squared_error_with(neap_tensor prediction, neap_tensor target,
                                    const neap_loss_options *options) {
    return loss("squared_error", POINTWISE_squared_error, 0, prediction, target, options);
}

neap_tensor neap_l1_loss_with(neap_tensor prediction, neap_tensor target,
                              const neap_loss_options *options) {
    return loss("l1_loss", POINTWISE_l1, 0, prediction, target, options);
}

neap_tensor neap_huber_loss_with(neap_tensor prediction, neap_tensor target, double delta,
                                 const neap_loss_options *options) {
    return loss("huber_loss", POINTWISE_huber, delta, prediction, target, options);
}

neap_tensor neap_kl_divergence_with(neap_tensor log_probabilities, neap_tensor target,
                                    const neap_loss_options *options) {
    return loss("kl_divergence", POINTWISE_kl_divergence, 0, log_probabilities, target, options);
}

static neap_tensor binary_terms(neap_tensor x, neap_tensor target,
                                const neap_binary_cross_entropy_options *options) {
    enum pointwise_op op = options->from_probabilities ? POINTWISE_binary_of_probabilities
                                                       : POINTWISE_binary_of_logits;
    double smoothing = options->label_smoothing;
    if (!(smoothing >= 0 && smoothing <= 1))
        fail_op(x.ctx, NEAP_ERROR_ARGUMENT, "wants label_smoothing from 0 to 1, got %g", smoothing);
    if (smoothing > 0)
        target = neap_add_scalar(neap_mul_scalar(target, 1 - smoothing), smoothing / 2);
    neap_tensor terms = pointwise_apply(op, x, target, 0);
    if (neap_is_none(options->positive_weights))
        return terms;
    /* The terms count the 1s once already. */
    neap_tensor extra = neap_add_scalar(options->positive_weights, -1);
    neap_tensor share = neap_mul(target, neap_broadcast(extra, neap_shape_of(target)));
    neap_tensor if_one = pointwise_apply(op, x, neap_scalar_like(x, 1), 0);
    return neap_add(terms, neap_mul(share, if_one));
}

neap_tensor neap_binary_cross_entropy_with(neap_tensor logits, neap_tensor target,
                                           const neap_binary_cross_entropy_options *given) {
    struct call call = {.op = "binary_cross_entropy"};
    neap_binary_cross_entropy_options options;
    if (!begin_loss(&call, &logits, &target) ||
        !read_binary_cross_entropy_options(call.ctx, given, &options))
        return call_end(&call, NULL);
    neap_tensor terms = binary_terms(logits, target, &options);
    return call_end_handle(&call,
                           reduce_terms(&call, logits, terms, options.weights, options.reduction));
}
