/* The second derivatives of the table in backends/kernels/math/pointwise.h. The first ones stay
 * that table's kernels. z counts as an operand of its own, whose gradient goes through the op. */
#include "autodiff/ops/arithmetic/slope.h"

#include "autodiff/in_ops.h"
#include "tensor/call.h"

#include <math.h>

enum operand { X, Y, Z, G, OPERANDS };

static neap_tensor times(neap_tensor x, double factor) {
    return neap_mul_scalar(x, factor);
}

/* a + b x */
static neap_tensor line(neap_tensor x, double a, double b) {
    return neap_add_scalar(times(x, b), a);
}

static neap_tensor zero_where(neap_tensor condition, neap_tensor x) {
    return neap_where(condition, neap_scalar_like(x, 0), x);
}

static neap_tensor is_zero(neap_tensor x) {
    return neap_equal(x, neap_scalar_like(x, 0));
}

/* With 1 in place of 0, to divide by or take the logarithm of where that term is dropped. */
static neap_tensor nonzero(neap_tensor x) {
    return neap_where(is_zero(x), neap_scalar_like(x, 1), x);
}

/* v times the slope of a unary op that reads only x. */
static neap_tensor through(neap_tensor v, enum pointwise_op op, neap_tensor x, double p) {
    return times_slope(v, (struct slope){op, MAP_DX, .p = p, .x = x});
}

static neap_tensor through_sigmoid(neap_tensor v, neap_tensor gate) {
    return times_slope(v, (struct slope){POINTWISE_sigmoid, MAP_DX, .z = gate});
}

/* Of x sigmoid(w), given w and its first two derivatives, the second times x or NEAP_NONE for 0. */
static neap_tensor bend_gated(neap_tensor v, neap_tensor x, neap_tensor w, neap_tensor rise,
                              neap_tensor bend) {
    neap_tensor gate = neap_sigmoid(w);
    neap_tensor turn = neap_mul(neap_mul(x, rise), line(gate, 1, -2));
    neap_tensor sum = neap_mul(rise, neap_add_scalar(turn, 2));
    return neap_mul(through_sigmoid(v, gate), neap_is_none(bend) ? sum : neap_add(sum, bend));
}

static neap_tensor bend_silu(neap_tensor v, neap_tensor x) {
    return bend_gated(v, x, x, neap_scalar_like(x, 1), NEAP_NONE);
}

static neap_tensor bend_gelu_tanh(neap_tensor v, neap_tensor x) {
    const double a = 1.5957691216057308, b = 0.07135481627260025, flat = 30;
    x = neap_clamp(x, -flat, flat);
    neap_tensor square = neap_square(x);
    return bend_gated(v, x, neap_mul(x, line(square, a, b)), line(square, a, 3 * b),
                      times(square, 6 * b));
}

static neap_tensor bend_gelu(neap_tensor v, neap_tensor x) {
    const double peak = 0.3989422804014327, flat = 40;
    neap_tensor square = neap_square(neap_clamp(x, -flat, flat));
    return neap_mul(neap_mul(v, neap_exp(times(square, -0.5))), line(square, 2 * peak, -peak));
}

static neap_tensor bend_power(neap_tensor v, struct slope s, enum operand by) {
    neap_tensor base = nonzero(s.x), less = neap_add_scalar(s.y, -1);
    if (s.part == MAP_DY)
        return by == Z   ? neap_mul(v, neap_log(base))
               : by == X ? zero_where(is_zero(s.x), neap_div(neap_mul(v, s.z), base))
                         : NEAP_NONE;
    if (by == Y)
        return neap_mul(neap_mul(v, neap_pow(s.x, less)),
                        neap_add_scalar(neap_mul(s.y, neap_log(base)), 1));
    s.y = zero_where(is_zero(s.y), less);
    return times_slope(neap_mul(v, neap_add_scalar(less, 1)), s);
}

static neap_tensor bend_of_probabilities(neap_tensor v, struct slope s, enum operand by) {
    neap_tensor spread = neap_clamp(neap_sub(s.x, neap_square(s.x)), 1e-12, INFINITY);
    v = neap_div(v, spread);
    if (s.part == MAP_DY || by == Y)
        return neap_neg(v);
    neap_tensor drift = neap_div(neap_mul(neap_sub(s.x, s.y), line(s.x, 1, -2)), spread);
    return neap_mul(v, line(drift, 1, -1));
}

static neap_tensor bend_loss(neap_tensor v, struct slope s, enum operand by) {
    bool is_mixed = (s.part == MAP_DX) != (by == X);
    switch (s.op) {
    case POINTWISE_squared_error: return times(v, is_mixed ? -2 : 2);
    case POINTWISE_huber:
        return zero_where(neap_greater(neap_abs(neap_sub(s.x, s.y)), neap_scalar_like(v, s.p)),
                          is_mixed ? neap_neg(v) : v);
    case POINTWISE_kl_divergence:
        return s.part == MAP_DX
                   ? neap_neg(v)
                   : zero_where(is_zero(s.y), is_mixed ? neap_neg(v) : neap_div(v, nonzero(s.y)));
    case POINTWISE_binary_of_logits:
        return is_mixed ? neap_neg(v) : through_sigmoid(v, neap_sigmoid(s.x));
    case POINTWISE_binary_of_probabilities: return bend_of_probabilities(v, s, by);
    default: fail_op(v.ctx, NEAP_ERROR_ARGUMENT, "has no second derivative"); return NEAP_NONE;
    }
}

