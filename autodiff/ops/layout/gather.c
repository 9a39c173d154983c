/* Ops that pick by index: gather and embedding. */
#include "autodiff/ops/layout/gather.h"
#include "autodiff/backward.h"
#include "autodiff/variable.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/storage/formats.h"
#include "tensor/view.h"

enum { INDICES, SAVED_COUNT };

static void gather_backward(struct node *node) {
    struct gather_args args = *(const struct gather_args *)node->data;
    args.indices = tensor_data(saved(node, INDICES));
    args.table = tensor_data(accumulator(node, 0));
    args.picked = tensor_data(tensor_dense(output_gradient(node, 0)));
    if (args.table && args.picked)
        launch_scatter_add(node->ctx, &args);
}

static struct tensor *gather_tangent(const struct node *node, const struct tensor *table) {
    struct gather_args args = *(const struct gather_args *)node->data;
    struct tensor *out = tensor_new(node->ctx, args.dtype, node->outputs[0].shape);
    args.indices = tensor_data(saved(node, INDICES));
    args.table = tensor_data(tensor_dense(table));
    args.picked = tensor_data(out);
    if (args.picked)
        launch_gather(node->ctx, &args);
    return out;
}

static void embedding_backward(struct node *node) {
    struct node *table = node->inputs[0].node;
    if (wants(node, 0) && is_variable(table) && variable_takes_rows(table))
        variable_add_rows(table, saved(node, INDICES), output_gradient(node, 0));
    else
        gather_backward(node);
}

static const struct node_type gather_type = {.name = "gather",
                                             .saved_count = SAVED_COUNT,
                                             .data_bytes = sizeof(struct gather_args),
                                             .backward = gather_backward,
                                             .tangent = gather_tangent};
static const struct node_type embedding_type = {.name = "embedding",
                                                .saved_count = SAVED_COUNT,
                                                .data_bytes = sizeof(struct gather_args),
                                                .backward = embedding_backward,
                                                .tangent = gather_tangent};

static bool check_indices(const struct tensor *table, int axis, const struct tensor *indices) {
    return require_indices(indices, "indices") &&
           (table->shape.dims[axis] > 0 || indices->count == 0 ||
            fail_op(table->ctx, NEAP_ERROR_INDEX, "has nothing to pick from in %s",
                    SHAPE_TEXT(table->shape)));
}

bool check_picks(const struct tensor *x, int axis, const struct tensor *indices) {
    neap_shape shape = x->shape;
    if (indices->shape.rank == shape.rank)
        shape.dims[axis] = indices->shape.dims[axis];
    return require_shape(indices, shape, "indices") && check_indices(x, axis, indices);
}

/* `args` comes with its extents. */
static struct tensor *pick(const struct node_type *type, const struct tensor *table,
                           const struct tensor *indices, neap_shape shape,
                           struct gather_args args) {
    neap_ctx *ctx = table->ctx;
    struct tensor *out = tensor_new(ctx, table->dtype, shape);
    const struct tensor *dense_indices = tensor_dense(indices);
    args.dtype = table->dtype;
    args.index_dtype = indices->dtype;
    args.indices = tensor_data(dense_indices);
    args.table = tensor_data(tensor_dense(table));
    args.picked = tensor_data(out);
    args.fault = fault_target(ctx);
    if (args.picked)
        launch_gather(ctx, &args);

    struct node *node = RECORD(type, out, table);
    save_data(node, &args);
    save(node, INDICES, dense_indices);
    return out;
}

static struct tensor *gather(const struct tensor *x, int axis, const struct tensor *indices) {
    if (!shape_axis(x->ctx, x->shape, &axis) || !check_picks(x, axis, indices))
        return NULL;
    neap_shape shape = indices->shape;
    struct gather_args args = {.outer = shape_span(shape, 0, axis),
                               .size = x->shape.dims[axis],
                               .picks = shape.dims[axis],
                               .inner = shape_span(shape, axis + 1, shape.rank)};
    return pick(&gather_type, x, indices, shape, args);
}

neap_tensor neap_gather(neap_tensor x, int axis, neap_tensor indices) {
    struct call call = {.op = "gather"};
    const struct tensor *table = call_operand(&call, x), *picks = call_operand(&call, indices);
    return call_end(&call, call_begin(&call) ? gather(table, axis, picks) : NULL);
}

/* A table that has a format is frozen, so there is nothing to record. */
static struct tensor *widen_rows(const struct tensor *indices, const struct tensor *table,
                                 neap_shape shape) {
    struct tensor *out =
        require_indices(indices, "indices") ? tensor_new(table->ctx, NEAP_F32, shape) : NULL;
    struct widen_args args = {.format = table->buffer->format,
                              .index_dtype = indices->dtype,
                              .size = table->shape.dims[0],
                              .picks = indices->count,
                              .width = table->shape.dims[1],
                              .indices = tensor_data(tensor_dense(indices)),
                              .table = tensor_data(table),
                              .out = tensor_data(out),
                              .fault = fault_target(table->ctx)};
    if (args.out)
        launch_widen(table->ctx, &args);
    return out;
}

static struct tensor *embed(const struct tensor *indices, const struct tensor *table) {
    if (table->shape.rank != 2 || indices->shape.rank == NEAP_MAX_RANK) {
        fail_op(table->ctx, NEAP_ERROR_SHAPE,
                "wants indices of a rank below %d and a table [rows, width], got %s and %s",
                NEAP_MAX_RANK, SHAPE_TEXT(indices->shape), SHAPE_TEXT(table->shape));
        return NULL;
    }
    neap_shape shape = indices->shape;
    shape.dims[shape.rank++] = table->shape.dims[1];
    if (is_in_whole_blocks(table))
        return widen_rows(indices, table, shape);
    struct gather_args args = {.whole_rows = true,
                               .outer = 1,
                               .size = table->shape.dims[0],
                               .picks = indices->count,
                               .inner = table->shape.dims[1]};
    return check_indices(table, 0, indices) ? pick(&embedding_type, table, indices, shape, args)
                                            : NULL;
}

neap_tensor neap_apply_embedding(neap_tensor indices, neap_tensor table) {
    struct call call = {.op = "embedding", .applies_weights = true};
    const struct tensor *picks = call_operand(&call, indices),
                        *rows = call_weight_operand(&call, table);
    if (call_begin(&call) && rows->buffer->has_merged_adapter)
        fail_op(call.ctx, NEAP_ERROR_ARGUMENT,
                "got a table that neap_merge_lora has changed for the linear layer that shares it: "
                "keep that layer's adapter unmerged");
    return call_end(&call, is_healthy(call.ctx) ? embed(picks, rows) : NULL);
}
