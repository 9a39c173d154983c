/* Row-sparse tensors. */
#include "tensor/sparse.h"

#include "neap/sparse.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

static int64_t count_indices(const struct tensor *x) {
    return (int64_t)(x->row_indices->bytes / sizeof(int64_t));
}

/* Joins two dense tensors that each fill their buffer, and ends them. */
static struct tensor *assemble(struct tensor *indices, struct tensor *values, neap_shape shape) {
    struct tensor *x = indices ? tensor_view(values) : NULL;
    if (x) {
        x->row_indices = indices->buffer;
        x->row_indices->references++;
        x->shape = shape;
        x->count = shape_count(shape);
        x->strides[0] = x->strides[1] = 0; /* no strides describe it, and these stay in bounds */
    }
    tensor_release(indices);
    tensor_release(values);
    return x;
}

static struct tensor *copy_as(const struct tensor *x, neap_dtype dtype, neap_memory_kind kind) {
    return x ? tensor_copy_into(tensor_new_of_kind(x->ctx, dtype, x->shape, kind), x) : NULL;
}

struct tensor *sparse_new(const struct tensor *indices, const struct tensor *values,
                          neap_shape shape, neap_memory_kind kind) {
    return values ? assemble(copy_as(indices, NEAP_I64, kind), copy_as(values, values->dtype, kind),
                             shape)
                  : NULL;
}

/* A dense view of one of x's two buffers. */
static struct tensor *view_of(const struct tensor *x, struct buffer *buffer, neap_dtype dtype,
                              neap_shape shape) {
    struct tensor *view = handle_take(x->ctx);
    if (!view)
        return NULL;
    view->buffer = buffer;
    buffer->references++;
    view->dtype = dtype;
    view->shape = shape;
    view->count = shape_count(shape);
    view->strides[0] = shape_span(shape, 1, shape.rank);
    view->strides[shape.rank - 1] = 1;
    return view;
}

struct tensor *sparse_indices(const struct tensor *x) {
    return x ? view_of(x, x->row_indices, NEAP_I64, NEAP_SHAPE(count_indices(x))) : NULL;
}

struct tensor *sparse_values(const struct tensor *x) {
    return x ? view_of(x, x->buffer, x->dtype, NEAP_SHAPE(count_indices(x), x->shape.dims[1]))
             : NULL;
}

struct tensor *sparse_join(neap_ctx *ctx, neap_dtype dtype, neap_shape shape,
                           struct tensor *const *parts, size_t count) {
    if (count == 1)
        return tensor_view(parts[0]);
    int64_t total = 0, first = 0;
    for (size_t i = 0; i < count; i++)
        total += count_indices(parts[i]);
    struct tensor *indices = tensor_new(ctx, NEAP_I64, NEAP_SHAPE(total));
    struct tensor *values = tensor_new(ctx, dtype, NEAP_SHAPE(total, shape.dims[1]));
    for (size_t i = 0; i < count; i++) {
        int scope = scope_open(ctx, false);
        int64_t length = count_indices(parts[i]);
        tensor_copy_into(tensor_slice(indices, 0, first, length), sparse_indices(parts[i]));
        tensor_copy_into(tensor_slice(values, 0, first, length), sparse_values(parts[i]));
        first += length;
        scope_close(ctx, scope);
    }
    return assemble(indices, values, shape);
}

struct tensor *sparse_cast(const struct tensor *x, neap_dtype dtype) {
    return assemble(sparse_indices(x), tensor_cast(sparse_values(x), dtype), x->shape);
}

static struct gather_args between(const struct tensor *table, const struct tensor *indices,
                                  const struct tensor *picked) {
    return (struct gather_args){.dtype = table->dtype,
                                .index_dtype = indices->dtype,
                                .whole_rows = true,
                                .outer = 1,
                                .size = table->shape.dims[0],
                                .picks = indices->count,
                                .inner = shape_span(table->shape, 1, table->shape.rank),
                                .indices = tensor_data(indices),
                                .table = tensor_data(table),
                                .picked = tensor_data(picked),
                                .fault = fault_target(table->ctx)};
}

