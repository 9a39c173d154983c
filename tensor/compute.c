/* Turns tensors into the arguments of the elementwise and reducing kernels. */
#include "tensor/compute.h"

#include "tensor/context.h"
#include "tensor/digest.h"
#include "tensor/sparse.h"
#include "tensor/storage/formats.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

struct binding {
    struct strided *operand;
    const struct tensor *tensor;
};

static bool continues_axis(const struct binding *bindings, int count, int walked, int rank,
                           int axis, int64_t dim) {
    for (int i = 0; i < count; i++)
        if (bindings[i].operand->strides[walked] !=
            broadcast_stride(bindings[i].tensor, rank, axis) * dim)
            return false;
    return true;
}

/* Lays the operands over the first, which is the output, in the order of its memory. False if there
 * is no work. */
static bool bind(struct walk *walk, const struct binding *bindings, int count) {
    bool is_one_run = true;
    for (int i = 0; i < count; i++) {
        const struct tensor *x = bindings[i].tensor;
        if (!x)
            return false;
        bool is_repeat = i > 0 && x == bindings[i - 1].tensor;
        bindings[i].operand->data = is_repeat ? bindings[i - 1].operand->data : tensor_data(x);
        bindings[i].operand->strides[0] = 1;
        bindings[i].operand->is_narrow = is_narrow(x);
        is_one_run &= is_repeat || (x->count == bindings[0].tensor->count && tensor_is_dense(x));
    }
    walk->count = walk->dims[0] = bindings[0].tensor->count;
    walk->rank = is_one_run;
    if (is_one_run)
        return walk->count > 0;

    neap_shape shape = bindings[0].tensor->shape;
    int order[NEAP_MAX_RANK];
    tensor_memory_order(bindings[0].tensor, order);
    for (int place = 0; place < shape.rank; place++) {
        int axis = order[place];
        int64_t dim = shape.dims[axis];
        if (dim == 1)
            continue;
        if (walk->rank > 0 &&
            continues_axis(bindings, count, walk->rank - 1, shape.rank, axis, dim))
            walk->dims[walk->rank - 1] *= dim;
        else
            walk->dims[walk->rank++] = dim;
        for (int i = 0; i < count; i++)
            bindings[i].operand->strides[walk->rank - 1] =
                broadcast_stride(bindings[i].tensor, shape.rank, axis);
    }
    return walk->count > 0;
}

struct tensor *tensor_copy_into(struct tensor *out, const struct tensor *x) {
    if (!out || !x)
        return NULL;
    bool converts = storage_dtype(out) != storage_dtype(x);
    if (is_narrow(x) ? converts : is_encoded(x) || (is_narrow(out) && converts)) {
        struct tensor *floats = is_encoded(x) ? tensor_widen(x) : tensor_cast(x, NEAP_F32);
        out = tensor_copy_into(out, floats);
        tensor_release(floats);
        return out;
    }
    struct copy_args args = {.out_dtype = storage_dtype(out), .x_dtype = storage_dtype(x)};
    const struct binding bindings[] = {{&args.out, out}, {&args.x, x}};
    if (bind(&args.walk, bindings, COUNT_OF(bindings)))
        launch_copy(out->ctx, &args);
    return out;
}

struct tensor *tensor_cast(const struct tensor *x, neap_dtype dtype) {
    return x ? tensor_copy_into(tensor_new(x->ctx, dtype, x->shape), x) : NULL;
}

struct tensor *tensor_copy(const struct tensor *x) {
    return x ? tensor_copy_into(tensor_new_in_format(x->ctx, x->dtype, x->shape, x->format), x)
             : NULL;
}

static const struct tensor *either(const struct tensor *preferred, const struct tensor *otherwise) {
    return preferred ? preferred : otherwise;
}

