/* Sparse matrices. A layout has them compressed both by row and by column, so that the product and
 * its gradient each gather, and nothing scatters. */
#include "neap/graph.h"

#include "autodiff/in_ops.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/launch.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/shape.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_SIZE = 1 << 28 };
enum { VALUES, X };
enum { SAVED_VALUES, SAVED_X, SAVED_LAYOUT, SAVED_COUNT };

/* A matrix or its transpose. Each has a half of the layout: its offsets, the columns and the places
 * of its entries by row, and then the row of each entry as it was given. */
struct side {
    int64_t rows, columns, entries;
    bool is_transposed;
};

static struct side other_side(struct side side) {
    return (struct side){side.columns, side.rows, side.entries, !side.is_transposed};
}

static int64_t half_length(struct side side) {
    return side.rows + 1 + 3 * side.entries;
}

static int64_t half_start(struct side side) {
    return side.is_transposed ? half_length(other_side(side)) : 0;
}

/* A counting sort, which keeps the order of a row's entries. `half` is zeroed. */
static void compress(struct side side, const int32_t *along, const int32_t *across, int32_t *half) {
    int32_t *offsets = half, *sorted = offsets + side.rows + 1, *places = sorted + side.entries;
    for (int64_t i = 0; i < side.entries; i++)
        offsets[along[i]]++;
    for (int64_t row = 0; row < side.rows; row++)
        offsets[row + 1] += offsets[row];
    for (int64_t i = side.entries - 1; i >= 0; i--) {
        int32_t at = --offsets[along[i]];
        sorted[at] = across[i];
        places[at] = (int32_t)i;
        places[side.entries + i] = along[i];
    }
}

static bool check_sizes(neap_ctx *ctx, struct side side) {
    return (uint64_t)(side.rows | side.columns | side.entries) < MOST_SIZE ||
           fail_op(ctx, NEAP_ERROR_SHAPE,
                   "wants sizes from 0 to below 2^28, got %" PRId64 " by %" PRId64 " with %" PRId64
                   " entries",
                   side.rows, side.columns, side.entries);
}

static bool check_entries(neap_ctx *ctx, struct side side, const int32_t *rows,
                          const int32_t *columns) {
    if (side.entries > 0 && (!rows || !columns))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "got NULL for its entries");
    for (int64_t i = 0; i < side.entries; i++)
        if ((uint32_t)rows[i] >= side.rows || (uint32_t)columns[i] >= side.columns)
            return fail_op(ctx, NEAP_ERROR_INDEX,
                           "got entry %" PRId64 " at (%" PRId32 ", %" PRId32
                           "), which is outside %" PRId64 " by %" PRId64,
                           i, rows[i], columns[i], side.rows, side.columns);
    return true;
}

neap_sparse_matrix neap_make_sparse_matrix(neap_ctx *ctx, int64_t rows, int64_t columns,
                                           const int32_t *entry_rows, const int32_t *entry_columns,
                                           int64_t entries) {
    struct call call = {.op = "make_sparse_matrix", .ctx = ctx};
    struct side side = {rows, columns, entries, false}, other = other_side(side);
    neap_tensor layout = NEAP_NONE;
    if (call_begin(&call) && check_sizes(ctx, side) &&
        check_entries(ctx, side, entry_rows, entry_columns)) {
        int64_t length = half_length(side) + half_length(other);
        int32_t *numbers = host_allocate(ctx, (size_t)length, sizeof *numbers);
        if (numbers) {
            compress(side, entry_rows, entry_columns, numbers);
            compress(other, entry_columns, entry_rows, numbers + half_start(other));
            layout = neap_from_array(ctx, NEAP_I32, NEAP_SHAPE(length), numbers);
        }
        free(numbers);
    }
    return (neap_sparse_matrix){rows, columns, entries, call_end_handle(&call, layout)};
}

static struct tensor *multiply(struct side side, const struct tensor *layout,
                               const struct tensor *values, const struct tensor *x);