struct tensor *add_rows(struct tensor *table, const struct tensor *indices,
                        const struct tensor *values) {
    if (!table || !indices || !values)
        return NULL;
    struct gather_args args = between(table, indices, values);
    if (args.table && args.picked)
        launch_scatter_add(table->ctx, &args);
    return table;
}

/* One element of a vector for each index. An index out of range is a fault. */
static struct tensor *look_up(const struct tensor *vector, const struct tensor *indices) {
    struct tensor *picked =
        vector && indices ? tensor_new(vector->ctx, vector->dtype, indices->shape) : NULL;
    if (picked && picked->count > 0) {
        struct gather_args args = between(vector, indices, picked);
        launch_gather(vector->ctx, &args);
    }
    return picked;
}

struct tensor *sparse_add_into(struct tensor *table, const struct tensor *x) {
    struct tensor *indices = sparse_indices(x), *values = sparse_values(x);
    add_rows(table, indices, values);
    tensor_release(indices);
    tensor_release(values);
    return table;
}

struct tensor *sparse_to_dense(const struct tensor *x) {
    return sparse_add_into(tensor_fill(tensor_like(x), 0), x);
}

struct tensor *sparse_coalesce(const struct tensor *x, struct tensor **slots) {
    neap_ctx *ctx = x->ctx;
    if (count_indices(x) > INT32_MAX)
        fail_op(ctx, NEAP_ERROR_OVERFLOW,
                "takes at most 2^31 - 1 rows of a sparse gradient, got %" PRId64, count_indices(x));
    const struct tensor *indices = sparse_indices(x), *values = sparse_values(x);
    *slots = tensor_full(ctx, NEAP_I32, NEAP_SHAPE(x->shape.dims[0]), UNTOUCHED);
    if (!is_healthy(ctx))
        return NULL;
    if (indices->count > 0)
        launch_find_slots(ctx,
                          &(struct find_slots_args){indices->count, (*slots)->count,
                                                    tensor_data(indices), tensor_data(*slots)});
    return add_rows(tensor_fill(tensor_like(values), 0), look_up(*slots, indices), values);
}

static struct tensor *from_rows(const struct tensor *indices, const struct tensor *values,
                                int64_t rows) {
    neap_ctx *ctx = values->ctx;
    if (!require_indices(indices, "indices") || !require_float(values))
        return NULL;
    if (indices->shape.rank != 1 || values->shape.rank != 2 ||
        values->shape.dims[0] != indices->count || rows < 1) {
        fail_op(ctx, NEAP_ERROR_SHAPE,
                "wants indices [count], values [count, width] and 1 or more rows, got %s, %s and "
                "%" PRId64,
                SHAPE_TEXT(indices->shape), SHAPE_TEXT(values->shape), rows);
        return NULL;
    }
    neap_shape shape = NEAP_SHAPE(rows, values->shape.dims[1]);
    if (!shape_check(ctx, shape))
        return NULL;
    look_up(tensor_full(ctx, NEAP_U8, NEAP_SHAPE(rows), 0), tensor_dense(indices));
    return sparse_new(indices, values, shape, NEAP_MEMORY_ACTIVATIONS);
}

neap_tensor neap_sparse_rows(neap_tensor indices, neap_tensor values, int64_t rows) {
    struct call call = {.op = "sparse_rows"};
    const struct tensor *which = call_operand(&call, indices), *what = call_operand(&call, values);
    return call_end(&call, call_begin(&call) ? from_rows(which, what, rows) : NULL);
}

bool neap_is_sparse(neap_tensor x) {
    return is_sparse(resolve(x, "is_sparse"));
}

static neap_tensor part_of(const char *op, neap_tensor handle,
                           struct tensor *(*part)(const struct tensor *x)) {
    struct call call = {.op = op};
    const struct tensor *x = call_sparse_operand(&call, handle);
    if (call_begin(&call) && !is_sparse(x))
        fail_op(call.ctx, NEAP_ERROR_ARGUMENT, "wants a row-sparse tensor, and this one is dense");
    return call_end(&call, call.scope && is_sparse(x) ? part(x) : NULL);
}

neap_tensor neap_sparse_indices(neap_tensor x) {
    return part_of("sparse_indices", x, sparse_indices);
}

neap_tensor neap_sparse_values(neap_tensor x) {
    return part_of("sparse_values", x, sparse_values);
}
