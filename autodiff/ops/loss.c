/* Losses. Each finds one term per element or row, and reduces those with ordinary ops. */
#include "autodiff/ops/loss.h"

#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/options.h"

DEFINE_OPTIONS(squared_error, NEAP_SQUARED_ERROR_OPTIONS)

bool check_reduction(neap_ctx *ctx, neap_reduction reduction) {
    return (unsigned)reduction <= NEAP_REDUCE_NONE ||
           fail_op(ctx, NEAP_ERROR_ARGUMENT, "got %d, which is not a reduction", (int)reduction);
}

neap_tensor weighted_mean(neap_tensor sum, neap_tensor weight) {
    neap_tensor zero = neap_scalar_like(sum, 0), is_empty = neap_equal(weight, zero);
    neap_tensor divisor = neap_where(is_empty, neap_scalar_like(sum, 1), weight);
    return neap_where(is_empty, zero, neap_div(sum, divisor));
}

neap_tensor unless_mean(neap_tensor terms, neap_reduction reduction) {
    return reduction == NEAP_REDUCE_NONE ? terms : neap_sum(terms);
}

/* The weights, stretched over the axes that follow theirs. */
static neap_tensor element_weights(const struct tensor *prediction, const struct tensor *weights) {
    neap_shape shape = prediction->shape;
    int rank = weights->shape.rank < shape.rank ? weights->shape.rank : shape.rank;
    if (!require_same_dtype(prediction, weights) ||
        !require_shape(weights, shape_leading(shape, rank), "weights"))
        return NEAP_NONE;
    for (int axis = rank; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    return neap_broadcast(neap_reshape(handle_of(weights), shape), prediction->shape);
}

static neap_tensor squared_error(const struct tensor *prediction, const struct tensor *target,
                                 const struct tensor *weights, neap_reduction reduction) {
    if (!require_float(prediction) || !require_shape(target, prediction->shape, "a target") ||
        !check_reduction(prediction->ctx, reduction))
        return NEAP_NONE;
    neap_tensor terms = neap_square(neap_sub(handle_of(prediction), handle_of(target)));
    neap_tensor stretched = weights ? element_weights(prediction, weights) : NEAP_NONE;
    if (weights)
        terms = neap_mul(terms, stretched);
    if (reduction != NEAP_REDUCE_MEAN)
        return unless_mean(terms, reduction);
    neap_tensor sum = neap_sum(terms);
    return weighted_mean(sum, weights ? neap_sum(stretched)
                                      : neap_scalar_like(sum, (double)prediction->count));
}

neap_tensor neap_squared_error_with(neap_tensor prediction, neap_tensor target,
                                    const neap_squared_error_options *given) {
    struct call call = {.op = "squared_error"};
    const struct tensor *x = call_operand(&call, prediction), *y = call_operand(&call, target);
    neap_squared_error_options options;
    read_squared_error_options(call.ctx, given, &options);
    const struct tensor *weights = call_optional(&call, options.weights);
    return call_end_handle(
        &call, call_begin(&call) ? squared_error(x, y, weights, options.reduction) : NEAP_NONE);
}
