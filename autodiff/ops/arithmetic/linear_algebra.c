/* Solving, inverting and determinants. */
#include "neap/linear_algebra.h"

#include "autodiff/in_ops.h"
#include "neap/arrange.h"
#include "neap/ops.h"
#include "runtime/launch.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/shape.h"
#include "tensor/view.h"

DEFINE_OPTIONS(solve_triangular, NEAP_SOLVE_TRIANGULAR_OPTIONS)

enum { MATRIX, SIDES };
enum { SAVED_MATRIX, SAVED_SOLUTION, SAVED_COUNT };

static bool require_square(const struct tensor *a) {
    int rank = a->shape.rank;
    return (rank >= 2 && a->shape.dims[rank - 2] == a->shape.dims[rank - 1]) ||
           fail_op(a->ctx, NEAP_ERROR_SHAPE, "wants matrices [.., n, n], got %s",
                   SHAPE_TEXT(a->shape));
}

static neap_shape with_matrix(neap_shape leading, int64_t rows, int64_t columns) {
    leading.dims[leading.rank++] = rows;
    leading.dims[leading.rank++] = columns;
    return leading;
}

static neap_tensor transposed(neap_tensor x) {
    return neap_transpose(x, -1, -2);
}

/* Of matrices [.., n, n or more]. */
static struct tensor *diagonal_view(const struct tensor *matrices) {
    struct tensor *diagonal = tensor_view(matrices);
    if (!diagonal)
        return NULL;
    int last = matrices->shape.rank - 1;
    diagonal->shape = shape_leading(matrices->shape, last);
    diagonal->strides[last - 1] += matrices->strides[last];
    diagonal->count = shape_count(diagonal->shape);
    return diagonal;
}

/* Zeros, with `values` [.., n] broadcast along each diagonal. */
static struct tensor *with_diagonal(neap_shape leading, int64_t n, const struct tensor *values) {
    if (!values)
        return NULL;
    struct tensor *out = tensor_full(values->ctx, values->dtype, with_matrix(leading, n, n), 0);
    return tensor_copy_into(diagonal_view(out), values) ? out : NULL;
}

neap_tensor neap_eye(neap_ctx *ctx, neap_dtype dtype, int64_t n) {
    struct call call = {.op = "eye", .ctx = ctx};
    return call_end(&call,
                    call_begin(&call)
                        ? with_diagonal(NEAP_SCALAR, n, tensor_full(ctx, dtype, NEAP_SCALAR, 1))
                        : NULL);
}

static void diag_backward(struct node *node) {
    give_handle(node, 0, neap_diagonal(gradient_handle(node, 0)));
}

static const struct node_type diag_type = {
    .name = "diag", .backward = diag_backward, .in_ops = diag_backward};

neap_tensor neap_diag(neap_tensor x) {
    struct call call = {.op = "diag"};
    const struct tensor *values = call_operand(&call, x);
    if (call_begin(&call) && (values->shape.rank == 0 || values->shape.rank == NEAP_MAX_RANK))
        fail_op(call.ctx, NEAP_ERROR_SHAPE, "wants [.., n] with room for one more axis, got %s",
                SHAPE_TEXT(values->shape));
    if (!is_healthy(call.ctx))
        return call_end(&call, NULL);
    struct tensor *out = with_diagonal(shape_leading(values->shape, values->shape.rank - 1),
                                       shape_last(values->shape), values);
    RECORD(&diag_type, out, values);
    return call_end(&call, out);
}

static neap_tensor diagonal_of(neap_tensor a, neap_shape flat) {
    int64_t n = flat.dims[--flat.rank];
    flat.dims[flat.rank - 1] *= n;
    return neap_slice_step(neap_reshape(a, flat), -1, 0, n * n, n + 1);
}

neap_tensor neap_diagonal(neap_tensor a) {
    struct call call = {.op = "diagonal"};
    const struct tensor *matrix = call_operand(&call, a);
    bool can_go_on = call_begin(&call) && require_square(matrix);
    return call_end_handle(&call, can_go_on ? diagonal_of(a, matrix->shape) : NEAP_NONE);
}

/* A full matrix, unless it is triangular. */
struct form {
    bool is_triangular, lower, unit_diagonal;
};