/* v times the derivative of the slope by an operand that it reads. NEAP_NONE stands for 0. */
static neap_tensor bend(neap_tensor v, struct slope s, enum operand by) {
    neap_tensor x = s.x, y = s.y, z = s.z;
    switch (s.op) {
    case POINTWISE_mul: return v;
    case POINTWISE_square: return times(v, 2);
    case POINTWISE_div:
        return s.part == MAP_DX ? neap_div(neap_div(neap_neg(v), y), y)
               : by == Z        ? neap_div(neap_neg(v), y)
                                : neap_mul(neap_div(v, y), neap_div(z, y));
    case POINTWISE_exp: return v;
    case POINTWISE_expm1: return through(v, s.op, x, 0);
    case POINTWISE_log:
    case POINTWISE_log1p: return neap_neg(through(through(v, s.op, x, 0), s.op, x, 0));
    case POINTWISE_erf: return neap_mul(through(v, s.op, x, 0), times(x, -2));
    case POINTWISE_softplus: return through_sigmoid(v, neap_sigmoid(x));
    case POINTWISE_sqrt: return neap_div(times(v, -0.5), neap_square(z));
    case POINTWISE_sin: return through(v, POINTWISE_cos, x, 0);
    case POINTWISE_cos: return neap_neg(through(v, POINTWISE_sin, x, 0));
    case POINTWISE_tanh: return through(neap_neg(v), POINTWISE_square, z, 0);
    case POINTWISE_sigmoid: return neap_mul(v, line(z, 1, -2));
    case POINTWISE_pow_scalar:
        return s.p == 0 ? NEAP_NONE : through(times(v, s.p), s.op, x, s.p - 1);
    case POINTWISE_pow: return bend_power(v, s, by);
    case POINTWISE_elu:
        return zero_where(neap_greater_equal(x, neap_scalar_like(x, 0)), through(v, s.op, x, s.p));
    case POINTWISE_gelu: return bend_gelu(v, x);
    case POINTWISE_gelu_tanh: return bend_gelu_tanh(v, x);
    case POINTWISE_silu: return bend_silu(v, x);
    case POINTWISE_swiglu:
        return s.part == MAP_DX && by == X ? bend_silu(neap_mul(v, y), x)
                                           : through(v, POINTWISE_silu, x, 0);
    default: return bend_loss(v, s, by);
    }
}

static bool is_piecewise_linear(enum pointwise_op op) {
    return op == POINTWISE_abs || op == POINTWISE_maximum || op == POINTWISE_minimum ||
           op == POINTWISE_clamp || op == POINTWISE_relu || op == POINTWISE_leaky_relu ||
           op == POINTWISE_l1 || op == POINTWISE_mask;
}

static void slope_backward(struct node *node) {
    struct slope slope = *(const struct slope *)node->data;
    slope.x = saved_input(node, X, X);
    slope.y = saved_input(node, Y, Y);
    slope.z = saved_input(node, Z, Z);
    neap_tensor u = gradient_handle(node, 0);
    if (wants(node, G))
        give_handle(node, G, times_slope(u, slope));
    if (!wants(node, X) && !wants(node, Y) && !wants(node, Z))
        return;
    neap_tensor v = neap_mul(u, saved_input(node, G, G));
    for (enum operand by = X; by <= Z; by++)
        if (wants(node, (int)by))
            give_handle(node, (int)by, bend(v, slope, by));
}

static const struct node_type slope_type = {.name = "a pointwise derivative",
                                            .saved_count = OPERANDS,
                                            .data_bytes = sizeof(struct slope),
                                            .backward = slope_backward,
                                            .in_ops = slope_backward};

static struct tensor *evaluate(struct slope slope, const struct tensor *const *at) {
    struct tensor *out = tensor_evaluate(tensor_new(at[G]->ctx, at[G]->dtype, at[G]->shape),
                                         (struct expression){slope.op, slope.part, slope.p, slope.q,
                                                             at[X], at[Y], at[Z], .g = at[G]});
    bool bends = !is_piecewise_linear(slope.op);
    struct node *node = RECORD(&slope_type, out, bends ? at[X] : NULL, bends ? at[Y] : NULL,
                               bends ? at[Z] : NULL, at[G]);
    save_data(node, &slope);
    for (int operand = X; operand <= Z; operand++)
        save(node, operand, at[operand]);
    save(node, G, wants(node, X) || wants(node, Y) || wants(node, Z) ? at[G] : NULL);
    return out;
}

neap_tensor times_slope(neap_tensor g, struct slope slope) {
    struct call call = {.op = slope_type.name};
    const struct tensor *at[OPERANDS];
    at[G] = call_operand(&call, g);
    at[X] = call_optional(&call, slope.x);
    at[Y] = call_optional(&call, slope.y);
    at[Z] = call_optional(&call, slope.z);
    return call_end(&call, call_begin(&call) ? evaluate(slope, at) : NULL);
}
