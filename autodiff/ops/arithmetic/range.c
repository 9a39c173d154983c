/* Ranges, and the triangles that compare two of them. */
#include "neap/arrange.h"
#include "neap/ops.h"
#include "tensor/call.h"

static bool holds(neap_dtype dtype, double value) {
    union {
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } element = {0};
    store_real(dtype, &element, 0, value);
    return is_float(dtype) || (load_real(dtype, &element, 0) == value && fabs(value) <= 0x1p53);
}

static struct tensor *range(neap_ctx *ctx, neap_dtype dtype, double start, double stop,
                            double step) {
    double steps = ceil((stop - start) / step);
    if (!isfinite(steps) || !isfinite(step) || steps > 0x1p53) {
        fail_op(ctx, NEAP_ERROR_ARGUMENT, "cannot count from %g to %g in steps of %g", start, stop,
                step);
        return NULL;
    }
    int64_t count = steps > 0 ? (int64_t)steps : 0;
    struct tensor *out = tensor_new(ctx, dtype, NEAP_SHAPE(count));
    if (!out || count == 0)
        return out;
    double last = start + (double)(count - 1) * step;
    if (!holds(dtype, start) || !holds(dtype, last) || (!is_float(dtype) && step != floor(step)))
        fail_op(ctx, NEAP_ERROR_DTYPE, "cannot count from %g to %g in steps of %g in %s", start,
                stop, step, neap_dtype_name(dtype));
    launch_range(ctx, &(struct range_args){dtype, count, start, step, tensor_data(out)});
    return out;
}

neap_tensor neap_range(neap_ctx *ctx, neap_dtype dtype, double start, double stop, double step) {
    struct call call = {.op = "range", .ctx = ctx};
    return call_end(&call, call_begin(&call) ? range(ctx, dtype, start, stop, step) : NULL);
}

typedef neap_tensor comparison(neap_tensor x, neap_tensor y);

/* Compares each element's column with that of the diagonal in its row. */
static neap_tensor triangle(neap_ctx *ctx, int64_t rows, int64_t columns, int64_t diagonal,
                            comparison *compare) {
    if (!shape_check(ctx, NEAP_SHAPE(rows, columns)))
        return NEAP_NONE;
    double first = fmin(fmax((double)diagonal, -(double)rows), (double)columns);
    neap_tensor crossings = neap_range(ctx, NEAP_I64, first, first + (double)rows, 1);
    neap_tensor numbers = neap_range(ctx, NEAP_I64, 0, (double)columns, 1);
    return compare(numbers, neap_reshape(crossings, NEAP_SHAPE(rows, 1)));
}

neap_tensor neap_triangular_mask(neap_ctx *ctx, int64_t rows, int64_t columns, int64_t diagonal) {
    struct call call = {.op = "triangular_mask", .ctx = ctx};
    return call_end_handle(&call, call_begin(&call)
                                      ? triangle(ctx, rows, columns, diagonal, neap_less_equal)
                                      : NEAP_NONE);
}

static neap_tensor keep_triangle(const char *op, neap_tensor x, int64_t diagonal,
                                 comparison *compare) {
    struct call call = {.op = op};
    const struct tensor *tensor = call_operand(&call, x);
    if (call_begin(&call) && tensor->shape.rank < 2)
        fail_op(call.ctx, NEAP_ERROR_SHAPE, "wants [.., rows, columns], got %s",
                SHAPE_TEXT(tensor->shape));
    if (!is_healthy(call.ctx))
        return call_end(&call, NULL);
    neap_tensor kept = triangle(call.ctx, neap_dim(x, -2), neap_dim(x, -1), diagonal, compare);
    return call_end_handle(&call, neap_where(kept, handle_of(tensor), neap_scalar_like(x, 0)));
}

neap_tensor neap_tril(neap_tensor x, int64_t diagonal) {
    return keep_triangle("tril", x, diagonal, neap_less_equal);
}

neap_tensor neap_triu(neap_tensor x, int64_t diagonal) {
    return keep_triangle("triu", x, diagonal, neap_greater_equal);
}