static struct fault_target singular(neap_ctx *ctx) {
    struct fault_site site = {ctx->frame->path, "a matrix to solve or to invert is singular"};
    return (struct fault_target){fault_target(ctx).record, site};
}

/* The systems [leading.., n, n + k] after elimination, and then a gap that holds anything. `b` may
 * be NULL. */
static struct tensor *eliminate(neap_shape leading, const struct tensor *a,
                                const struct tensor *b) {
    neap_ctx *ctx = a->ctx;
    int64_t n = shape_last(a->shape), k = b ? shape_last(b->shape) : 0;
    struct tensor *systems =
        tensor_new(ctx, NEAP_F64, with_matrix(leading, n, system_stride(n + k)));
    tensor_copy_into(tensor_slice(systems, leading.rank + 1, 0, n), a);
    tensor_copy_into(tensor_slice(systems, leading.rank + 1, n, k), b);
    if (systems && systems->count > 0)
        launch_eliminate(ctx, &(struct eliminate_args){shape_count(leading), n, k,
                                                       tensor_data(systems), singular(ctx)});
    return systems;
}

static struct tensor *substitute(neap_shape leading, const struct tensor *a, const struct tensor *b,
                                 struct form form) {
    int64_t n = shape_last(a->shape), k = shape_last(b->shape);
    struct tensor *sides =
        tensor_copy_into(tensor_new(a->ctx, NEAP_F64, with_matrix(leading, n, k)), b);
    const struct tensor *matrices = tensor_dense(tensor_broadcast(a, with_matrix(leading, n, n)));
    if (sides && sides->count > 0)
        launch_substitute(
            a->ctx, &(struct substitute_args){a->dtype, form.lower, form.unit_diagonal,
                                              shape_count(leading), n, k, tensor_data(matrices),
                                              tensor_data(sides), singular(a->ctx)});
    return sides;
}

static neap_tensor solve(const char *op, neap_tensor a, neap_tensor b, struct form form);

static void solve_backward(struct node *node) {
    struct form form = *(const struct form *)node->data, turned = form;
    turned.lower = !form.lower;
    neap_tensor a = saved_input(node, SAVED_MATRIX, MATRIX);
    neap_tensor db = solve(node->type->name, transposed(a), gradient_handle(node, 0), turned);
    if (wants(node, MATRIX)) {
        neap_tensor da =
            neap_matmul(neap_neg(db), transposed(saved_output(node, SAVED_SOLUTION, 0)));
        if (form.is_triangular)
            da =
                form.lower ? neap_tril(da, -form.unit_diagonal) : neap_triu(da, form.unit_diagonal);
        give_handle(node, MATRIX, da);
    }
    give_handle(node, SIDES, db);
}

static const struct node_type solve_type = {.name = "solve",
                                            .saved_count = SAVED_COUNT,
                                            .data_bytes = sizeof(struct form),
                                            .backward = solve_backward,
                                            .in_ops = solve_backward};

static neap_tensor solve_matrices(const struct tensor *a, const struct tensor *b,
                                  struct form form) {
    int64_t n = shape_last(a->shape);
    neap_shape leading = shape_leading(a->shape, a->shape.rank - 2);
    if (!b || !shape_broadcast(a->ctx, &leading, shape_leading(b->shape, b->shape.rank - 2)))
        return NEAP_NONE;
    const struct tensor *solutions =
        form.is_triangular
            ? substitute(leading, a, b, form)
            : tensor_slice(eliminate(leading, a, b), leading.rank + 1, n, shape_last(b->shape));
    struct tensor *x =
        a->dtype == NEAP_F64 ? tensor_dense(solutions) : tensor_cast(solutions, a->dtype);
    struct node *node = RECORD(&solve_type, x, a, b);
    save_data(node, &form);
    save(node, SAVED_MATRIX, a);
    save(node, SAVED_SOLUTION, wants(node, MATRIX) ? x : NULL);
    return handle_of(x);
}

static bool check_system(const struct tensor *a, const struct tensor *b) {
    if (!require_float(a) || !require_same_dtype(a, b) || !require_square(a))
        return false;
    int rank = b->shape.rank;
    return (rank > 0 && b->shape.dims[rank > 1 ? rank - 2 : 0] == shape_last(a->shape)) ||
           fail_op(a->ctx, NEAP_ERROR_SHAPE,
                   "wants [.., n, n] and [.., n, k] or [n], got %s and %s", SHAPE_TEXT(a->shape),
                   SHAPE_TEXT(b->shape));
}

