/* Ranges. */
#include "neap/arrange.h"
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
