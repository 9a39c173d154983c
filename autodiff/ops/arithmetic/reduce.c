/* Sums, means, extremes, logsumexp and variance over any axes. */
#include "autodiff/in_ops.h"
#include "autodiff/ops/arithmetic/pointwise.h"
#include "autodiff/ops/arithmetic/slope.h"
#include "backends/kernels/math/element.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <float.h>

DEFINE_OPTIONS(reduce, NEAP_REDUCE_OPTIONS)
DEFINE_OPTIONS(variance, NEAP_VARIANCE_OPTIONS)

enum { INPUT, RESULT, SAVED_COUNT };

struct reduction {
    neap_axes list;
    axis_set axes;
    int64_t length;
    neap_shape kept;   /* with the reduced axes at size 1 */
    neap_shape result; /* as the caller asked */
};

static neap_tensor kept_gradient(const struct node *node) {
    const struct reduction *reduction = node->data;
    return neap_reshape(gradient_handle(node, 0), reduction->kept);
}

static struct tensor *divided(const struct tensor *x, int64_t divisor) {
    if (!x)
        return NULL;
    return tensor_combine(POINTWISE_div, x,
                          tensor_full(x->ctx, x->dtype, NEAP_SCALAR, (double)divisor));
}

static void spread(struct node *node, neap_tensor gradient) {
    if (wants(node, 0))
        give_handle(node, 0, neap_broadcast(gradient, input_port(node, 0)->shape));
}

static void sum_backward(struct node *node) {
    spread(node, kept_gradient(node));
}

static void mean_backward(struct node *node) {
    const struct reduction *reduction = node->data;
    neap_tensor g = kept_gradient(node);
    spread(node, neap_div(g, neap_scalar_like(g, (double)reduction->length)));
}

static void extreme_backward(struct node *node) {
    const struct reduction *reduction = node->data;
    const struct tensor *x = saved(node, INPUT);
    const struct tensor *chosen = tensor_evaluate(
        tensor_laid_like(tensor_like(x), x, NULL),
        (struct expression){.op = POINTWISE_same, .x = x, .y = saved(node, RESULT)});
    const struct tensor *ties = tensor_reduce_as_laid(REDUCE_SUM, chosen, reduction->axes);
    neap_tensor share = neap_div(kept_gradient(node), handle_of(ties));
    give_handle(node, 0, pointwise_apply(POINTWISE_mask, share, handle_of(chosen), 0));
}

struct reducer {
    struct node_type type;
    enum reduce_op op;
};

#define REDUCER(title, op, derivative)           \
    {                                            \
        {.name = title,                          \
         .saved_count = SAVED_COUNT,             \
         .data_bytes = sizeof(struct reduction), \
         .backward = derivative,                 \
         .in_ops = derivative},                  \
            op                                   \
    }
static const struct reducer sum = REDUCER("sum", REDUCE_SUM, sum_backward),
                            mean = REDUCER("mean", REDUCE_SUM, mean_backward),
                            max = REDUCER("max", REDUCE_MAX, extreme_backward),
                            min = REDUCER("min", REDUCE_MIN, extreme_backward),
                            argmax = REDUCER("argmax", REDUCE_ARGMAX, NULL),
                            argmin = REDUCER("argmin", REDUCE_ARGMIN, NULL);

static bool read_axes(const struct tensor *x, neap_axes list, axis_set *axes) {
    if (list.count < 0 || list.count > NEAP_MAX_RANK)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "got %d axes for %s", list.count,
                       SHAPE_TEXT(x->shape));
    *axes = list.count == 0 ? (1U << x->shape.rank) - 1 : 0;
    for (int i = 0; i < list.count; i++) {
        int axis = list.at[i];
        if (!shape_axis(x->ctx, x->shape, &axis))
            return false;
        if (*axes >> axis & 1)
            return fail_op(x->ctx, NEAP_ERROR_SHAPE, "got axis %d twice", axis);
        *axes |= 1U << axis;
    }
    return true;
}

static bool plan(const struct tensor *x, const neap_reduce_options *given, struct reduction *out) {
    neap_reduce_options options;
    *out = (struct reduction){.length = 1, .kept = x->shape};
    if (!read_reduce_options(x->ctx, given, &options) || !read_axes(x, options.axes, &out->axes))
        return false;
    out->list = options.axes;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        bool is_reduced = out->axes >> axis & 1;
        if (is_reduced) {
            out->length *= x->shape.dims[axis];
            out->kept.dims[axis] = 1;
        }
        if (!is_reduced || options.keep_dims)
            out->result.dims[out->result.rank++] = out->kept.dims[axis];
    }
    return true;
}

static struct tensor *reduce(const struct reducer *reducer, const struct tensor *x,
                             const neap_reduce_options *options) {
    struct reduction reduction;
    if (!plan(x, options, &reduction) || (reducer == &mean && !require_float(x)))
        return NULL;
    bool is_sum = reducer->op == REDUCE_SUM;
    if (!is_sum && reduction.length == 0) {
        fail_op(x->ctx, NEAP_ERROR_SHAPE, "has no answer over an empty axis of %s",
                SHAPE_TEXT(x->shape));
        return NULL;
    }
    const struct tensor *terms = is_sum && !is_float(x->dtype) ? tensor_cast(x, NEAP_I64) : x;
    const struct tensor *kept = tensor_reduce_as_laid(reducer->op, terms, reduction.axes);
    if (reducer == &mean)
        kept = divided(kept, reduction.length);
    struct tensor *out = tensor_reshape(kept, reduction.result);

    struct node *node = reducer->type.backward ? RECORD(&reducer->type, out, x) : NULL;
    save_data(node, &reduction);
    if (!is_sum) {
        save(node, INPUT, x);
        save(node, RESULT, kept);
    }
    return out;
}