static neap_tensor solve(const char *op, neap_tensor a, neap_tensor b, struct form form) {
    struct call call = {.op = op};
    const struct tensor *matrix = call_operand(&call, a), *sides = call_operand(&call, b);
    if (!call_begin(&call) || !check_system(matrix, sides))
        return call_end(&call, NULL);
    if (sides->shape.rank > 1)
        return call_end_handle(&call, solve_matrices(matrix, sides, form));
    neap_tensor column = neap_reshape(handle_of(sides), NEAP_SHAPE(sides->count, 1));
    neap_tensor x = solve_matrices(matrix, resolve(column, call.op), form);
    return call_end_handle(&call,
                           neap_reshape(x, shape_leading(matrix->shape, matrix->shape.rank - 1)));
}

neap_tensor neap_solve(neap_tensor a, neap_tensor b) {
    return solve("solve", a, b, (struct form){0});
}

neap_tensor neap_inverse(neap_tensor a) {
    struct call call = {.op = "inverse"};
    const struct tensor *matrix = call_operand(&call, a);
    if (!call_begin(&call) || !require_square(matrix))
        return call_end(&call, NULL);
    return call_end_handle(
        &call, neap_solve(a, neap_eye(call.ctx, matrix->dtype, shape_last(matrix->shape))));
}

neap_tensor neap_solve_triangular_with(neap_tensor a, neap_tensor b,
                                       const neap_solve_triangular_options *given) {
    struct call call = {.op = "solve_triangular"};
    call_operand(&call, a);
    neap_solve_triangular_options options;
    if (!call_begin(&call) || !read_solve_triangular_options(call.ctx, given, &options))
        return call_end(&call, NULL);
    return call_end_handle(
        &call, solve(call.op, a, b, (struct form){true, options.lower, options.unit_diagonal}));
}

static void log_determinant_backward(struct node *node) {
    neap_tensor g =
        neap_reshape(gradient_handle(node, 0), with_matrix(node->outputs[0].shape, 1, 1));
    give_handle(node, MATRIX,
                neap_mul(g, neap_inverse(transposed(saved_input(node, SAVED_MATRIX, MATRIX)))));
}

static const struct node_type log_determinant_type = {.name = "log_determinant",
                                                      .saved_count = SAVED_COUNT,
                                                      .backward = log_determinant_backward,
                                                      .in_ops = log_determinant_backward};

static neap_tensor sign_of_product(neap_tensor pivots) {
    neap_tensor zero = neap_scalar_like(pivots, 0);
    neap_tensor negatives = neap_sum(neap_less(pivots, zero), .axes = NEAP_AXES(-1));
    neap_tensor zeros = neap_sum(neap_equal(pivots, zero), .axes = NEAP_AXES(-1));
    return neap_where(neap_cast(zeros, NEAP_BOOL), zero,
                      neap_pow(neap_scalar_like(pivots, -1), neap_cast(negatives, NEAP_F64)));
}

neap_tensor neap_log_determinant(neap_tensor a, neap_tensor *sign) {
    struct call call = {.op = "log_determinant"};
    const struct tensor *matrix = call_operand(&call, a);
    struct tensor *results[2] = {0};
    if (call_begin(&call) && require_float(matrix) && require_square(matrix)) {
        neap_shape leading = shape_leading(matrix->shape, matrix->shape.rank - 2);
        neap_tensor pivots = handle_of(diagonal_view(eliminate(leading, matrix, NULL)));
        neap_tensor total = neap_sum(neap_log(neap_abs(pivots)), .axes = NEAP_AXES(-1));
        results[0] = resolve(neap_cast(total, matrix->dtype), call.op);
        if (sign)
            results[1] = resolve(neap_cast(sign_of_product(pivots), matrix->dtype), call.op);
        save(RECORD(&log_determinant_type, results[0], matrix), SAVED_MATRIX, matrix);
    }
    neap_tensor handles[2];
    call_end_many(&call, results, sign ? 2 : 1, handles);
    if (sign)
        *sign = handles[1];
    return handles[0];
}
