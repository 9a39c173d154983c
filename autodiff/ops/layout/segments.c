/* Sums, means and maxima of the rows that share an index. */
#include "neap/graph.h"

#include "autodiff/in_ops.h"
#include "autodiff/ops/arithmetic/pointwise.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/launch.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/shape.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <math.h>

enum { INDICES, SAVED_COUNT };

/* These work on rows [n, width]. */
typedef neap_tensor segment_op(neap_tensor rows, neap_tensor indices, int64_t count);

/* Sums, or with `starts` [count, 1] maxima that start from those. */
static struct tensor *scatter_rows(const struct tensor *rows, const struct tensor *indices,
                                   int64_t count, const struct tensor *starts) {
    if (!rows || !indices)
        return NULL;
    struct tensor *out = tensor_new(rows->ctx, rows->dtype, NEAP_SHAPE(count, rows->shape.dims[1]));
    out = starts ? tensor_copy_into(out, starts) : tensor_fill(out, 0);
    if (rows->count > 0)
        launch_scatter_add(rows->ctx,
                           &(struct gather_args){.dtype = rows->dtype,
                                                 .index_dtype = indices->dtype,
                                                 .whole_rows = true,
                                                 .keeps_larger = starts != NULL,
                                                 .outer = 1,
                                                 .size = count,
                                                 .picks = indices->count,
                                                 .inner = rows->shape.dims[1],
                                                 .indices = tensor_data(tensor_dense(indices)),
                                                 .table = tensor_data(out),
                                                 .picked = tensor_data(tensor_dense(rows)),
                                                 .fault = fault_target(rows->ctx)});
    return out;
}

static void sum_backward(struct node *node) {
    give_handle(node, 0,
                neap_apply_embedding(handle_of(saved(node, INDICES)), gradient_handle(node, 0)));
}

static const struct node_type sum_type = {.name = "segment_sum",
                                          .saved_count = SAVED_COUNT,
                                          .backward = sum_backward,
                                          .in_ops = sum_backward};

static neap_tensor sum_rows(neap_tensor rows, neap_tensor indices, int64_t count) {
    const struct tensor *x = resolve(rows, sum_type.name),
                        *places = resolve(indices, sum_type.name);
    struct tensor *out = scatter_rows(x, places, count, NULL);
    save(RECORD(&sum_type, out, x), INDICES, places);
    return handle_of(out);
}

/* [count, 1]. */
static neap_tensor count_members(neap_tensor rows, neap_tensor indices, int64_t count) {
    return sum_rows(neap_ones(rows.ctx, neap_dtype_of(rows), NEAP_SHAPE(neap_count(indices), 1)),
                    indices, count);
}

static neap_tensor mean_rows(neap_tensor rows, neap_tensor indices, int64_t count) {
    return neap_div(sum_rows(rows, indices, count),
                    neap_clamp(count_members(rows, indices, count), 1, INFINITY));
}

enum { SAVED_ROWS = SAVED_COUNT, SAVED_MAXIMA, SAVED_MAX_COUNT };

static void max_backward(struct node *node) {
    neap_tensor indices = handle_of(saved(node, INDICES)), x = handle_of(saved(node, SAVED_ROWS));
    neap_tensor largest = neap_apply_embedding(indices, handle_of(saved(node, SAVED_MAXIMA)));
    neap_tensor chosen = pointwise_apply(POINTWISE_same, x, largest, 0);
    neap_tensor ties = sum_rows(chosen, indices, node->outputs[0].shape.dims[0]);
    neap_tensor shares = neap_div(gradient_handle(node, 0), neap_clamp(ties, 1, INFINITY));
    give_handle(node, 0,
                pointwise_apply(POINTWISE_mask, neap_apply_embedding(indices, shares), chosen, 0));
}

static const struct node_type max_type = {.name = "segment_max",
                                          .saved_count = SAVED_MAX_COUNT,
                                          .backward = max_backward,
                                          .in_ops = max_backward};

static neap_tensor max_rows(neap_tensor rows, neap_tensor indices, int64_t count) {
    const struct tensor *x = resolve(rows, max_type.name),
                        *places = resolve(indices, max_type.name);
    neap_tensor starts = neap_where(neap_cast(count_members(rows, indices, count), NEAP_BOOL),
                                    neap_scalar_like(rows, -INFINITY), neap_scalar_like(rows, 0));
    struct tensor *out = scatter_rows(x, places, count, resolve(starts, max_type.name));
    struct node *node = RECORD(&max_type, out, x);
    save(node, INDICES, places);
    save(node, SAVED_ROWS, x);
    save(node, SAVED_MAXIMA, out);
    return handle_of(out);
}

static bool check_segments(const struct tensor *x, const struct tensor *indices, int64_t count) {
    if (!require_float(x) || !require_indices(indices, "indices"))
        return false;
    if (x->shape.rank == 0 || !shape_equal(indices->shape, shape_leading(x->shape, 1)))
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [n, ..] and indices [n], got %s and %s",
                       SHAPE_TEXT(x->shape), SHAPE_TEXT(indices->shape));
    return count >= (indices->count > 0) ||
           fail_op(x->ctx, NEAP_ERROR_INDEX,
                   "cannot put %" PRId64 " rows into %" PRId64 " segments", indices->count, count);
}

static neap_tensor apply(const char *name, segment_op *op, neap_tensor x, neap_tensor indices,
                         int64_t count) {
    struct call call = {.op = name};
    const struct tensor *values = call_operand(&call, x), *places = call_operand(&call, indices);
    if (!call_begin(&call) || !check_segments(values, places, count))
        return call_end(&call, NULL);
    neap_shape shape = values->shape;
    neap_shape rows = NEAP_SHAPE(shape.dims[0], shape_span(shape, 1, shape.rank));
    shape.dims[0] = count;
    return call_end_handle(
        &call,
        neap_reshape(op(neap_reshape(handle_of(values), rows), handle_of(places), count), shape));
}

neap_tensor neap_segment_sum(neap_tensor x, neap_tensor indices, int64_t count) {
    return apply("segment_sum", sum_rows, x, indices, count);
}

neap_tensor neap_segment_mean(neap_tensor x, neap_tensor indices, int64_t count) {
    return apply("segment_mean", mean_rows, x, indices, count);
}

neap_tensor neap_segment_max(neap_tensor x, neap_tensor indices, int64_t count) {
    return apply("segment_max", max_rows, x, indices, count);
}
