/* The blocks that call a layer on whole streams: rearranging, custom and ordinary ones. They take
 * the first streams of the flow, and any others are on their way around a neap_skip. */
#include "reversible/engine/block.h"

#include "autodiff/backward.h"
#include "reversible/engine/pass.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

static struct fault_site site_of(const struct block *block, const char *subject) {
    return (struct fault_site){block->layer->path, subject};
}

static bool has_room(const struct block *block, const struct flow *values) {
    int count = values->count - block->signature.inputs + block->signature.outputs;
    return count <= NEAP_MAX_PORTS ||
           fail_at(block->layer->ctx, block->layer->path, NEAP_ERROR_SHAPE,
                   "a stack has at most %d streams, skipped ones included, but this makes %d",
                   NEAP_MAX_PORTS, count);
}

/* Moves `values` past the block. */
static void call_on(struct pass *pass, const struct block *block, struct flow *values,
                    bool is_recomputing, struct subtape *subtape) {
    int scope = scope_open(pass->ctx, pass->is_recording);
    struct tensor *inputs[NEAP_MAX_PORTS];
    const struct tensor *results[NEAP_MAX_PORTS];
    int taken = block->signature.inputs, given = block->signature.outputs;
    for (int i = 0; i < taken; i++)
        inputs[i] = tensor_view(values->at[i]);
    if (block_call(pass, block, 0, is_recomputing, inputs, subtape, results) &&
        has_room(block, values)) {
        flow_splice(values, taken, results, given);
        if (!is_recomputing) {
            pass->needs = pass->needs >> taken << given;
            for (int i = 0; pass->is_recording && i < given; i++)
                pass->needs |= (unsigned)needs_gradient(results[i]) << i;
            pass_add_side_outputs(pass, block, results + given);
        }
    }
    scope_close(pass->ctx, scope);
    if (block->type->is_reversible)
        flow_to_streams(values, pass->format, site_of(block, "the layer's output"));
}

static bool is_inverted(const struct block *block) {
    return block->policy == NEAP_POLICY_REVERSE || block->one_pass;
}

static void keep_inputs(struct pass *pass, struct block *block) {
    const struct flow *values = &pass->values;
    block_note_inputs(pass, block);
    if (block->type->only_moves || block->policy == NEAP_POLICY_STORE) {
        block_store(pass->ctx, block);
        block->needs_outputs = block->type->only_moves && pass->last_needs_outputs;
        return;
    }
    if (block->policy == NEAP_POLICY_RECOMPUTE)
        block_keep(pass->ctx, &block->before, values);
    if (is_inverted(block)) {
        block->needs_outputs = true;
        block_keep_lost_bits(pass->ctx, block);
        int taken = block->signature.inputs;
        block->input_checksum = block_checksum(pass, block, flow_tensors(values), taken);
        checksum_take(&block->input_checksum, CHECKSUM_FORWARD, flow_tensors(values), taken);
    }
    /* A recomputation from inputs that are exactly right must give exactly the same outputs. */
    if (!block->one_pass && block->input_checksum.tolerance == 0)
        block->output_checksum = checksum_open(pass->checksums, block->first_checksum + 1, 0, 0);
}

static bool forward(struct pass *pass, struct block *block) {
    block->needs = pass->needs;
    if (pass->is_recording)
        keep_inputs(pass, block);
    struct subtape passing, *subtape = block->subtapes ? block->subtapes : &passing;
    call_on(pass, block, &pass->values, false, subtape);
    if (block->lost)
        block->lost->is_filling = false;
    bool is_differentiable = subtape->root != NULL;
    if (!block->subtapes)
        subtape_free(subtape);
    checksum_take(&block->output_checksum, CHECKSUM_FORWARD, flow_tensors(&pass->values),
                  block->signature.outputs);
    return is_differentiable;
}

/* The tensor that a user's inverse or one-pass form gave, if it fits the port. */
static const struct tensor *check_rebuilt(const struct block *block, neap_tensor handle,
                                          const struct port *port, const char *role, int index) {
    neap_ctx *ctx = block->layer->ctx;
    struct call call = {.op = "the inverse", .ctx = ctx};
    const struct tensor *x = call_stream_operand(&call, handle);
    if (x && x->dtype == port->dtype && shape_equal(x->shape, port->shape))
        return x;
    fail(ctx, NEAP_ERROR_SHAPE, "the inverse must give %s %d as %s %s, but gave %s %s", role, index,
         neap_dtype_name(port->dtype), SHAPE_TEXT(port->shape),
         x ? neap_dtype_name(x->dtype) : "no", x ? SHAPE_TEXT(x->shape) : "tensor");
    return NULL;
}

static const struct tensor *check_gradient(const struct block *block, neap_tensor handle,
                                           const struct port *port, int index) {
    if (neap_is_none(handle) || !check_rebuilt(block, handle, port, "the gradient of input", index))
        return NULL;
    return read_if_stream(resolve(handle, "the inverse"));
}

/* A gradient for the one-pass form: zeros where none has arrived. */
static neap_tensor gradient_or_zeros(const struct tensor *gradient, const struct port *port,
                                     neap_ctx *ctx) {
    if (gradient)
        return handle_of(tensor_sum_to(gradient, port->shape));
    return handle_of(tensor_broadcast(tensor_full(ctx, port->dtype, NEAP_SCALAR, 0), port->shape));
}

