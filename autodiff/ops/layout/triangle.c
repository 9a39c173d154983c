/* The triangles of matrices. */
#include "autodiff/backward.h"
#include "neap/arrange.h"
#include "tensor/call.h"
#include "tensor/view.h"

struct triangle {
    int64_t diagonal;
    bool upper;
};

/* x is NULL for a mask. */
static struct tensor *write_triangle(struct tensor *out, const struct tensor *x,
                                     struct triangle triangle) {
    if (!out || out->count == 0)
        return out;
    int64_t rows = out->shape.dims[out->shape.rank - 2], columns = shape_last(out->shape);
    int64_t diagonal = triangle.diagonal < -rows ? -rows : triangle.diagonal;
    launch_triangle(out->ctx,
                    &(struct triangle_args){.dtype = out->dtype,
                                            .upper = triangle.upper,
                                            .matrices = out->count / (rows * columns),
                                            .rows = rows,
                                            .columns = columns,
                                            .diagonal = diagonal < columns ? diagonal : columns,
                                            .x = x ? tensor_data(tensor_dense(x)) : NULL,
                                            .out = tensor_data(out)});
    return out;
}

neap_tensor neap_triangular_mask(neap_ctx *ctx, int64_t rows, int64_t columns, int64_t diagonal) {
    struct call call = {.op = "triangular_mask", .ctx = ctx};
    struct tensor *out =
        call_begin(&call) ? tensor_new(ctx, NEAP_BOOL, NEAP_SHAPE(rows, columns)) : NULL;
    return call_end(&call, write_triangle(out, NULL, (struct triangle){diagonal, false}));
}

/* Transposed matrices stay that way, and keep the opposite triangle. */
static struct tensor *triangle_of(const struct tensor *x, struct triangle triangle) {
    int rank = x ? x->shape.rank : 0;
    if (!x || x->strides[rank - 2] != 1 || x->strides[rank - 1] <= 1)
        return write_triangle(tensor_like(x), x, triangle);
    const struct tensor *turned = tensor_transpose(x, rank - 2, rank - 1);
    int64_t mirrored = triangle.diagonal == INT64_MIN ? INT64_MAX : -triangle.diagonal;
    return tensor_transpose(
        write_triangle(tensor_like(turned), turned, (struct triangle){mirrored, !triangle.upper}),
        rank - 2, rank - 1);
}

static struct tensor *triangle_tangent(const struct node *node, const struct tensor *x) {
    return triangle_of(x, *(const struct triangle *)node->data);
}

static void triangle_backward(struct node *node) {
    give(node, 0, triangle_tangent(node, output_gradient(node, 0)));
}

static const struct node_type triangle_type = {.name = "triangle",
                                               .data_bytes = sizeof(struct triangle),
                                               .backward = triangle_backward,
                                               .tangent = triangle_tangent};

static neap_tensor keep_triangle(const char *op, neap_tensor handle, struct triangle triangle) {
    struct call call = {.op = op};
    const struct tensor *x = call_operand(&call, handle);
    if (call_begin(&call) && x->shape.rank < 2)
        fail_op(call.ctx, NEAP_ERROR_SHAPE, "wants [.., rows, columns], got %s",
                SHAPE_TEXT(x->shape));
    if (!is_healthy(call.ctx))
        return call_end(&call, NULL);
    struct tensor *out = triangle_of(x, triangle);
    save_data(RECORD(&triangle_type, out, x), &triangle);
    return call_end(&call, out);
}

neap_tensor neap_tril(neap_tensor x, int64_t diagonal) {
    return keep_triangle("tril", x, (struct triangle){diagonal, false});
}

neap_tensor neap_triu(neap_tensor x, int64_t diagonal) {
    return keep_triangle("triu", x, (struct triangle){diagonal, true});
}