static neap_tensor apply(const struct reducer *reducer, neap_tensor x,
                         const neap_reduce_options *options) {
    struct call call = {.op = reducer->type.name};
    const struct tensor *tensor = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? reduce(reducer, tensor, options) : NULL);
}

neap_tensor neap_sum_with(neap_tensor x, const neap_reduce_options *options) {
    return apply(&sum, x, options);
}

neap_tensor neap_mean_with(neap_tensor x, const neap_reduce_options *options) {
    return apply(&mean, x, options);
}

neap_tensor neap_max_with(neap_tensor x, const neap_reduce_options *options) {
    return apply(&max, x, options);
}

neap_tensor neap_min_with(neap_tensor x, const neap_reduce_options *options) {
    return apply(&min, x, options);
}

neap_tensor neap_argmax_with(neap_tensor x, const neap_reduce_options *options) {
    return apply(&argmax, x, options);
}

neap_tensor neap_argmin_with(neap_tensor x, const neap_reduce_options *options) {
    return apply(&argmin, x, options);
}

/* A finite stand-in for an infinite value, so that subtracting it never gives NaN. */
static neap_tensor bounded(neap_tensor x) {
    double largest = neap_dtype_of(x) == NEAP_F32 ? FLT_MAX : DBL_MAX;
    return neap_clamp(x, -largest, largest);
}

static void logsumexp_backward(struct node *node) {
    neap_tensor total = bounded(saved_output(node, RESULT, 0));
    neap_tensor shares = neap_exp(neap_sub(saved_input(node, INPUT, 0), total));
    give_handle(node, 0, neap_mul(shares, kept_gradient(node)));
}

static const struct node_type logsumexp_type = {.name = "logsumexp",
                                                .saved_count = SAVED_COUNT,
                                                .data_bytes = sizeof(struct reduction),
                                                .backward = logsumexp_backward,
                                                .in_ops = logsumexp_backward};

static struct tensor *logsumexp(const struct tensor *x, const struct reduction *reduction) {
    neap_tensor largest =
        reduction->length > 0
            ? bounded(handle_of(tensor_reduce_as_laid(REDUCE_MAX, x, reduction->axes)))
            : neap_scalar(x->ctx, x->dtype, 0);
    neap_tensor terms = neap_exp(neap_sub(handle_of(tensor_view(x)), largest));
    const struct tensor *sums =
        tensor_reduce_as_laid(REDUCE_SUM, resolve(terms, "logsumexp"), reduction->axes);
    const struct tensor *kept = resolve(neap_add(neap_log(handle_of(sums)), largest), "logsumexp");
    struct tensor *out = tensor_reshape(kept, reduction->result);

    struct node *node = RECORD(&logsumexp_type, out, x);
    save_data(node, reduction);
    save(node, INPUT, x);
    save(node, RESULT, kept);
    return out;
}

neap_tensor neap_logsumexp_with(neap_tensor x, const neap_reduce_options *options) {
    struct call call = {.op = "logsumexp"};
    const struct tensor *tensor = call_operand(&call, x);
    struct reduction reduction;
    bool can_go_on =
        call_begin(&call) && require_float(tensor) && plan(tensor, options, &reduction);
    return call_end(&call, can_go_on ? logsumexp(tensor, &reduction) : NULL);
}

/* The deviations sum to 0, so their centre matters only to a second derivative. */
static void squares_backward(struct node *node) {
    neap_tensor x = saved_input(node, INPUT, 0), centre = handle_of(saved(node, RESULT));
    const struct reduction *reduction = node->data;
    if (records_derivatives(node->ctx) && reduction->length > 0)
        centre = neap_mean(x, .axes = reduction->list, .keep_dims = true);
    neap_tensor g = neap_broadcast(kept_gradient(node), neap_shape_of(x));
    give_handle(
        node, 0,
        times_slope(g, (struct slope){POINTWISE_squared_error, MAP_DX, .x = x, .y = centre}));
}

static const struct node_type squares_type = {.name = "variance",
                                              .saved_count = SAVED_COUNT,
                                              .data_bytes = sizeof(struct reduction),
                                              .backward = squares_backward,
                                              .in_ops = squares_backward};

static neap_tensor variance(const struct tensor *x, const neap_variance_options *options) {
    const neap_reduce_options *over =
        NEAP_REDUCE_OPTIONS(.axes = options->axes, .keep_dims = options->keep_dims);
    struct reduction reduction;
    if (!require_float(x) || !plan(x, over, &reduction))
        return NEAP_NONE;
    if (!(options->correction >= 0))
        fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a correction of 0 or more, got %g",
                options->correction);
    neap_tensor values = handle_of(tensor_view(x));
    neap_tensor centre = neap_mean(values, .axes = options->axes, .keep_dims = true);
    neap_tensor squares =
        neap_sum_with(pointwise_apply(POINTWISE_squared_error, values, centre, 0), over);
    struct node *node = RECORD(&squares_type, resolve(squares, squares_type.name), x);
    save_data(node, &reduction);
    save(node, INPUT, x);
    save(node, RESULT, resolve(centre, squares_type.name));
    return neap_mul_scalar(squares, 1 / fmax(0, (double)reduction.length - options->correction));
}

neap_tensor neap_variance_with(neap_tensor x, const neap_variance_options *given) {
    struct call call = {.op = "variance"};
    const struct tensor *tensor = call_operand(&call, x);
    neap_variance_options options;
    read_variance_options(call.ctx, given, &options);
    return call_end_handle(&call, call_begin(&call) ? variance(tensor, &options) : NEAP_NONE);
}