static void run_one_pass(struct pass *pass, const struct block *block, const neap_tensor *outputs,
                         neap_tensor *inputs) {
    neap_ctx *ctx = pass->ctx;
    struct signature signature = block->signature;
    neap_tensor given[NEAP_MAX_PORTS] = {0}, found[NEAP_MAX_PORTS] = {0};
    for (int i = 0; i < signature.outputs; i++) {
        const struct tensor *value = pass->values.at[i];
        given[i] =
            gradient_or_zeros(pass->gradients.at[i],
                              &(struct port){.dtype = value->dtype, .shape = value->shape}, ctx);
    }
    for (int i = 0; i < signature.side_outputs; i++)
        given[signature.outputs + i] =
            gradient_or_zeros(pass_side_gradient(pass, i), &block->ports[block->width + i], ctx);
    if (is_healthy(ctx))
        block->one_pass(block->layer, outputs, given, inputs, found);

    const struct tensor *gradients[NEAP_MAX_PORTS] = {0};
    for (int i = 0; i < signature.inputs; i++)
        gradients[i] = check_gradient(block, found[i], &block->ports[i], i);
    flow_splice(&pass->gradients, signature.outputs, gradients, signature.inputs);
    for (int i = 0; i < block->placement.side_count; i++) {
        int side = (int)block->placement.sides[i], input = signature.inputs + i;
        const struct tensor *value =
            side >= 0 ? block_side(pass, block, side, pass->sides.at[side]) : NULL;
        if (value && pass->side_needs >> side & 1)
            block_give_side(
                pass, block, 0, i,
                check_gradient(block, found[input],
                               &(struct port){.dtype = value->dtype, .shape = value->shape},
                               input));
    }
}

/* Moves pass->values back over the block, and in the one-pass form pass->gradients too. */
static void invert(struct pass *pass, const struct block *block) {
    neap_ctx *ctx = pass->ctx;
    int scope = scope_open(ctx, false), count = block->signature.outputs;
    int taken = block->signature.inputs;
    struct tensor *tensors[NEAP_MAX_PORTS];
    neap_tensor outputs[NEAP_MAX_PORTS] = {0}, inputs[NEAP_MAX_PORTS] = {0};
    for (int i = 0; i < count; i++)
        tensors[i] = tensor_view(pass->values.at[i]);
    count = block_add_sides(pass, block, 0, tensors, count);
    for (int i = 0; i < count; i++)
        outputs[i] = handle_of(tensors[i]);

    struct visit visit;
    visit_begin(&visit, pass, block, 0, true);
    if (block->one_pass)
        run_one_pass(pass, block, outputs, inputs);
    else if (block->inverse)
        block->inverse(block->layer, outputs, count, inputs);
    else
        layer_invert(block->layer, outputs, count, inputs, taken);
    const struct tensor *rebuilt[NEAP_MAX_PORTS];
    for (int i = 0; i < taken; i++)
        rebuilt[i] = check_rebuilt(block, inputs[i], &block->ports[i], "input", i);
    flow_splice(&pass->values, block->signature.outputs, rebuilt, taken);
    flow_to_streams(&pass->values, pass->format, site_of(block, "the inverse's output"));
    visit_end(&visit, ctx);
    scope_close(ctx, scope);

    checksum_take(&block->input_checksum, CHECKSUM_BACKWARD, flow_tensors(&pass->values), taken);
    checksum_verify(
        &block->input_checksum, block->layer->path,
        block->input_checksum.tolerance > 0
            ? "the inverse does not give the inputs back to within the tolerance: rounding has "
              "outgrown that, or the inverse is wrong, or " IMPURITY
            : "the inverse does not give the inputs back exactly: it is wrong, or needs a "
              "tolerance, or " IMPURITY);
}

static void recompute(struct pass *pass, const struct block *block, struct subtape *subtape) {
    struct flow outputs = {0};
    flow_copy(&outputs, &pass->values);
    call_on(pass, block, &outputs, true, subtape);
    checksum_take(&block->output_checksum, CHECKSUM_BACKWARD, flow_tensors(&outputs),
                  block->signature.outputs);
    checksum_verify(&block->output_checksum, block->layer->path, MISMATCH_COMPLAINT);
    flow_clear(&outputs);
}

static void backward(struct pass *pass, struct block *block) {
    if (block->needs_outputs)
        invert(pass, block);
    if (block->before)
        flow_copy(&pass->values, block->before);
    if (block->one_pass || !is_healthy(pass->ctx))
        return;

    struct subtape recomputed, *subtape = block->subtapes ? block->subtapes : &recomputed;
    if (!block->subtapes)
        recompute(pass, block, subtape);
    block_differentiate(pass, block, 0, subtape, flow_tensors(&pass->gradients));
    const struct tensor *gradients[NEAP_MAX_PORTS];
    for (int i = 0; i < block->signature.inputs; i++)
        gradients[i] = subtape_input_gradient(subtape, i);
    flow_splice(&pass->gradients, block->signature.outputs, gradients, block->signature.inputs);
    subtape_free(subtape);
}

const struct block_type rearranging_block = {forward, backward, .only_moves = true};
const struct block_type invertible_block = {forward, backward, .is_reversible = true,
                                            .checksums = 2};
const struct block_type ordinary_block = {forward, backward, .checksums = 2};
