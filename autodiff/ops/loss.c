/* Losses. Each finds one term per element or row, and reduces those with ordinary ops. */
#include "autodiff/backward.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/options.h"
#include "tensor/view.h"

DEFINE_OPTIONS(cross_entropy, NEAP_CROSS_ENTROPY_OPTIONS)
DEFINE_OPTIONS(squared_error, NEAP_SQUARED_ERROR_OPTIONS)

static bool check_reduction(neap_ctx *ctx, neap_reduction reduction) {
    return (unsigned)reduction <= NEAP_REDUCE_NONE ||
           fail_op(ctx, NEAP_ERROR_ARGUMENT, "got %d, which is not a reduction", (int)reduction);
}

/* sum / weight, or 0 with no gradient where there is no weight. */
static neap_tensor weighted_mean(neap_tensor sum, neap_tensor weight) {
    neap_tensor zero = neap_scalar_like(sum, 0), is_empty = neap_equal(weight, zero);
    neap_tensor divisor = neap_where(is_empty, neap_scalar_like(sum, 1), weight);
    return neap_where(is_empty, zero, neap_div(sum, divisor));
}

static neap_tensor unless_mean(neap_tensor terms, neap_reduction reduction) {
    return reduction == NEAP_REDUCE_NONE ? terms : neap_sum(terms);
}

enum { LOGITS, TARGETS, LOG_SUMS, SAVED_COUNT };

static void cross_entropy_backward(struct node *node) {
    struct cross_entropy_args args = *(const struct cross_entropy_args *)node->data;
    const struct tensor *dlogits = tensor_like(saved(node, LOGITS));
    args.dlosses = tensor_data(tensor_dense(output_gradient(node, 0)));
    args.dlogits = tensor_data(dlogits);
    args.losses = NULL;
    if (args.rows > 0)
        launch_cross_entropy_backward(node->ctx, &args);
    give(node, LOGITS, dlogits);
}

static const struct node_type cross_entropy_type = {
    "cross_entropy", SAVED_COUNT, sizeof(struct cross_entropy_args), cross_entropy_backward, NULL};

static struct tensor *row_losses(const struct tensor *logits, const struct tensor *targets,
                                 int64_t ignore_index) {
    neap_ctx *ctx = logits->ctx;
    const struct tensor *dense_logits = tensor_dense(logits),
                        *dense_targets = tensor_dense(targets);
    struct tensor *losses = tensor_new(ctx, logits->dtype, targets->shape);
    const struct tensor *log_sums = tensor_new(ctx, logits->dtype, NEAP_SHAPE(targets->count, 2));
    struct cross_entropy_args args = {.dtype = logits->dtype,
                                      .target_dtype = targets->dtype,
                                      .rows = targets->count,
                                      .classes = shape_last(logits->shape),
                                      .ignore_index = ignore_index,
                                      .logits = tensor_data(dense_logits),
                                      .targets = tensor_data(dense_targets),
                                      .losses = tensor_data(losses),
                                      .log_sums = tensor_data(log_sums),
                                      .fault = fault_target(ctx)};
    if (args.rows > 0)
        launch_cross_entropy(ctx, &args);

    struct node *node = RECORD(&cross_entropy_type, losses, logits);
    save_data(node, &args); /* its pointers stay good, because their tensors are saved */
    save(node, LOGITS, dense_logits);
    save(node, TARGETS, dense_targets);
    save(node, LOG_SUMS, log_sums);
    return losses;
}

static bool check_classes(const struct tensor *logits, const struct tensor *targets) {
    if (shape_last(logits->shape) < 1)
        return fail_op(logits->ctx, NEAP_ERROR_SHAPE,
                       "wants logits [.., classes] with at least one class, got %s",
                       SHAPE_TEXT(logits->shape));
    return require_float(logits) && require_indices(targets, "targets") &&
           require_shape(targets, shape_leading(logits->shape, logits->shape.rank - 1), "targets");
}

static neap_tensor cross_entropy(const struct tensor *logits, const struct tensor *targets,
                                 const neap_cross_entropy_options *options) {
    neap_ctx *ctx = logits->ctx;
    if (!check_classes(logits, targets) || !check_reduction(ctx, options->reduction))
        return NEAP_NONE;
    neap_tensor losses = handle_of(row_losses(logits, targets, options->ignore_index));
    if (options->reduction != NEAP_REDUCE_MEAN)
        return unless_mean(losses, options->reduction);
    neap_tensor ignored = neap_scalar(ctx, NEAP_I64, (double)options->ignore_index);
    neap_tensor counted =
        neap_sum(neap_not_equal(neap_cast(handle_of(targets), NEAP_I64), ignored));
    return weighted_mean(neap_sum(losses), neap_cast(counted, logits->dtype));
}

neap_tensor neap_cross_entropy_with(neap_tensor logits, neap_tensor targets,
                                    const neap_cross_entropy_options *given) {
    struct call call = {.op = "cross_entropy"};
    const struct tensor *x = call_operand(&call, logits), *classes = call_operand(&call, targets);
    neap_cross_entropy_options options;
    read_cross_entropy_options(call.ctx, given, &options);
    return call_end_handle(&call,
                           call_begin(&call) ? cross_entropy(x, classes, &options) : NEAP_NONE);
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