struct tensor *tensor_evaluate(struct tensor *out, struct expression expression) {
    if (!out)
        return NULL;
    struct map_args args = {.dtype = out->dtype,
                            .op = expression.op,
                            .part = expression.part,
                            .p = expression.p,
                            .q = expression.q};
    const struct tensor *stand_in = expression.part == MAP_VALUE ? expression.x : expression.g;
    const struct binding bindings[] = {{&args.out, out},
                                       {&args.x, either(expression.x, stand_in)},
                                       {&args.y, either(expression.y, stand_in)},
                                       {&args.z, either(expression.z, stand_in)},
                                       {&args.g, stand_in},
                                       {&args.dy, expression.dy}};
    digest_number(out->ctx, expression.p);
    digest_number(out->ctx, expression.q);
    if (bind(&args.walk, bindings, COUNT_OF(bindings) - !expression.dy))
        launch_map(out->ctx, &args);
    return out;
}

struct tensor *tensor_add_into(struct tensor *out, const struct tensor *x) {
    if (!x) /* a gradient that never arrived */
        return out;
    return tensor_evaluate(out, (struct expression){.op = POINTWISE_add, .x = out, .y = x});
}

struct tensor *tensor_combine(enum pointwise_op op, const struct tensor *x,
                              const struct tensor *y) {
    return tensor_evaluate(tensor_like(x), (struct expression){.op = op, .x = x, .y = y});
}

struct tensor *tensor_scale(const struct tensor *x, double factor) {
    return tensor_evaluate(tensor_like(x),
                           (struct expression){.op = POINTWISE_mul_scalar, .x = x, .p = factor});
}

void tensor_check_nan(const struct tensor *x, bool in_derivative) {
    if (!x || !x->ctx->settings.detect_nan || !is_float(storage_dtype(x)))
        return;
    struct tensor *values = is_sparse(x) ? sparse_values(x) : tensor_view(x);
    struct find_nan_args args = {
        .dtype = x->dtype, .in_derivative = in_derivative, .fault = fault_target(x->ctx)};
    if (bind(&args.walk, &(struct binding){&args.x, values}, 1))
        launch_find_nan(x->ctx, &args);
    tensor_release(values);
}

struct tensor *tensor_compare(struct tensor *out, enum relation relation, const struct tensor *x,
                              const struct tensor *y) {
    if (!x)
        return NULL;
    struct compare_args args = {.dtype = x->dtype, .relation = relation};
    const struct binding bindings[] = {{&args.out, out}, {&args.x, x}, {&args.y, y}};
    if (bind(&args.walk, bindings, COUNT_OF(bindings)))
        launch_compare(x->ctx, &args);
    return out;
}

struct tensor *tensor_where(struct tensor *out, const struct tensor *condition,
                            const struct tensor *x, const struct tensor *y) {
    if (!x)
        return NULL;
    struct where_args args = {.dtype = x->dtype};
    const struct binding bindings[] = {
        {&args.out, out}, {&args.condition, condition}, {&args.x, x}, {&args.y, y}};
    if (bind(&args.walk, bindings, COUNT_OF(bindings)))
        launch_where(x->ctx, &args);
    return out;
}

/* The elements that lie between each of x's and the next, if that is always the same. Else 0. */
static int64_t gap_of(const struct tensor *x) {
    int64_t step = 0, count = 1;
    for (int axis = x->shape.rank - 1; axis >= 0; count *= x->shape.dims[axis--]) {
        step = count == 1 ? x->strides[axis] : step;
        if (x->shape.dims[axis] > 1 && x->strides[axis] != step * count)
            return 0;
    }
    return count > 1 && step > 1 ? step - 1 : 0;
}

/* The kernel reduces one run of adjacent axes. This moves the set's axes together, after those of
 * the others that come before its last, and gives the three extents. */
