/* Exact products as public ops, and the two ways to run a layer that is made of one. */
#include "reversible/layers/scaling.h"

#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/shape.h"

#define LEAST_FACTOR_RULE "the least factor must be from 2^-24 to below 2^24, got %g"

bool check_least_factor(const neap_layer *parent, const char *name, double least) {
    if (!is_least_factor(least))
        layer_refuse(parent, name, LEAST_FACTOR_RULE, least);
    return is_least_factor(least);
}

neap_tensor with_gradient_of(struct tensor *stream, neap_tensor plain) {
    const struct tensor *values = resolve(plain, "a stream");
    return values ? handle_of(tensor_share_origin(stream, values)) : plain;
}

static bool check_product(const struct tensor *x, const struct tensor *factor, double least) {
    if (!require_float(x) || !require_same_dtype(x, factor))
        return false;
    if (!shape_stretches_to(factor->shape, x->shape))
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "cannot stretch a factor %s to %s",
                       SHAPE_TEXT(factor->shape), SHAPE_TEXT(x->shape));
    return is_least_factor(least) || fail_op(x->ctx, NEAP_ERROR_ARGUMENT, LEAST_FACTOR_RULE, least);
}

static neap_tensor scale(neap_tensor x, neap_tensor factor, double least, bool divides) {
    struct call call = {.op = divides ? "exact_div" : "exact_mul"};
    const struct tensor *operands[] = {call_stream_operand(&call, x), call_operand(&call, factor)};
    if (!call_begin(&call) || !check_product(operands[0], operands[1], least))
        return call_end(&call, NULL);
    bool needs_floats = !is_stream(operands[0]) || will_record(call.ctx, operands, 2);
    neap_tensor plain = needs_floats ? (divides ? neap_div : neap_mul)(x, factor) : NEAP_NONE;
    if (!is_stream(operands[0]))
        return call_end_handle(&call, plain);
    struct tensor *out = tensor_copy(operands[0]);
    (divides ? stream_divide_in_frame : stream_multiply_in_frame)(out, operands[1], least);
    return needs_floats ? call_end_handle(&call, with_gradient_of(out, plain))
                        : call_end(&call, out);
}

neap_tensor neap_exact_mul(neap_tensor x, neap_tensor factor, double least) {
    return scale(x, factor, least, false);
}

neap_tensor neap_exact_div(neap_tensor x, neap_tensor factor, double least) {
    return scale(x, factor, least, true);
}

neap_tensor sum_per_example(neap_tensor terms, neap_tensor x) {
    neap_shape shape = neap_shape_of(x), own = neap_shape_of(terms);
    if (shape.rank < 2)
        return neap_broadcast(terms, shape);
    int64_t batch = own.rank == shape.rank ? own.dims[0] : 1;
    int64_t each = shape_span(own, own.rank == shape.rank, own.rank);
    neap_tensor sums = neap_sum(neap_reshape(terms, NEAP_SHAPE(batch, each)), .axes = NEAP_AXES(1));
    int64_t repeats = each > 0 ? shape_span(shape, 1, shape.rank) / each : 1;
    return neap_broadcast(repeats == 1 ? sums : neap_mul_scalar(sums, (double)repeats),
                          shape_leading(shape, 1));
}

struct signature scaler_signature(const neap_layer *layer, struct signature signature) {
    const struct scaler *scaler = layer->data;
    if (scaler->scaling.has_log_determinant && signature.side_outputs == 0)
        signature.side_outputs = 1;
    return signature;
}

void run_scaler(neap_layer *layer, bool is_inverse, neap_tensor *streams, struct sides *sides) {
    const struct scaler *scaler = layer->data;
    neap_tensor terms[TERM_LOG_FACTOR + 1] = {0}, a = streams[A];
    double least = scaler->scaling.least;
    if (scaler->scaling.observe && !is_inverse)
        scaler->scaling.observe(layer, a);
    scaler->find_terms(layer, a, streams + B, sides, terms);
    if (is_inverse) {
        streams[A] = neap_exact_div(neap_sub(a, terms[TERM_SHIFT]), terms[TERM_FACTOR], least);
        return;
    }
    streams[A] = neap_add(neap_exact_mul(a, terms[TERM_FACTOR], least), terms[TERM_SHIFT]);
    if (scaler->scaling.has_log_determinant)
        sides_add_output(sides, 0, sum_per_example(terms[TERM_LOG_FACTOR], a));
}

static int count_terms(const struct scaler *scaler) {
    return TERM_LOG_FACTOR + scaler->scaling.has_log_determinant;
}

/* The inputs are the sources, the stream that changes, and the side inputs. */
static void give_terms(neap_layer *layer, const neap_tensor *inputs, int count,
                       neap_tensor *outputs) {
    const struct scaler *scaler = layer->data;
    int sources = count - around_branches(layer, 1).side_inputs - 1;
    struct sides sides = sides_of(inputs, count, sources + 1);
    scaler->find_terms(layer, inputs[sources], inputs, &sides, outputs);
    sides_finish(&sides, outputs, count_terms(scaler));
}

void list_scaler(struct block_list *list, neap_layer *layer, const struct placement *caller,
                 int sources) {
    const struct scaler *scaler = layer->data;
    struct block *block = block_list_add(list, &scaled_block, layer, caller);
    if (!block)
        return;
    block->signature = around_branches(layer, sources + 1);
    block->signature.outputs = count_terms(scaler);
    block->placement = placement_inside(layer, caller);
    block->forward = give_terms;
    block->scaling = scaler->scaling;
    block->target = A;
    block->first_source = B;
    if (sources == 0) /* there is no branch to keep small, and the factor's shape is the stream's */
        block->signature.independent = NEAP_INDEPENDENT_NOTHING;
    if (block->signature.inputs + block->signature.side_inputs > NEAP_MAX_PORTS ||
        block->signature.outputs + block->signature.side_outputs > NEAP_MAX_PORTS)
        fail_at(list->ctx, layer->path, NEAP_ERROR_SHAPE,
                "%s has too many side inputs or outputs for the %d of a call", layer->type->name,
                NEAP_MAX_PORTS);
}
