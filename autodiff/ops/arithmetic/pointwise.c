/* The ops in the table of tensor/pointwise.h. */
#include "autodiff/ops/arithmetic/pointwise.h"

#include "autodiff/in_ops.h"
#include "autodiff/ops/arithmetic/slope.h"
#include "backends/kernels/math/element.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/storage/narrow.h"
#include "tensor/stream.h"
#include "tensor/view.h"

enum { X, Y, Z, SAVED_COUNT };

struct scalars {
    enum pointwise_op op;
    double p, q;
};

static void pointwise_backward(struct node *node);
static void pointwise_in_ops(struct node *node);

static const struct row {
    struct node_type type;
    enum pointwise_reads reads[2];
    bool takes_integers;
} rows[] = {
#define ROW(op, integers, dx_reads, dy_reads)                  \
    [POINTWISE_##op] = {{.name = #op,                          \
                         .saved_count = SAVED_COUNT,           \
                         .data_bytes = sizeof(struct scalars), \
                         .backward = pointwise_backward,       \
                         .in_ops = pointwise_in_ops},          \
                        {dx_reads, dy_reads},                  \
                        integers},
#define ARITHMETIC_ROW(name, value, dx_reads, dx, dy_reads, dy) ROW(name, true, dx_reads, dy_reads)
#define FLOAT_ROW(name, value, dx_reads, dx, dy_reads, dy) ROW(name, false, dx_reads, dy_reads)
    FOR_EACH_ARITHMETIC_OP(ARITHMETIC_ROW) FOR_EACH_FLOAT_OP(FLOAT_ROW)
        FOR_EACH_LOSS_TERM(FLOAT_ROW) FOR_EACH_HELPER(FLOAT_ROW)};

static struct expression slope_of(const struct node *node, enum map_part part, unsigned reads) {
    const struct scalars *scalars = node->data;
    return (struct expression){.op = scalars->op,
                               .part = part,
                               .p = scalars->p,
                               .q = scalars->q,
                               .x = reads & READS_X ? saved(node, X) : NULL,
                               .y = reads & READS_Y ? saved(node, Y) : NULL,
                               .z = reads & READS_Z ? saved(node, Z) : NULL,
                               .g = output_gradient(node, 0)};
}

/* One that will be summed keeps its precision. */
static struct tensor *place_for_slope(const struct node *node, int input, bool is_last_use) {
    const struct tensor *g = output_gradient(node, 0);
    const struct port *port = input_port(node, input);
    bool narrow = port->is_narrow && shape_equal(port->shape, g->shape);
    return is_last_use && is_narrow(g) == narrow && tensor_is_unshared(g)
               ? tensor_view(g)
               : tensor_new_stored(g->ctx, g->dtype, g->shape, narrow);
}

static void pointwise_backward(struct node *node) {
    enum pointwise_op op = ((const struct scalars *)node->data)->op;
    const enum pointwise_reads *reads = rows[op].reads;
    const struct tensor *g = output_gradient(node, 0);
    if (is_narrow(g) && (op == POINTWISE_mul || op == POINTWISE_swiglu) && wants(node, X) &&
        wants(node, Y)) {
        struct expression both = slope_of(node, MAP_DX, reads[X] | reads[Y]);
        both.dy = place_for_slope(node, Y, false);
        give(node, X, tensor_evaluate(both.dy ? place_for_slope(node, X, true) : NULL, both));
        give(node, Y, both.dy);
        return;
    }
    for (int input = X; input <= Y; input++) {
        if (reads[input] == PASSES_G)
            give(node, input, g);
        else if (wants(node, input))
            give(node, input,
                 tensor_evaluate(place_for_slope(node, input, input == Y || !wants(node, Y)),
                                 slope_of(node, input == X ? MAP_DX : MAP_DY, reads[input])));
    }
}

static void pointwise_in_ops(struct node *node) {
    const struct scalars *scalars = node->data;
    neap_tensor g = gradient_handle(node, 0);
    for (int input = X; input <= Y; input++) {
        if (!wants(node, input))
            continue;
        unsigned reads = rows[scalars->op].reads[input];
        struct slope slope = {.op = scalars->op,
                              .part = input == X ? MAP_DX : MAP_DY,
                              .p = scalars->p,
                              .q = scalars->q,
                              .x = reads & READS_X ? saved_input(node, X, X) : NEAP_NONE,
                              .y = reads & READS_Y ? saved_input(node, Y, Y) : NEAP_NONE,
                              .z = reads & READS_Z ? saved_output(node, Z, 0) : NEAP_NONE};
        give_handle(node, input, reads == PASSES_G ? g : times_slope(g, slope));
    }
}

/* Those that lie between a branch's products. The others, such as exp, keep their results' digits.
 */
static bool keeps_narrow(enum pointwise_op op) {
    switch (op) {
    case POINTWISE_add:
    case POINTWISE_mul:
    case POINTWISE_mul_scalar:
    case POINTWISE_relu:
    case POINTWISE_leaky_relu:
    case POINTWISE_gelu:
    case POINTWISE_gelu_tanh:
    case POINTWISE_silu:
    case POINTWISE_swiglu: return true;
    default: return false;
    }
}