static struct tensor *gather_axes(const struct tensor *x, axis_set axes, struct reduce_args *args) {
    int order[NEAP_MAX_RANK], placed = 0, end = 0;
    while (axes >> end)
        end++;
    args->outer = args->length = 1;
    args->inner = shape_span(x->shape, end, x->shape.rank);
    for (int axis = 0; axis < end; axis++) {
        if (!(axes >> axis & 1)) {
            order[placed++] = axis;
            args->outer *= x->shape.dims[axis];
        }
    }
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (axis >= end || axes >> axis & 1)
            order[placed++] = axis;
        if (axes >> axis & 1)
            args->length *= x->shape.dims[axis];
    }
    struct tensor *lined_up = tensor_permute(x, order);
    if (lined_up && args->op == REDUCE_SUM && is_float(x->dtype) && !is_encoded(x))
        args->gap = gap_of(lined_up);
    return args->gap > 0 ? lined_up : tensor_packed(lined_up);
}

/* The run of neighbouring axes in the set that has the most elements. */
static axis_set first_pass(neap_shape shape, axis_set axes) {
    axis_set best = 0, run = 0;
    int64_t most = 0, length = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        bool is_reduced = axes >> axis & 1;
        if (!is_reduced && shape.dims[axis] == 1)
            continue;
        run = is_reduced ? run | 1U << axis : 0;
        length = is_reduced ? length * shape.dims[axis] : 1;
        if (run && length >= most) {
            best = run;
            most = length;
        }
    }
    return most > 1 ? best : 0;
}

struct tensor *tensor_reduce(enum reduce_op op, const struct tensor *x, axis_set axes) {
    if (!x)
        return NULL;
    bool gives_positions = op == REDUCE_ARGMAX || op == REDUCE_ARGMIN;
    axis_set run = gives_positions ? 0 : first_pass(x->shape, axes);
    if (run && run != axes) { /* two passes, in place of a copy that brings the axes together */
        struct tensor *rows = tensor_reduce(op, x, run),
                      *sums = tensor_reduce(op, rows, axes & ~run);
        tensor_release(rows);
        return sums;
    }
    neap_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1)
            shape.dims[axis] = 1;
    struct tensor *out = tensor_new(x->ctx, gives_positions ? NEAP_I64 : x->dtype, shape);
    if (x->count == 0)
        return tensor_fill(out, 0);

    struct reduce_args args = {.dtype = x->dtype, .op = op, .out = tensor_data(out)};
    struct tensor *lined_up = gather_axes(x, axes, &args);
    args.x = tensor_data(lined_up);
    args.x_is_narrow = is_narrow(lined_up);
    launch_reduce(x->ctx, &args);
    tensor_release(lined_up);
    return out;
}

struct tensor *tensor_reduce_as_laid(enum reduce_op op, const struct tensor *x, axis_set axes) {
    bool counts_through_axes = (op == REDUCE_ARGMAX || op == REDUCE_ARGMIN) && axes & (axes - 1);
    if (!x || counts_through_axes || tensor_is_dense(x))
        return tensor_reduce(op, x, axes);
    int places[NEAP_MAX_RANK];
    const struct tensor *laid = tensor_in_memory_order(x, places);
    axis_set moved = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        moved |= (axes >> axis & 1) << places[axis];
    return tensor_permute(tensor_reduce(op, laid, moved), places);
}

struct tensor *tensor_sum_to(const struct tensor *x, neap_shape shape) {
    if (!x)
        return NULL;
    axis_set axes = 0;
    for (int axis = 0, own = shape.rank - x->shape.rank; axis < x->shape.rank; axis++, own++)
        if (x->shape.dims[axis] != (own < 0 ? 1 : shape.dims[own]))
            axes |= 1U << axis;
    if (!axes && shape.rank == x->shape.rank)
        return tensor_view(x);
    return tensor_reshape(axes ? tensor_reduce(REDUCE_SUM, x, axes) : x, shape);
}

struct tensor *tensor_sum_over(const struct tensor *x, neap_shape whole, neap_shape shape) {
    neap_shape both = shape;
    if (!x || !shape_broadcast(x->ctx, &both, x->shape))
        return NULL;
    int64_t repeats = shape_count(both) > 0 ? shape_count(whole) / shape_count(both) : 0;
    struct tensor *sum = tensor_sum_to(tensor_broadcast(x, both), shape);
    return repeats == 1 ? sum : tensor_scale(sum, (double)repeats);
}