/* The row of x [rows, ..] for each entry, as [entries, width]. */
static neap_tensor rows_of_entries(struct side side, const struct tensor *layout, neap_tensor x) {
    neap_shape shape = neap_shape_of(x);
    int64_t end = half_start(side) + half_length(side);
    return neap_apply_embedding(
        handle_of(tensor_slice(layout, 0, end - side.entries, side.entries)),
        neap_reshape(x, NEAP_SHAPE(side.rows, shape_span(shape, 1, shape.rank))));
}

static void multiply_backward(struct node *node) {
    struct side side = *(const struct side *)node->data;
    const struct tensor *layout = saved(node, SAVED_LAYOUT);
    if (wants(node, VALUES))
        give_handle(node, VALUES,
                    neap_sum(neap_mul(rows_of_entries(side, layout, gradient_handle(node, 0)),
                                      rows_of_entries(other_side(side), layout,
                                                      saved_input(node, SAVED_X, X))),
                             .axes = NEAP_AXES(1)));
    if (!wants(node, X))
        return;
    neap_tensor values = saved_input(node, SAVED_VALUES, VALUES);
    const struct tensor *g = resolve(gradient_handle(node, 0), node->type->name);
    if (is_healthy(node->ctx))
        give(node, X,
             multiply(other_side(side), layout, values.ctx ? resolve(values, NULL) : NULL, g));
}

static const struct node_type multiply_type = {.name = "sparse_matmul",
                                               .saved_count = SAVED_COUNT,
                                               .data_bytes = sizeof(struct side),
                                               .backward = multiply_backward,
                                               .in_ops = multiply_backward};

static struct tensor *multiply(struct side side, const struct tensor *layout,
                               const struct tensor *values, const struct tensor *x) {
    neap_shape shape = x->shape;
    shape.dims[0] = side.rows;
    struct tensor *out = tensor_new(x->ctx, x->dtype, shape);
    const int32_t *numbers = tensor_data(tensor_dense(layout));
    if (!out || !numbers)
        return NULL;
    const int32_t *offsets = numbers + half_start(side), *columns = offsets + side.rows + 1;
    if (side.entries == 0 || out->count == 0)
        tensor_fill(out, 0);
    else
        launch_sparse_product(
            x->ctx, &(struct sparse_product_args){.dtype = x->dtype,
                                                  .rows = side.rows,
                                                  .size = side.columns,
                                                  .width = out->count / side.rows,
                                                  .entries = side.entries,
                                                  .offsets = offsets,
                                                  .columns = columns,
                                                  .places = columns + side.entries,
                                                  .values = tensor_data(tensor_dense(values)),
                                                  .x = tensor_data(tensor_dense(x)),
                                                  .out = tensor_data(out)});
    struct node *node = RECORD(&multiply_type, out, values, x);
    save_data(node, &side);
    save(node, SAVED_LAYOUT, layout);
    save(node, SAVED_VALUES, wants(node, X) ? values : NULL);
    save(node, SAVED_X, wants(node, VALUES) ? x : NULL);
    return out;
}

static bool check_product(struct side side, const struct tensor *layout,
                          const struct tensor *values, const struct tensor *x) {
    if (!check_sizes(x->ctx, side) || !require_dtype(layout, NEAP_I32, "a layout") ||
        !require_shape(layout, NEAP_SHAPE(half_length(side) + half_length(other_side(side))),
                       "a layout") ||
        !require_float(x) || !require_same_dtype(x, values) ||
        (values && !require_shape(values, NEAP_SHAPE(side.entries), "values")))
        return false;
    return (x->shape.rank > 0 && x->shape.dims[0] == side.columns) ||
           fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [%" PRId64 ", ..], got %s", side.columns,
                   SHAPE_TEXT(x->shape));
}

neap_tensor neap_sparse_matmul(neap_sparse_matrix matrix, neap_tensor values, neap_tensor x) {
    struct call call = {.op = "sparse_matmul"};
    struct side side = {matrix.rows, matrix.columns, matrix.entries, false};
    const struct tensor *right = call_operand(&call, x),
                        *layout = call_operand(&call, matrix.layout);
    const struct tensor *weights = call_optional(&call, values);
    bool can_go_on = call_begin(&call) && check_product(side, layout, weights, right);
    return call_end(&call, can_go_on ? multiply(side, layout, weights, right) : NULL);
}
