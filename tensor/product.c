/* Describes strided tensors to the matrix kernel, copying only those that it cannot address. */
#include "tensor/product.h"

#include "tensor/compute.h"
#include "tensor/context.h"
#include "tensor/storage/formats.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

/* Whether [batches, rows, columns] is dense along `dense`, and `other` leads to the next line. */
static bool is_laid_out(const struct tensor *x, int dense, int other, int64_t *leading) {
    const int64_t *dims = x->shape.dims;
    *leading = dims[other] == 1 ? dims[dense] : x->strides[other];
    return (dims[dense] == 1 || x->strides[dense] == 1) && *leading >= dims[dense];
}

/* Whether its lines are whole blocks. */
static bool is_read_as_stored(const struct tensor *x, struct matrix matrix) {
    int64_t block = traits_of(x->buffer->format).elements;
    return x->offset % block == 0 && matrix.leading % block == 0 &&
           x->shape.dims[matrix.transposed ? 1 : 2] % block == 0;
}

/* `format` is NULL if the kernel needs plain floats. */
static struct matrix as_matrix(const struct tensor *operand, neap_format *format) {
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
    if (is_narrow(x) && multiplies_narrow(x->ctx, x->dtype) && !format)
        matrix.is_narrow = true;
    else if (is_encoded(x) && format && is_read_as_stored(x, matrix))
        *format = x->buffer->format;
    else if (is_encoded(x))
        x = tensor_widen(x);
    matrix.data = tensor_data(x);
    matrix.batch_stride = x && x->shape.dims[0] > 1 ? x->strides[0] : 0;
    return matrix;
}

/* A weight that is this thin is left to the kernels for any operand, and is widened for them. */
enum { THIN_WEIGHT = 4 };

static void multiply(struct tensor *out, const struct tensor *a, const struct tensor *b,
                     const struct tensor *bias, bool accumulate, bool is_weight) {
    int rank = out->shape.rank, scope = scope_open(out->ctx, false);
    struct matmul_args args = {.dtype = out->dtype,
                               .precision = precision_for(out->ctx, out->dtype),
                               .accumulate = accumulate,
                               .out_is_narrow = is_narrow(out),
                               .b_is_weight = is_weight && out->dtype == NEAP_F32 &&
                                              b->shape.dims[0] > THIN_WEIGHT &&
                                              b->shape.dims[1] > THIN_WEIGHT,
                               .batches = shape_span(out->shape, 0, rank - 2),
                               .m = out->shape.dims[rank - 2],
                               .n = shape_last(out->shape),
                               .k = shape_last(a->shape),
                               .out = tensor_data(out)};
    args.a = as_matrix(a, NULL);
    args.b = as_matrix(b, args.b_is_weight ? &args.b_format : NULL);
    args.bias = tensor_data(is_narrow(out) ? tensor_narrow(bias) : tensor_dense(bias));
    launch_matmul(out->ctx, &args);
    scope_close(out->ctx, scope);
}

static struct tensor *product(const struct tensor *a, const struct tensor *b,
                              const struct tensor *bias, bool is_weight, bool is_narrow) {
    if (!a || !b)
        return NULL;
    neap_shape shape = a->shape;
    shape.dims[shape.rank - 1] = shape_last(b->shape);
    struct tensor *out = tensor_new_stored(
        a->ctx, a->dtype, shape, is_narrow && a->count > 0 && suits_narrow(shape_last(shape)));
    if (!out || out->count == 0)
        return out;
    if (a->count == 0)
        return bias ? tensor_copy_into(out, bias) : tensor_fill(out, 0);
    multiply(out, a, b, bias, false, is_weight);
    return out;
}

static void product_into(struct tensor *out, const struct tensor *a, const struct tensor *b,
                         bool adds, bool is_weight) {
    if (!out || !a || !b || out->count == 0)
        return;
    if (a->count > 0)
        multiply(out, a, b, NULL, adds, is_weight);
    else if (!adds)
        tensor_fill(out, 0);
}

struct tensor *tensor_product(const struct tensor *a, const struct tensor *b,
                              const struct tensor *bias) {
    return product(a, b, bias, false, false);
}

struct tensor *weight_product(const struct tensor *a, const struct tensor *weight,
                              const struct tensor *bias) {
    return product(a, weight, bias, true, false);
}

struct tensor *weight_product_stored(const struct tensor *a, const struct tensor *weight,
                                     const struct tensor *bias, bool may_be_narrow) {
    return product(a, weight, bias, true, may_be_narrow);
}

void tensor_product_into(struct tensor *out, const struct tensor *a, const struct tensor *b,
                         bool adds) {
    product_into(out, a, b, adds, false);
}

void weight_product_into(struct tensor *out, const struct tensor *a, const struct tensor *weight,
                         bool adds) {
    product_into(out, a, weight, adds, true);
}
