/* Describes strided tensors to the matrix kernel, copying only those that it cannot address. */
#include "tensor/product.h"

#include "tensor/compute.h"
#include "tensor/context.h"
#include "tensor/view.h"

/* Whether [batches, rows, columns] is dense along `dense`, and `other` leads to the next line. */
static bool is_laid_out(const struct tensor *x, int dense, int other, int64_t *leading) {
    const int64_t *dims = x->shape.dims;
    *leading = dims[other] == 1 ? dims[dense] : x->strides[other];
    return (dims[dense] == 1 || x->strides[dense] == 1) && *leading >= dims[dense];
}

static struct matrix as_matrix(const struct tensor *operand) {
    neap_shape shape = operand->shape;
    int64_t rows = shape.dims[shape.rank - 2], columns = shape_last(shape);
    const struct tensor *x =
        tensor_reshape(operand, NEAP_SHAPE(shape_span(shape, 0, shape.rank - 2), rows, columns));
    struct matrix matrix = {0};
    if (x && !is_laid_out(x, 2, 1, &matrix.leading)) {
        matrix.transposed = is_laid_out(x, 1, 2, &matrix.leading);
        if (!matrix.transposed) {
            x = tensor_copy(x);
            matrix.leading = columns;
        }
    }
    matrix.data = tensor_data(x);
    matrix.batch_stride = x && x->shape.dims[0] > 1 ? x->strides[0] : 0;
    return matrix;
}

static void multiply(struct tensor *out, const struct tensor *a, const struct tensor *b,
                     const struct tensor *bias, bool accumulate) {
    int rank = out->shape.rank, scope = scope_open(out->ctx, false);
    struct matmul_args args = {.dtype = out->dtype,
                               .precision = precision_for(out->ctx, out->dtype),
                               .accumulate = accumulate,
                               .batches = shape_span(out->shape, 0, rank - 2),
                               .m = out->shape.dims[rank - 2],
                               .n = shape_last(out->shape),
                               .k = shape_last(a->shape),
                               .out = tensor_data(out)};
    args.a = as_matrix(a);
    args.b = as_matrix(b);
    args.bias = tensor_data(tensor_dense(bias));
    launch_matmul(out->ctx, &args);
    scope_close(out->ctx, scope);
}

struct tensor *tensor_product(const struct tensor *a, const struct tensor *b,
                              const struct tensor *bias) {
    if (!a || !b)
        return NULL;
    neap_shape shape = a->shape;
    shape.dims[shape.rank - 1] = shape_last(b->shape);
    struct tensor *out = tensor_new(a->ctx, a->dtype, shape);
    if (!out || out->count == 0)
        return out;
    if (a->count == 0)
        return bias ? tensor_copy_into(out, bias) : tensor_fill(out, 0);
    multiply(out, a, b, bias, false);
    return out;
}

void tensor_product_into(struct tensor *out, const struct tensor *a, const struct tensor *b,
                         bool adds) {
    if (!out || !a || !b || out->count == 0)
        return;
    if (a->count > 0)
        multiply(out, a, b, NULL, adds);
    else if (!adds)
        tensor_fill(out, 0);
}
