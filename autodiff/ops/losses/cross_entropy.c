/* Cross-entropy of logits, with class weights and label smoothing. */
#include "autodiff/ops/losses/cross_entropy.h"

#include "autodiff/in_ops.h"
#include "autodiff/ops/losses/loss.h"
#include "neap/arrange.h"
#include "neap/nn.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/view.h"

DEFINE_OPTIONS(cross_entropy, NEAP_CROSS_ENTROPY_OPTIONS)

enum { LOGITS, TARGETS, CLASS_WEIGHTS, STATISTICS, SAVED_COUNT };

static bool check_class_weights(const struct tensor *weights, const struct tensor *like,
                                int64_t classes) {
    if (needs_gradient(weights))
        return fail_op(like->ctx, NEAP_ERROR_ARGUMENT,
                       "has no gradient for its class weights: detach them");
    return require_same_dtype(like, weights) &&
           require_shape(weights, NEAP_SHAPE(classes), "class weights");
}

bool prepare_labels(struct labels *labels, const struct tensor *like, neap_shape logits) {
    neap_ctx *ctx = like->ctx;
    if (shape_last(logits) < 1)
        return fail_op(ctx, NEAP_ERROR_SHAPE,
                       "wants logits [.., classes] with at least one class, got %s",
                       SHAPE_TEXT(logits));
    if (!(labels->smoothing >= 0 && labels->smoothing <= 1))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants label smoothing from 0 to 1, got %g",
                       labels->smoothing);
    if (!require_float(like) || !require_indices(labels->targets, "targets") ||
        !require_shape(labels->targets, shape_leading(logits, logits.rank - 1), "targets") ||
        (labels->class_weights &&
         !check_class_weights(labels->class_weights, like, shape_last(logits))))
        return false;
    labels->targets = tensor_dense(labels->targets);
    labels->class_weights = tensor_dense(labels->class_weights);
    return is_healthy(ctx);
}

struct cross_entropy_args score_arguments(const struct tensor *logits, int64_t first_class,
                                          int64_t all_classes, struct labels labels,
                                          struct scores scores) {
    int64_t classes = shape_last(logits->shape);
    return (struct cross_entropy_args){
        .dtype = logits->dtype,
        .target_dtype = labels.targets->dtype,
        .is_narrow = is_narrow(logits),
        .rows = labels.targets->count,
        .classes = classes,
        .first_class = first_class,
        .all_classes = all_classes,
        .ignore_index = labels.ignore_index,
        .smoothing = labels.smoothing,
        .logits = tensor_data(logits),
        .targets = tensor_data(labels.targets),
        .class_weights = tensor_data(tensor_slice(labels.class_weights, 0, first_class, classes)),
        .losses = tensor_data(scores.losses),
        .row_weights = tensor_data(scores.row_weights),
        .statistics = tensor_data(scores.statistics),
        .fault = fault_target(logits->ctx)};
}

static void cross_entropy_backward(struct node *node) {
    struct cross_entropy_args args = *(const struct cross_entropy_args *)node->data;
    const struct tensor *dlogits = tensor_like(saved(node, LOGITS));
    args.logits = tensor_data(saved(node, LOGITS));
    args.targets = tensor_data(saved(node, TARGETS));
    args.class_weights = tensor_data(saved(node, CLASS_WEIGHTS));
    args.statistics = tensor_data(saved(node, STATISTICS));
    args.dlosses = tensor_data(tensor_dense(output_gradient(node, 0)));
    args.dlogits = tensor_data(dlogits);
    if (args.rows > 0)
        launch_cross_entropy_backward(node->ctx, &args);
    give(node, LOGITS, dlogits);
}

static void cross_entropy_in_ops(struct node *node) {
    const struct cross_entropy_args *args = node->data;
    neap_tensor logits =
        neap_reshape(saved_input(node, LOGITS, LOGITS), NEAP_SHAPE(args->rows, args->classes));
    neap_tensor targets = neap_reshape(neap_cast(handle_of(saved(node, TARGETS)), NEAP_I64),
                                       NEAP_SHAPE(args->rows, 1));
    neap_tensor classes = neap_range(node->ctx, NEAP_I64, 0, (double)args->classes, 1);
    neap_tensor shares = neap_cast(neap_equal(targets, classes), args->dtype);
    shares = neap_add_scalar(neap_mul_scalar(shares, args->smoothing - 1),
                             -args->smoothing / (double)args->classes);
    if (saved(node, CLASS_WEIGHTS))
        shares = neap_mul(shares, handle_of(saved(node, CLASS_WEIGHTS)));
    /* An ignored row may hold anything. */
    neap_tensor counts =
        neap_not_equal(targets, neap_scalar_like(targets, (double)args->ignore_index));
    neap_tensor zero = neap_scalar_like(logits, 0);
    neap_tensor terms = neap_mul(shares, neap_log_softmax(neap_where(counts, logits, zero), -1));
    splice(node, 0, neap_sum(neap_where(counts, terms, zero), .axes = NEAP_AXES(-1)));
}

static const struct node_type cross_entropy_type = {.name = "cross_entropy",
                                                    .saved_count = SAVED_COUNT,
                                                    .data_bytes = sizeof(struct cross_entropy_args),
                                                    .backward = cross_entropy_backward,
                                                    .in_ops = cross_entropy_in_ops};

neap_tensor cross_entropy(const struct tensor *logits, struct labels labels,
                          neap_reduction reduction) {
    const struct tensor *dense_logits = tensor_dense(logits);
    struct tensor *losses = tensor_new(logits->ctx, logits->dtype, labels.targets->shape);
    struct tensor *row_weights = tensor_like(losses);
    struct tensor *statistics =
        tensor_new(logits->ctx, logits->dtype, NEAP_SHAPE(labels.targets->count, ROW_STATISTICS));
    if (!dense_logits || !row_weights)
        return NEAP_NONE;
    struct cross_entropy_args args =
        score_arguments(dense_logits, 0, shape_last(logits->shape), labels,
                        (struct scores){losses, row_weights, statistics});
    if (args.rows > 0)
        launch_cross_entropy(logits->ctx, &args);
    args.losses = args.row_weights = NULL;

    struct node *node = RECORD(&cross_entropy_type, losses, logits);
    save_data(node, &args);
    save(node, LOGITS, dense_logits);
    save(node, TARGETS, labels.targets);
    save(node, CLASS_WEIGHTS, labels.class_weights);
    save(node, STATISTICS, statistics);
    if (reduction != NEAP_REDUCE_MEAN)
        return terms_or_sum(handle_of(losses), reduction);
    neap_tensor sum = neap_sum(handle_of(losses));
    return mean_of_batch(sum, neap_sum(handle_of(row_weights)), row_weights->count);
}

neap_tensor neap_cross_entropy_with(neap_tensor logits, neap_tensor targets,
                                    const neap_cross_entropy_options *given) {
    struct call call = {.op = "cross_entropy"};
    const struct tensor *x = call_operand(&call, logits);
    struct labels labels = {.targets = call_operand(&call, targets)};
    neap_cross_entropy_options options;
    read_cross_entropy_options(call.ctx, given, &options);
    labels.class_weights = call_optional(&call, options.class_weights);
    labels.ignore_index = options.ignore_index;
    labels.smoothing = options.label_smoothing;
    bool can_go_on = call_begin(&call) && prepare_labels(&labels, x, x->shape) &&
                     check_reduction(call.ctx, options.reduction);
    return call_end_handle(&call,
                           can_go_on ? cross_entropy(x, labels, options.reduction) : NEAP_NONE);
}