static bool check_scalars(const struct tensor *x, struct scalars scalars) {
    bool is_clamp = scalars.op == POINTWISE_clamp;
    if (is_clamp && !(scalars.p <= scalars.q))
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants low <= high, got %g and %g", scalars.p,
                       scalars.q);
    if (is_float(x->dtype))
        return true;
    double fraction = scalars.p == floor(scalars.p) ? scalars.q : scalars.p;
    if (fraction != floor(fraction) || (!is_clamp && !(fabs(scalars.p) < 0x1p63)))
        return fail_op(x->ctx, NEAP_ERROR_DTYPE, "on %s wants whole scalars, got %g",
                       neap_dtype_name(x->dtype),
                       fraction == floor(fraction) ? scalars.p : fraction);
    return true;
}

static bool check_dtypes(const struct row *row, const struct tensor *x, const struct tensor *y) {
    if (row->takes_integers && x->dtype == NEAP_BOOL)
        return fail_op(x->ctx, NEAP_ERROR_DTYPE, "wants numbers, got bool");
    return require_same_dtype(x, y) && (row->takes_integers || require_float(x));
}

static struct tensor *pointwise(struct scalars scalars, const struct tensor *x,
                                const struct tensor *y) {
    const struct row *row = &rows[scalars.op];
    neap_shape shape = x->shape;
    if (!check_dtypes(row, x, y) || !check_scalars(x, scalars) ||
        (y && !shape_broadcast(x->ctx, &shape, y->shape)))
        return NULL;
    struct expression value = {.op = scalars.op, .p = scalars.p, .q = scalars.q, .x = x, .y = y};
    bool narrow = keeps_narrow(scalars.op) && is_narrow(x) && (!y || is_narrow(y)) &&
                  gives_narrow(x->ctx, x->dtype);
    struct tensor *z =
        is_stream(x) || is_stream(y)
            ? stream_evaluate(shape, scalars.op, x, y, scalars.p)
            : tensor_evaluate(narrow ? tensor_new_stored(x->ctx, x->dtype, shape, true)
                                     : tensor_laid_like(tensor_new(x->ctx, x->dtype, shape), x, y),
                              value);

    struct node *node = RECORD(&row->type, z, x, y);
    unsigned reads = (wants(node, X) ? row->reads[X] : 0) | (wants(node, Y) ? row->reads[Y] : 0);
    save_data(node, &scalars);
    save(node, X, reads & READS_X ? x : NULL);
    save(node, Y, reads & READS_Y ? y : NULL);
    save(node, Z, reads & READS_Z ? z : NULL);
    return z;
}

static neap_tensor apply(struct scalars scalars, neap_tensor x, neap_tensor y) {
    const struct row *row = &rows[scalars.op];
    struct call call = {.op = row->type.name, .takes_narrow = true};
    struct tensor *(*operand)(struct call *, neap_tensor) =
        keeps_streams(scalars.op) ? call_stream_operand : call_operand;
    const struct tensor *first = operand(&call, x);
    const struct tensor *second = row->reads[Y] == UNARY ? NULL : operand(&call, y);
    return call_end(&call, call_begin(&call) ? pointwise(scalars, first, second) : NULL);
}

neap_tensor pointwise_apply(enum pointwise_op op, neap_tensor x, neap_tensor y, double p) {
    return apply((struct scalars){op, p, 0}, x, y);
}

#define DEFINE_UNARY(name)                                                    \
    neap_tensor neap_##name(neap_tensor x) {                                  \
        return apply((struct scalars){POINTWISE_##name, 0, 0}, x, NEAP_NONE); \
    }
#define DEFINE_BINARY(name)                                           \
    neap_tensor neap_##name(neap_tensor x, neap_tensor y) {           \
        return apply((struct scalars){POINTWISE_##name, 0, 0}, x, y); \
    }
#define DEFINE_WITH_P(name)                                                   \
    neap_tensor neap_##name(neap_tensor x, double p) {                        \
        return apply((struct scalars){POINTWISE_##name, p, 0}, x, NEAP_NONE); \
    }
#define DEFINE_WITH_PQ(name)                                                  \
    neap_tensor neap_##name(neap_tensor x, double p, double q) {              \
        return apply((struct scalars){POINTWISE_##name, p, q}, x, NEAP_NONE); \
    }

/* Each row's public function takes the form that its column for y implies. */
#define FORM_OF_UNARY DEFINE_UNARY
#define FORM_OF_UNARY_P DEFINE_WITH_P
#define FORM_OF_UNARY_PQ DEFINE_WITH_PQ
#define FORM_OF_PASSES_G DEFINE_BINARY
#define FORM_OF_READS_G DEFINE_BINARY
#define FORM_OF_READS_X DEFINE_BINARY
#define FORM_OF_READS_XY DEFINE_BINARY
#define FORM_OF_READS_YZ DEFINE_BINARY
#define FORM_OF_READS_XYZ DEFINE_BINARY
#define DEFINE_OP(name, value, dx_reads, dx, dy_reads, dy) FORM_OF_##dy_reads(name)
FOR_EACH_ARITHMETIC_OP(DEFINE_OP)
FOR_EACH_FLOAT_OP(DEFINE_OP)
